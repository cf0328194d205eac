package tuple

import (
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/page"
)

// HeapHeaderSize is the length of a heap tuple's header, up to its bitmap.
const HeapHeaderSize = 23

// Heap is a heap tuple of at least HeapHeaderSize bytes.
type Heap []byte

// Bits of infomask.
const (
	hasNulls      = 0x0001
	keyShareLock  = 0x0010
	exclusiveLock = 0x0040
	lockOnly      = 0x0080
	xminCommitted = 0x0100
	xminAborted   = 0x0200 // with xminCommitted: frozen
	xmaxCommitted = 0x0400
	xmaxInvalid   = 0x0800
	xmaxIsMulti   = 0x1000
	movedOff      = 0x4000 // by the VACUUM FULL of releases before 9.0
	movedIn       = 0x8000
)

// Bits of infomask2.
const (
	columnCountMask = 0x07ff
	hotUpdated      = 0x4000
	heapOnly        = 0x8000
)

func (t Heap) xmax() page.XID    { return page.XID(le.Uint32(t[4:])) }
func (t Heap) mover() page.XID   { return page.XID(le.Uint32(t[8:])) }
func (t Heap) infomask2() uint16 { return le.Uint16(t[18:]) }
func (t Heap) infomask() uint16  { return le.Uint16(t[20:]) }

// HeapOnly reports whether t has no index entries of its own, and is reached
// through an older version on the same page.
func (t Heap) HeapOnly() bool { return t.infomask2()&heapOnly != 0 }

// Inserter is the transaction that made t: its xmin.
func (t Heap) Inserter() page.XID { return page.XID(le.Uint32(t)) }

// Successor returns the slot of the heap-only version that replaced t, or 0,
// and the transaction that made it. If that aborted, the slot may by now hold
// a tuple with another inserter, which has nothing to do with t.
func (t Heap) Successor(o Outcomes) (slot page.Slot, by page.XID, err error) {
	if t.infomask2()&hotUpdated == 0 || t.infomask()&xmaxInvalid != 0 || t.KnownAborted() {
		return 0, 0, nil
	}
	if by = t.xmax(); t.infomask()&xmaxIsMulti != 0 {
		by, err = o.Updater(uint32(by))
	}
	return DecodeID(t[12:]).Slot, by, err
}

// Split stores one value for each of the table's columns in values, dropped
// columns included: in place, with its header, and nil for a null.
func (t Heap) Split(values [][]byte, columns []Column) error {
	return SplitComposite(t[4:], values, columns)
}

// FirstWord returns the first four bytes of the first column, if it is not null. It
// checks nothing else, and is for a table whose first column has that length.
func (t Heap) FirstWord() (word uint32, ok bool) {
	start := int(t[22])
	if start <= HeapHeaderSize || start%8 != 0 || start+4 > len(t) || t.infomask()&hasNulls != 0 && t[HeapHeaderSize]&1 == 0 {
		return 0, false
	}
	return le.Uint32(t[start:]), true
}

// SplitComposite is Heap.Split for the data of a composite value, which lacks
// the first four bytes of a tuple.
func SplitComposite(b []byte, values [][]byte, columns []Column) error {
	const header = HeapHeaderSize - 4
	if len(b) < header {
		return errors.New("the tuple is shorter than its header")
	}
	count, start := int(le.Uint16(b[14:])&columnCountMask), int(b[18])-4
	if count > len(columns) {
		return fmt.Errorf("the tuple has %d columns, but the catalog lists %d", count, len(columns))
	}
	bitmapEnd := header
	if le.Uint16(b[16:])&hasNulls != 0 {
		bitmapEnd += (count + 7) / 8
	}
	if start < bitmapEnd || start > len(b) || b[18]%8 != 0 {
		return fmt.Errorf("a tuple of %d bytes cannot have a header of %d", len(b)+4, b[18])
	}
	var present []byte
	if bitmapEnd > header {
		present = b[header:bitmapEnd]
	}
	end, err := split(values, columns[:count], present, b[start:])
	if err != nil {
		return err
	}
	if extra := len(b) - start - end; extra != 0 {
		return fmt.Errorf("the tuple has %d bytes after its last column", extra)
	}
	for i := count; i < len(columns); i++ {
		values[i] = columns[i].Missing
	}
	return nil
}

// Outcomes says how transactions ended.
type Outcomes interface {
	// Committed reports whether a normal transaction committed.
	Committed(page.XID) (bool, error)
	// Updater returns the member of a multixact that changed the tuple, or 0
	// if all of them only locked it.
	Updater(multi uint32) (page.XID, error)
}

// KnownAborted reports whether t's header alone shows that its insertion was
// undone. That is the only test that a TOAST chunk has to pass.
func (t Heap) KnownAborted() bool {
	hint := t.infomask() & (xminCommitted | xminAborted)
	return hint == xminAborted || hint == 0 && t.Inserter() == 0
}

// Visible reports whether a query would see t while no transaction runs: it
// was inserted by one that committed and deleted by none. A transaction that
// is prepared, or that a crash cut off, has not committed.
func (t Heap) Visible(o Outcomes) (bool, error) {
	if t.infomask()&xminCommitted == 0 {
		if inserted, err := t.inserted(o); !inserted {
			return false, err
		}
	}
	mask, deleter := t.infomask(), t.xmax()
	switch {
	case mask&(xmaxInvalid|lockOnly) != 0, mask&(xmaxIsMulti|keyShareLock|exclusiveLock) == exclusiveLock:
		return true, nil
	case mask&xmaxIsMulti != 0:
		var err error
		if deleter, err = o.Updater(uint32(deleter)); err != nil {
			return false, err
		}
	case mask&xmaxCommitted != 0:
		return false, nil
	}
	deleted, err := committed(o, deleter)
	return !deleted && err == nil, err
}

func (t Heap) inserted(o Outcomes) (bool, error) {
	switch mask := t.infomask(); {
	case mask&xminAborted != 0:
		return false, nil
	case mask&(movedOff|movedIn) != 0:
		moved, err := committed(o, t.mover())
		return err == nil && moved == (mask&movedOff == 0), err
	}
	return committed(o, t.Inserter())
}

func committed(o Outcomes, xid page.XID) (bool, error) {
	if !xid.IsNormal() {
		return xid != 0, nil
	}
	return o.Committed(xid)
}
