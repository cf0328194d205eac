package tuple

import (
	"math"

	"github.com/pgahead/pgahead/page"
)

// Moved is the Next of a tuple that an update has moved to another partition.
var Moved = ID{Block: math.MaxUint32, Slot: 0xfffd}

// Next is the place of the version that replaced t, or t's own if it was deleted.
func (t Heap) Next() ID { return DecodeID(t[12:]) }

// Deleter returns the transaction that deleted or updated t, whether or not it has
// committed, or 0 if none did more than lock it.
func (t Heap) Deleter(o Outcomes) (page.XID, error) {
	switch mask := t.infomask(); {
	case mask&(xmaxInvalid|lockOnly) != 0, mask&(xmaxIsMulti|keyShareLock|exclusiveLock) == exclusiveLock:
		return 0, nil
	case mask&xmaxIsMulti != 0:
		return o.Updater(uint32(t.xmax()))
	}
	return t.xmax(), nil
}
