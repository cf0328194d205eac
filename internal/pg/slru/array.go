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
	first     uint64 // the segment that the last truncation left first

	*disk
	dir      string
	perPage  uint64 // entries
	lastPage uint64
	digits   int    // of a segment's name, at least
	newest   uint64 // the page zeroed last, which no truncation may pass

	cache  map[uint64]*buffer
	last   *buffer // the page used last, which is nearly always the one wanted next
	spare  []*buffer
	clock  uint64
	doomed map[uint64]bool // segments that count as gone, and that flush removes
}

type buffer struct {
	data    *[page.Size]byte
	number  uint64
	dirty   bool
	written bool // by a flush, since it was read
	used    uint64
}

func newArray(d *disk, dir string, perPage uint64) array {
	return array{disk: d, dir: dir, perPage: perPage, lastPage: math.MaxUint32 / perPage, digits: 4, cache: map[uint64]*buffer{}, doomed: map[uint64]bool{}}
}

func (a *array) path(segment uint64) string {
	return filepath.Join(a.dir, fmt.Sprintf("%0*X", a.digits, segment))
}

// get returns a page, which lasts until the next call on a. A caller that
// changes it sets dirty.
func (a *array) get(ctx context.Context, number uint64) (*buffer, error) {
	if b := a.last; b != nil && b.number == number {
		return b, nil
	}
	return a.find(ctx, number, true)
}

func (a *array) find(ctx context.Context, number uint64, read bool) (*buffer, error) {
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

func (a *array) read(ctx context.Context, number uint64, data []byte) error {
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
	page uint64
}

func (e shortError) Error() string {
	return fmt.Sprintf("%s ends before its page %d, which is in use; restore the file from a backup", e.path, e.page)
}

func (e shortError) Is(target error) bool { return target == fs.ErrNotExist }

// grows reports whether the next flush will make a segment long enough to
// hold the page.
func (a *array) grows(number uint64) bool {
	for n := number; n/segmentPages == number/segmentPages; n++ {
		if b := a.cache[n]; b != nil && b.dirty {
			return true
		}
	}
	return false
}

// onDisk reports whether a file holds the page.
func (a *array) onDisk(number uint64) (bool, error) {
	size, err := a.fs.Size(a.path(number / segmentPages))
	if a.doomed[number/segmentPages] || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && size >= int64(number%segmentPages+1)*page.Size, err
}

// zero starts a page afresh, whatever it held.
func (a *array) zero(ctx context.Context, number uint64) error {
	if number > a.lastPage {
		return errPageRange
	}
	b, err := a.find(ctx, number, false)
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
func (a *array) precedes(p, q, shift uint64) bool {
	x, y := uint32(p*a.perPage+shift), uint32(q*a.perPage+shift)
	before := func(x, y uint32) bool { return int32(x-y) < 0 }
	if shift == xidShift {
		before = func(x, y uint32) bool { return XID(x).Precedes(XID(y)) }
	}
	return before(x, y) && before(x, y+uint32(a.perPage)-1)
}

const (
	xidShift   = 4
	multiShift = 2
)

// truncate removes the segments that lie wholly before a page.
func (a *array) truncate(cutoff uint64, shift uint64) error {
	if cutoff > a.lastPage {
		return errPageRange
	}
	if a.precedes(a.newest, cutoff, shift) {
		return nil // it looks like wraparound, and the server leaves it too
	}
	a.truncated, a.first = true, cutoff/segmentPages
	return a.remove(func(segment uint64) bool {
		first := segment * segmentPages
		return a.precedes(first, cutoff, shift) && a.precedes(first+segmentPages-1, cutoff, shift)
	})
}

// remove forgets the segments that match, in the cache and on disk.
func (a *array) remove(match func(segment uint64) bool) error {
	for number, b := range a.cache {
		if match(number / segmentPages) {
			a.evict(b)
		}
	}
	return a.doom(match)
}

// doom marks the files of the segments that match for flush to remove.
func (a *array) doom(match func(segment uint64) bool) error {
	entries, err := a.fs.List(a.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if segment, err := strconv.ParseUint(entry, 16, 4*max(a.digits, 6)); err == nil && filepath.Base(a.path(segment)) == entry && match(segment) {
			a.doomed[segment] = true
		}
	}
	return nil
}

func (a *array) flush(ctx context.Context) error {
	var dirty []int64
	for number, b := range a.cache {
		if b.dirty {
			dirty = append(dirty, int64(number))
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
		if err := a.write(ctx, uint64(dirty[i]), uint64(j-i)); err != nil {
			return err
		}
	}
	return nil
}

// write writes adjacent pages of one segment.
func (a *array) write(ctx context.Context, first, count uint64) error {
	a.run = a.run[:0]
	for number := first; number < first+count; number++ {
		a.run = append(a.run, a.cache[number].data[:]...)
	}
	path := a.path(first / segmentPages)
	size, err := a.fs.Size(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The length comes first and in one step. If a write were cut short in a
	// segment that replay had read as zeros, the next replay could not read it.
	offset := int64(first%segmentPages) * page.Size
	if err := a.fs.Patch(ctx, path, max(size, offset+int64(len(a.run))), offset, a.run); err != nil {
		return err
	}
	for number := first; number < first+count; number++ {
		a.cache[number].dirty, a.cache[number].written = false, true
	}
	return nil
}
