package hash

import (
	"errors"
	"math"
	"math/bits"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// The fields of the metapage.
const (
	magicAt       = 24
	versionAt     = 28
	tuplesAt      = 32 // a float64
	fillFactorAt  = 40
	bucketSizeAt  = 42
	bitmapSizeAt  = 44
	bitmapShiftAt = 46
	maxBucketAt   = 48
	highMaskAt    = 52
	lowMaskAt     = 56
	phaseAt       = 60 // the current step of the index's growth
	firstFreeAt   = 64
	bitmapCountAt = 68
	functionAt    = 72
	sparesAt      = 76 // for each phase, the overflow pages made up to its end
	bitmapsAt     = sparesAt + 4*maxPhases
	metaEnd       = 4568

	maxPhases  = 98
	maxBitmaps = 1024
	usable     = specialAt - page.HeaderSize
)

var (
	errPhase  = errors.New("the hash index's split point is out of range")
	errBitmap = errors.New("the hash index's bitmap is out of range")
)

func initMeta(p *page.Page, main *redo.Fields) error {
	tuples, function, fillFactor := math.Float64frombits(main.U64()), main.U32(), main.U16()
	wanted := uint32(2)
	if n := tuples / float64(fillFactor); n > 2 {
		wanted = uint32(min(n, 1<<30))
	}
	phase, buckets := phaseFor(wanted)
	highMask := uint32(1)<<bits.Len32(buckets) - 1
	bitmapLog := bits.Len(usable) - 1

	initPage(p, none, none, metaPage)
	le.PutUint32(p[magicAt:], 0x6440640)
	le.PutUint32(p[versionAt:], 4)
	le.PutUint16(p[fillFactorAt:], fillFactor)
	le.PutUint16(p[bucketSizeAt:], usable)
	le.PutUint16(p[bitmapSizeAt:], 1<<bitmapLog)
	le.PutUint16(p[bitmapShiftAt:], uint16(bitmapLog+3))
	le.PutUint32(p[maxBucketAt:], buckets-1)
	le.PutUint32(p[highMaskAt:], highMask)
	le.PutUint32(p[lowMaskAt:], highMask>>1)
	le.PutUint32(p[functionAt:], function)
	p.SetLower(metaEnd)
	return startPhase(p, phase, 1)
}

// phaseFor returns the first phase that has room for n buckets, and how many
// it has. An index doubles in one phase up to 512 buckets, and in four after.
func phaseFor(n uint32) (phase, buckets uint32) {
	const wholeDoublings = 10
	log := uint32(bits.Len32(n - 1))
	if log < wholeDoublings {
		return log, 1 << log
	}
	eighths := (n - 1) >> (log - 3) // from 4 to 7
	return wholeDoublings + 4*(log-wholeDoublings) + eighths - 4, (eighths + 1) << (log - 3)
}

func startPhase(meta *page.Page, phase, spares uint32) error {
	if phase >= maxPhases {
		return errPhase
	}
	le.PutUint32(meta[phaseAt:], phase)
	le.PutUint32(meta[sparesAt+4*phase:], spares)
	return nil
}

func addSpares(meta *page.Page, n uint32) error {
	phase := le.Uint32(meta[phaseAt:])
	if phase >= maxPhases {
		return errPhase
	}
	return startPhase(meta, phase, le.Uint32(meta[sparesAt+4*phase:])+n)
}

func addTuples(meta *page.Page, n int) {
	sum := math.Float64frombits(le.Uint64(meta[tuplesAt:])) + float64(n)
	le.PutUint64(meta[tuplesAt:], math.Float64bits(sum))
}

func listBitmap(meta *page.Page, bitmap page.Number) error {
	count := le.Uint32(meta[bitmapCountAt:])
	if count >= maxBitmaps {
		return errBitmap
	}
	le.PutUint32(meta[bitmapsAt+4*count:], uint32(bitmap))
	le.PutUint32(meta[bitmapCountAt:], count+1)
	return nil
}

// setFirstFree stores the overflow page at which the search for a free one starts.
func setFirstFree(meta *page.Page, data []byte) error {
	f := redo.Read(data)
	le.PutUint32(meta[firstFreeAt:], f.U32())
	return f.Err()
}

// firstBitmap makes the bitmap page of a new index, which follows its buckets.
func firstBitmap(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	switch blk.ID {
	case 0:
		return initBitmap(p, int(main.U16()))
	case 1:
		return listBitmap(p, page.Number(le.Uint32(p[maxBucketAt:])+2))
	}
	return redo.ErrUnknownBlock
}

// initBitmap makes a bitmap of size bytes, with every page in use.
func initBitmap(p *page.Page, size int) error {
	if size > usable {
		return errBitmap
	}
	initPage(p, none, none, bitmapPage)
	for i := range size {
		p[page.HeaderSize+i] = 0xff
	}
	p.SetLower(page.HeaderSize + size)
	return nil
}

// markInUse sets or clears the bit whose number data holds.
func markInUse(bitmap *page.Page, data []byte, inUse bool) error {
	f := redo.Read(data)
	n := f.U32()
	if n/8 >= usable {
		return errBitmap
	}
	at, bit := page.HeaderSize+n/8, byte(1)<<(n%8)
	bitmap[at] &^= bit
	if inUse {
		bitmap[at] |= bit
	}
	return f.Err()
}
