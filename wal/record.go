package wal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/page"
)

var le = binary.LittleEndian

const (
	// MaxRecordSize is the length of the longest record that PostgreSQL logs.
	MaxRecordSize = 1020 << 20

	maxBlockID    = 32
	idTopXID      = 252
	idOrigin      = 253
	idLongData    = 254
	idShortData   = 255
	blockForkMask = 0x0f
	blockHasImage = 0x10
	blockHasData  = 0x20
	blockWillInit = 0x40
	blockSameRel  = 0x80
)

// Record is one decoded WAL record. Its slices point into memory that belongs
// to the Reader; see Reader.Next for how long they last.
type Record struct {
	LSN      LSN // where the record starts
	End      LSN // where the next may start; pages that the record changes get this LSN
	Prev     LSN // where the record before starts
	XID      XID
	Timeline Timeline
	Version  Version // of the server that wrote it, which decides how Data reads
	Rmgr     Rmgr
	Info     uint8   // the high four bits are the resource manager's
	Origin   uint16  // replication origin, or 0
	Blocks   []Block // in order of ID
	Data     []byte  // the main data
	Raw      []byte  // the whole record, without page headers
}

// Block is a record's reference to one page.
type Block struct {
	Relation Relation
	Number   page.Number
	ID       uint8 // the page's role in the record
	Fork     Fork
	WillInit bool // redo builds the page from nothing
	Image    Image
	Data     []byte
}

// Block returns the reference with the given id, or nil.
func (r *Record) Block(id uint8) *Block {
	for i := range r.Blocks {
		if r.Blocks[i].ID == id {
			return &r.Blocks[i]
		}
	}
	return nil
}

// TypeName spells the record's type as pg_waldump does, without its resource
// manager: INSERT+INIT, for instance. A type of an extension's is UNKNOWN, with its code.
func (r *Record) TypeName() string {
	if t := walfmt.TypeOf(uint8(r.Version), uint8(r.Rmgr), r.Info); t != nil {
		return t.Name
	}
	return fmt.Sprintf("UNKNOWN (%x)", r.Info&0xf0)
}

var errHeadersOverrun = errors.New("its headers run past its end")

// Decode fills r from the bytes of a whole record, in place, reusing the
// capacity of r.Blocks. It does not check the CRC, and leaves alone what the
// bytes do not hold: LSN, End, Timeline and Version.
func (r *Record) Decode(raw []byte) error {
	if len(raw) < walfmt.RecordHeaderSize || int(le.Uint32(raw)) != len(raw) {
		return fmt.Errorf("its length field disagrees with its %d bytes", len(raw))
	}
	r.Raw = raw
	r.XID = XID(le.Uint32(raw[4:]))
	r.Prev = LSN(le.Uint64(raw[8:]))
	r.Info, r.Rmgr = raw[16], Rmgr(raw[17])
	r.Origin, r.Blocks = 0, r.Blocks[:0]
	if r.decodeSimple(raw[walfmt.RecordHeaderSize:]) {
		return nil
	}
	return r.decodeAny(raw)
}

// decodeSimple is a short cut for most records: those of one block with no image, and
// short main data. It changes nothing and returns false for any other.
func (r *Record) decodeSimple(body []byte) bool {
	const headers = 22
	if len(body) < headers || cap(r.Blocks) == 0 {
		return false
	}
	h := (*[headers]byte)(body)
	flags, data := h[1], int(le.Uint16(h[2:]))
	if h[0] != 0 || flags&(blockHasImage|blockSameRel) != 0 || h[20] != idShortData || len(body) != headers+data+int(h[21]) ||
		Fork(flags&blockForkMask) > InitFork || (flags&blockHasData != 0) != (data != 0) {
		return false
	}
	r.Blocks = r.Blocks[:1]
	b := &r.Blocks[0]
	b.Relation = Relation{OID(le.Uint32(h[4:])), OID(le.Uint32(h[8:])), OID(le.Uint32(h[12:]))}
	b.Number, b.ID, b.Fork, b.WillInit = page.Number(le.Uint32(h[16:])), 0, Fork(flags&blockForkMask), flags&blockWillInit != 0
	b.Image.holeStart, b.Image.holeSize, b.Image.flags, b.Image.stored = 0, 0, 0, body[headers:headers:headers]
	b.Data, r.Data = body[headers:headers+data:headers+data], body[headers+data:len(body):len(body)]
	return true
}

func (r *Record) decodeAny(raw []byte) error {
	// The headers come first and give the length of each payload. They end
	// where the payloads promised so far fill the rest of the record.
	var sizes [maxBlockID + 1]payloadSizes
	rest, payload, mainSize := raw[walfmt.RecordHeaderSize:], 0, 0
headers:
	for len(rest) > payload {
		id := rest[0]
		rest = rest[1:]
		switch {
		case id <= maxBlockID:
			size, n, err := r.decodeBlockHeader(id, rest)
			if err != nil {
				return err
			}
			sizes[len(r.Blocks)-1] = size
			payload += int(size.image) + int(size.data)
			rest = rest[n:]
		case id == idShortData && len(rest) >= 1:
			mainSize, rest = int(rest[0]), rest[1:]
			break headers
		case id == idLongData && len(rest) >= 4:
			mainSize, rest = int(le.Uint32(rest)), rest[4:]
			break headers
		case id == idOrigin && len(rest) >= 2:
			r.Origin, rest = le.Uint16(rest), rest[2:]
		case id == idTopXID && len(rest) >= 4:
			rest = rest[4:]
		case id >= idTopXID:
			return errHeadersOverrun
		default:
			return fmt.Errorf("it has the invalid block id %d", id)
		}
	}
	if len(rest) != payload+mainSize {
		return fmt.Errorf("its headers promise %d bytes and %d follow", payload+mainSize, len(rest))
	}
	for i := range r.Blocks {
		b, image, data := &r.Blocks[i], int(sizes[i].image), int(sizes[i].data)
		b.Image.stored, rest = rest[:image:image], rest[image:]
		b.Data, rest = rest[:data:data], rest[data:]
	}
	r.Data = rest[:mainSize:mainSize]
	return nil
}

type payloadSizes struct{ image, data uint16 }

// decodeBlockHeader appends the reference whose header starts at h, and
// returns the header's length.
func (r *Record) decodeBlockHeader(id uint8, h []byte) (size payloadSizes, n int, err error) {
	count := len(r.Blocks)
	if count > 0 && id <= r.Blocks[count-1].ID {
		return size, 0, fmt.Errorf("its block id %d is out of order", id)
	}
	if len(h) < 3 {
		return size, 0, errHeadersOverrun
	}
	flags := h[0]
	size.data, n = le.Uint16(h[1:]), 3
	// Filled in place: copying a struct just built field by field stalls the CPU.
	r.Blocks = slices.Grow(r.Blocks, 1)[:count+1]
	b := &r.Blocks[count]
	b.ID, b.Fork, b.WillInit = id, Fork(flags&blockForkMask), flags&blockWillInit != 0
	b.Image.holeStart, b.Image.holeSize, b.Image.flags = 0, 0, 0
	if b.Fork > InitFork || (flags&blockHasData != 0) != (size.data != 0) {
		return size, 0, fmt.Errorf("its block %d has the invalid flags %#x", id, flags)
	}
	if flags&blockHasImage != 0 {
		var used int
		if size.image, used, err = b.Image.decodeHeader(h[n:]); err != nil {
			return size, 0, err
		}
		n += used
	}
	switch {
	case flags&blockSameRel == 0 && len(h) >= n+12:
		b.Relation = Relation{OID(le.Uint32(h[n:])), OID(le.Uint32(h[n+4:])), OID(le.Uint32(h[n+8:]))}
		n += 12
	case flags&blockSameRel == 0:
		return size, 0, errHeadersOverrun
	case count == 0:
		return size, 0, errors.New("its first block names no relation")
	default:
		b.Relation = r.Blocks[count-1].Relation
	}
	if len(h) < n+4 {
		return size, 0, errHeadersOverrun
	}
	b.Number = page.Number(le.Uint32(h[n:]))
	return size, n + 4, nil
}
