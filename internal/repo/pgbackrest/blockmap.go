package pgbackrest

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// A file in blocks is stored as the blocks that have changed, and a map of all:
//
//	| super block | super block | ... | map |
//
// A super block is some blocks, in the file's order, that are encoded together. The map
// is encrypted but not compressed. It is LEB128 numbers, each of which may carry flags in
// its low bits: a version, and then for each stretch of the file that one backup holds,
//
//	reference<<3 [bundle] [offset or gap]
//	    stored size<<3 [plain blocks<<1 [more bytes]] [count-1<<1 [blocks to skip]] checksums
//	    stored size<<3 ...
//
// A stored size is a difference from the one before. A stretch may resume its backup's
// previous super block, and then begins at the count.
const (
	blockSizeUnit       = 8192
	defaultBlockSumSize = 6
	maxBlockSumSize     = 16
	maxSuperBlockSize   = 64 << 20 // pgBackRest's own limit is 16 MB
)

// Flags of a stretch.
const (
	lastStretch = 1
	hasBundle   = 2 // in a reference's first stretch
	hasOffset   = 4
	resumes     = 2 // in its later ones
	onlyResumes = 4
)

// Flags of a super block.
const (
	endsStretch  = 1
	hasPlainSize = 2
	hasCount     = 4
)

type superBlock struct {
	reference      uint16
	bundle         uint32
	offset, stored int64
	plain          int64
	lastRun        int
}

// A run is blocks that are neighbours both in the file and in a super block.
type run struct {
	super       int
	from, bytes int64 // in the plain super block
	sums        []byte
}

type blockMap struct {
	supers []superBlock // in the order of their first use
	runs   []run        // in the file's order
}

var errBadMap = errors.New("its block map is impossible")

type mapParser struct {
	blockMap
	data       []byte
	err        error
	file       *entry
	left       int64 // of the file's bytes
	lastStored int64
}

// position is where a reference's previous stretch has ended.
type position struct {
	super     int
	nextBlock int64
}

// parseBlockMap reads the map of a file whose manifest has so many references. The
// result covers exactly the file's size, and refers to data.
func parseBlockMap(data []byte, file *entry, references int) (blockMap, error) {
	p := &mapParser{data: data, file: file, left: file.size}
	p.require(p.number() == 0)
	positions := map[uint16]position{}
	for last := false; !last && p.err == nil; {
		head := p.number()
		p.require(head>>3 < int64(references))
		reference := uint16(head >> 3)
		at, seen := positions[reference]
		positions[reference], last = p.stretch(reference, head, at, seen), head&lastStretch != 0
	}
	p.require(p.left == 0 && len(p.data) == 0)
	return p.blockMap, p.err
}

func (p *mapParser) stretch(reference uint16, head int64, at position, seen bool) position {
	next := superBlock{reference: reference, plain: int64(p.file.blockSize)}
	switch {
	case !seen:
		bundle := p.numberIf(head&hasBundle != 0)
		p.require(bundle <= math.MaxUint32)
		next.bundle, next.offset = uint32(bundle), p.numberIf(head&hasOffset != 0)
	case head&resumes != 0:
		p.lastStored = p.supers[at.super].stored
		if at = p.run(at, true); head&onlyResumes != 0 {
			return at
		}
		next = p.supers[at.super].following()
	default:
		next = p.supers[at.super].following()
		next.offset += p.numberIf(head&hasOffset != 0)
	}
	for {
		flags := p.addSuperBlock(next)
		at = p.run(position{super: len(p.supers) - 1}, flags&hasCount != 0)
		if flags&endsStretch != 0 || p.err != nil {
			return at
		}
		next = p.supers[at.super].following()
	}
}

func (s superBlock) following() superBlock {
	s.offset += s.stored
	return s
}

func (p *mapParser) addSuperBlock(s superBlock) (flags int64) {
	flags = p.number()
	if s.stored = flags >> 3; p.lastStored != 0 {
		s.stored = p.lastStored + (s.stored>>1 ^ -(s.stored & 1)) // zigzag
	}
	if flags&hasPlainSize != 0 {
		size := p.number()
		p.require(size>>1 <= maxSuperBlockSize)
		s.plain = size>>1*int64(p.file.blockSize) + p.numberIf(size&1 != 0)
	}
	p.require(s.plain > 0 && s.plain <= maxSuperBlockSize && s.stored > 0 && s.stored <= 2*maxSuperBlockSize && s.offset <= maxSize)
	p.supers, p.lastStored = append(p.supers, s), s.stored
	return flags
}

// run reads which of a super block's blocks come next in the file: all, unless they are counted.
func (p *mapParser) run(at position, counted bool) position {
	s, blockSize := &p.supers[at.super], int64(p.file.blockSize)
	blocks := (s.plain + blockSize - 1) / blockSize
	count := blocks
	if counted {
		n := p.number()
		count, at.nextBlock = n>>1+1, at.nextBlock+p.numberIf(n&1 != 0)
	}
	if p.require(at.nextBlock+count <= blocks); p.err != nil {
		return at
	}
	from := at.nextBlock * blockSize
	bytes := min(count*blockSize, s.plain-from)
	sums := count * int64(p.file.blockSumSize)
	// Only the file's last block may be short.
	p.require(bytes == p.left || bytes < p.left && bytes == count*blockSize)
	if p.require(sums <= int64(len(p.data))); p.err != nil {
		return at
	}
	s.lastRun = len(p.runs)
	p.runs = append(p.runs, run{at.super, from, bytes, p.data[:sums]})
	p.data, p.left = p.data[sums:], p.left-bytes
	at.nextBlock += count
	return at
}

func (p *mapParser) require(ok bool) {
	if !ok && p.err == nil {
		p.err = errBadMap
	}
}

func (p *mapParser) number() int64 {
	n, size := binary.Uvarint(p.data)
	if size == 0 && p.err == nil {
		p.err = io.ErrUnexpectedEOF
	}
	if p.require(size > 0 && n <= maxSize); p.err != nil {
		return 0
	}
	p.data = p.data[size:]
	return int64(n)
}

func (p *mapParser) numberIf(present bool) int64 {
	if !present {
		return 0
	}
	return p.number()
}
