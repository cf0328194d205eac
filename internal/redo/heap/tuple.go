package heap

import (
	"encoding/binary"
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
)

var le = binary.LittleEndian

const (
	headerSize       = 23
	loggedHeaderSize = 5 // infomask2, infomask and the data's offset
)

// Bits of infomask.
const (
	xmaxKeyShare  = 0x0010
	comboCommand  = 0x0020
	xmaxExclusive = 0x0040
	xmaxLockOnly  = 0x0080
	xminFrozen    = 0x0300
	xmaxCommitted = 0x0400
	xmaxInvalid   = 0x0800
	xmaxIsMulti   = 0x1000
	movedByVacuum = 0xc000

	xmaxBits        = xmaxKeyShare | xmaxExclusive | xmaxLockOnly | xmaxCommitted | xmaxInvalid | xmaxIsMulti
	transactionBits = 0xfff0
)

// Bits of infomask2.
const (
	keysUpdated = 0x2000
	hotUpdated  = 0x4000
)

// Slots that give a ctid a special meaning.
const (
	slotMovedPartition page.Slot = 0xfffd
	slotSpeculative    page.Slot = 0xfffe
)

var errTupleSize = errors.New("the tuple on the page does not have the length that the record expects")

// header is a tuple's header, in place on its page.
type header [headerSize]byte

// tupleAt returns the tuple in slot s, and its header.
func tupleAt(p *page.Page, s page.Slot) ([]byte, *header, error) {
	tuple := p.Item(s)
	if len(tuple) < headerSize || p.Line(s).State() != page.Normal {
		return nil, nil, items.ErrSlot
	}
	return tuple, (*header)(tuple), nil
}

func (h *header) setXmin(xid page.XID)  { le.PutUint32(h[0:], uint32(xid)) }
func (h *header) setXmax(xid page.XID)  { le.PutUint32(h[4:], uint32(xid)) }
func (h *header) setCommand(v uint32)   { le.PutUint32(h[8:], v) }
func (h *header) ctidSlot() page.Slot   { return page.Slot(le.Uint16(h[16:])) }
func (h *header) infomask2() uint16     { return le.Uint16(h[18:]) }
func (h *header) setInfomask2(v uint16) { le.PutUint16(h[18:], v) }
func (h *header) infomask() uint16      { return le.Uint16(h[20:]) }
func (h *header) setInfomask(v uint16)  { le.PutUint16(h[20:], v) }
func (h *header) dataOffset() int       { return int(h[22]) }

func (h *header) setCtid(block page.Number, s page.Slot) { redo.PutPointer(h[12:], block, s) }

// resetCommand stores the first command id, since records do not carry the real one.
func (h *header) resetCommand() {
	h.setCommand(0)
	h.setInfomask(h.infomask() &^ comboCommand)
}

func (h *header) setHotUpdated(hot bool) {
	mask := h.infomask2() &^ hotUpdated
	if hot {
		mask |= hotUpdated
	}
	h.setInfomask2(mask)
}

// lockBits is a record's compact form of what a tuple's xmax means.
type lockBits uint8

const (
	lockIsMulti lockBits = 1 << iota
	lockOnly
	lockExclusive
	lockKeyShare
	lockKeysUpdated
)

// setLockBits replaces all that the header says about its xmax.
func (h *header) setLockBits(bits lockBits) {
	mask, mask2 := h.infomask()&^(xmaxBits|movedByVacuum), h.infomask2()&^keysUpdated
	if bits&lockIsMulti != 0 {
		mask |= xmaxIsMulti
	}
	if bits&lockOnly != 0 {
		mask |= xmaxLockOnly
	}
	if bits&lockExclusive != 0 {
		mask |= xmaxExclusive
	}
	if bits&lockKeyShare != 0 {
		mask |= xmaxKeyShare
	}
	if bits&lockKeysUpdated != 0 {
		mask2 |= keysUpdated
	}
	h.setInfomask(mask)
	h.setInfomask2(mask2)
}

// onlyLocks reports whether xmax locks the tuple and no more. An exclusive lock
// with no other bit is how versions before 9.3 said so.
func (bits lockBits) onlyLocks() bool {
	return bits&lockOnly != 0 || bits&(lockIsMulti|lockExclusive|lockKeyShare) == lockExclusive
}

// newTuple is what redo knows of a tuple before it has its contents.
type newTuple struct {
	block      page.Number
	slot       page.Slot
	xmin, xmax page.XID
}

// add puts the tuple on p, with the header that ends in logged, and returns the
// size bytes after the header for the caller to fill.
func (t newTuple) add(p *page.Page, logged []byte, size int) ([]byte, error) {
	if t.slot == items.AnySlot {
		return nil, items.ErrSlot
	}
	tuple, err := items.Reserve(p, headerSize+size, t.slot, items.Reuse|items.Heap)
	if err != nil {
		return nil, err
	}
	h := (*header)(tuple)
	*(*[loggedHeaderSize]byte)(h[headerSize-loggedHeaderSize:]) = [loggedHeaderSize]byte(logged)
	h.setXmin(t.xmin)
	h.setXmax(t.xmax)
	h.resetCommand()
	h.setCtid(t.block, t.slot)
	return tuple[headerSize:], nil
}
