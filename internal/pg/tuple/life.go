package tuple

import "github.com/pgahead/pgahead/page"

// Life is what a heap tuple's header says about its beginning and its end.
type Life struct {
	// Inserter is 0 if the insertion is known to be undone. Deleter is 0 if nothing has
	// deleted or updated the tuple, or if a multixact has.
	Inserter, Deleter page.XID
	// Inserted and Deleted say that the change is known to have committed. One by a
	// multixact is taken to have.
	Inserted, Deleted bool
	Frozen            bool
}

// Life reads t's header.
func (t Heap) Life() (l Life) {
	mask := t.infomask()
	if !t.KnownAborted() {
		l.Inserter, l.Inserted, l.Frozen = t.Inserter(), mask&xminCommitted != 0, mask&xminAborted != 0
	}
	switch {
	case mask&(xmaxInvalid|lockOnly) != 0, mask&(xmaxIsMulti|keyShareLock|exclusiveLock) == exclusiveLock:
	case mask&xmaxIsMulti != 0:
		l.Deleted = true
	default:
		l.Deleter, l.Deleted = t.xmax(), mask&xmaxCommitted != 0
	}
	return l
}

// ColumnBytes returns what follows t's header and bitmap.
func (t Heap) ColumnBytes() []byte { return t[min(int(t[HeapHeaderSize-1]), len(t)):] }
