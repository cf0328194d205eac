package slru

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/page"
)

const (
	segmentPages = 32
	cachedPages  = 128 // for each array
)

// disk is what the arrays of one directory share.
type disk struct {
	fs          Files
	beforeWrite func(context.Context) error // nil for a Reader
	run         []byte                      // joins adjacent pages for one write
}

// array is one directory of segments, with its cache.
type array struct {
	truncated bool
	first     uint32 // the segment that the last truncation left first

	*disk
	dir     string
	perPage uint32 // entries
	newest  uint32 // the page zeroed last, which no truncation may pass

	cache  map[uint32]*buffer
	last   *buffer // the page used last, which is nearly always the one wanted next
	spare  []*buffer
	clock  uint64
	doomed map[uint32]bool // segments that count as gone, and that flush removes
}

type buffer struct {
	data    *[page.Size]byte
	number  uint32
	dirty   bool
	written bool // by a flush, since it was read
	used    uint64
}

func newArray(d *disk, dir string, perPage uint32) array {
	return array{disk: d, dir: dir, perPage: perPage, cache: map[uint32]*buffer{}, doomed: map[uint32]bool{}}
}

func (a *array) path(segment uint32) string {
	return filepath.Join(a.dir, fmt.Sprintf("%04X", segment))
}

// get returns a page, which lasts until the next call on a. A caller that
// changes it sets dirty.
func (a *array) get(ctx context.Context, number uint32) (*buffer, error) {
	if b := a.last; b != nil && b.number == number {
		return b, nil
	}
	return a.find(ctx, number, true)
}

func (a *array) find(ctx context.Context, number uint32, read bool) (*buffer, error) {
	b := a.cache[number]
	if b == nil {
		if err := a.makeRoom(ctx); err != nil {
			return nil, err
		}
		b = a.spare[len(a.spare)-1]
		if read {
			if err := a.read(ctx, number, b.data[:]); err != nil {
				return nil, err
			}
		}
		b.number, b.dirty, b.written = number, false, false
		a.cache[number], a.spare = b, a.spare[:len(a.spare)-1]
	}
	a.clock++
	b.used, a.last = a.clock, b
	return b, nil
}

// makeRoom leaves at least one spare buffer. A full cache gives up its older
// half at once, so that writes come in runs.
func (a *array) makeRoom(ctx context.Context) error {
	switch {
	case len(a.spare) > 0:
	case len(a.cache) < cachedPages:
		a.spare = append(a.spare, &buffer{data: new([page.Size]byte)})
	default:
		if err := a.flush(ctx); err != nil {
			return err
		}
		byAge := slices.SortedFunc(maps.Values(a.cache), func(x, y *buffer) int { return cmp.Compare(x.used, y.used) })
		for _, b := range byAge[:cachedPages/2] {
			a.evict(b)
		}
	}
	return nil
}

func (a *array) evict(b *buffer) {
	delete(a.cache, b.number)
	a.spare, a.last = append(a.spare, b), nil
}

func (a *array) read(ctx context.Context, number uint32, data []byte) error {
	clear(data)
	segment := number / segmentPages
	if a.doomed[segment] {
		return nil
	}
	switch err := a.fs.ReadAt(ctx, a.path(segment), int64(number%segmentPages)*page.Size, data); {
	case a.beforeWrite != nil && errors.Is(err, fs.ErrNotExist):
		return nil
	case !errors.Is(err, io.EOF):
		return err
	case a.grows(number):
		return nil
	}
	return shortError{a.path(segment), number % segmentPages}
}

type shortError struct {
	path string
	page uint32
}

func (e shortError) Error() string {
	return fmt.Sprintf("%s ends before its page %d, which is in use; restore the file from a backup", e.path, e.page)
}

func (e shortError) Is(target error) bool { return target == fs.ErrNotExist }

// grows reports whether the next flush will make a segment long enough to
// hold the page.
func (a *array) grows(number uint32) bool {
	for n := number; n/segmentPages == number/segmentPages; n++ {
		if b := a.cache[n]; b != nil && b.dirty {
			return true
		}
	}
	return false
}

// onDisk reports whether a file holds the page.
func (a *array) onDisk(number uint32) (bool, error) {
	size, err := a.fs.Size(a.path(number / segmentPages))
	if a.doomed[number/segmentPages] || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && size >= int64(number%segmentPages+1)*page.Size, err
}

func (a *array) lastPage() uint32 { return math.MaxUint32 / a.perPage }

// zero starts a page afresh, whatever it held.
func (a *array) zero(ctx context.Context, number uint64) error {
	if number > uint64(a.lastPage()) {
		return errPageRange
	}
	b, err := a.find(ctx, uint32(number), false)
	if err != nil {
		return err
	}
	clear(b.data[:])
	b.dirty, a.newest = true, b.number
	return nil
}

// precedes reports whether every id on page p is older than every id on page
// q. Ids wrap around, so of two pages half a turn apart neither precedes. The
// ids are shifted past the reserved ones, by the amounts that the server uses.
func (a *array) precedes(p, q, shift uint32) bool {
	x, y := p*a.perPage+shift, q*a.perPage+shift
	before := func(x, y uint32) bool { return int32(x-y) < 0 }
	if shift == xidShift {
		before = func(x, y uint32) bool { return XID(x).Precedes(XID(y)) }
	}
	return before(x, y) && before(x, y+a.perPage-1)
}

const (
	xidShift   = 4
	multiShift = 2
)

// truncate removes the segments that lie wholly before a page.
func (a *array) truncate(cutoff uint64, shift uint32) error {
	if cutoff > uint64(a.lastPage()) {
		return errPageRange
	}
	if a.precedes(a.newest, uint32(cutoff), shift) {
		return nil // it looks like wraparound, and the server leaves it too
	}
	a.truncated, a.first = true, uint32(cutoff)/segmentPages
	return a.remove(func(segment uint32) bool {
		first := segment * segmentPages
		return a.precedes(first, uint32(cutoff), shift) && a.precedes(first+segmentPages-1, uint32(cutoff), shift)
	})
}

// remove forgets the segments that match, in the cache and on disk.
func (a *array) remove(match func(segment uint32) bool) error {
	for number, b := range a.cache {
		if match(number / segmentPages) {
			a.evict(b)
		}
	}
	return a.doom(match)
}

// doom marks the files of the segments that match for flush to remove.
func (a *array) doom(match func(segment uint32) bool) error {
	entries, err := a.fs.List(a.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		n, err := strconv.ParseUint(entry, 16, 24)
		if segment := uint32(n); err == nil && filepath.Base(a.path(segment)) == entry && match(segment) {
			a.doomed[segment] = true
		}
	}
	return nil
}

func (a *array) flush(ctx context.Context) error {
	var dirty []uint32
	for number, b := range a.cache {
		if b.dirty {
			dirty = append(dirty, number)
		}
	}
	if len(dirty) == 0 && len(a.doomed) == 0 {
		return nil
	}
	if err := a.beforeWrite(ctx); err != nil {
		return err
	}
	for segment := range a.doomed {
		if err := a.fs.Remove(a.path(segment)); err != nil {
			return err
		}
		delete(a.doomed, segment)
	}
	slices.Sort(dirty)
	for i, j := range aio.Runs(dirty, segmentPages, 0, segmentPages) {
		if err := a.write(ctx, dirty[i:j]); err != nil {
			return err
		}
	}
	return nil
}

// write writes adjacent pages of one segment.
func (a *array) write(ctx context.Context, numbers []uint32) error {
	a.run = a.run[:0]
	for _, number := range numbers {
		a.run = append(a.run, a.cache[number].data[:]...)
	}
	path := a.path(numbers[0] / segmentPages)
	size, err := a.fs.Size(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The length comes first and in one step. If a write were cut short in a
	// segment that replay had read as zeros, the next replay could not read it.
	offset := int64(numbers[0]%segmentPages) * page.Size
	if err := a.fs.Patch(ctx, path, max(size, offset+int64(len(a.run))), offset, a.run); err != nil {
		return err
	}
	for _, number := range numbers {
		a.cache[number].dirty, a.cache[number].written = false, true
	}
	return nil
}
