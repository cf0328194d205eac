package pagestore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// forkCost is what a fork costs, in entries of the table.
const forkCost = 4

type forkKey struct {
	relation wal.Relation
	fork     wal.Fork
}

func (k forkKey) compare(o forkKey) int {
	a, b := k.relation, o.relation
	return cmp.Or(cmp.Compare(a.Tablespace, b.Tablespace), cmp.Compare(a.Database, b.Database),
		cmp.Compare(a.File, b.File), cmp.Compare(k.fork, o.fork))
}

// fork is one life of a relation's fork. If its file number is used again
// after a drop, that is another fork with another id.
type fork struct {
	key     forkKey
	id      uint32
	size    page.Number // as the server would have it by now
	onDisk  page.Number
	wanted  bool // the server would have made the file by now
	exists  bool
	entries []int32

	freeSpace []fsm.Entry // of the heap pages written so far

	// The lowest page that a record expected and did not find. A drop or a
	// truncation below it excuses all of them.
	missing    page.Number
	missingLSN wal.LSN

	lastFresh page.Number // the last page to be built from nothing
	streak    int         // how many such pages have been neighbours
}

func (f *fork) miss(block page.Number, lsn wal.LSN) {
	if f.missingLSN == 0 || block < f.missing {
		f.missing, f.missingLSN = block, lsn
	}
}

// grow makes the fork long enough to hold block.
func (f *fork) grow(block page.Number) error {
	if block == math.MaxUint32 {
		return fmt.Errorf("%d is not a block number", block)
	}
	f.size, f.wanted = max(f.size, block+1), true
	return nil
}

// forkSet is the forks that the window knows.
type forkSet struct {
	byKey  map[forkKey]*fork
	recent [64]*fork // spares most records the map
	nextID uint32
}

func (s *forkSet) len() int { return len(s.byKey) }

func (s *forkSet) slot(key forkKey) **fork {
	return &s.recent[(uint32(key.relation.File)+16*uint32(key.fork))%uint32(len(s.recent))]
}

func (s *forkSet) remove(f *fork) {
	delete(s.byKey, f.key)
	*s.slot(f.key) = nil
}

func (s *forkSet) sorted() []*fork {
	return slices.SortedFunc(maps.Values(s.byKey), func(a, b *fork) int { return a.key.compare(b.key) })
}

// fork returns a fork, which it measures on first use.
func (w *Store) fork(rel wal.Relation, which wal.Fork) (*fork, error) {
	key := forkKey{rel, which}
	slot := w.forks.slot(key)
	if f := *slot; f != nil && f.key == key {
		return f, nil
	}
	f := w.forks.byKey[key]
	if f == nil {
		f = &fork{key: key, id: w.forks.nextID}
		if err := w.measure(f); err != nil {
			return nil, err
		}
		if w.forks.byKey == nil {
			w.forks.byKey = map[forkKey]*fork{}
		}
		w.forks.byKey[key], w.forks.nextID = f, f.id+1
	}
	*slot = f
	return f, nil
}

// measure counts pages as the server does: up to the first segment that is not full.
func (w *Store) measure(f *fork) error {
	full := int64(w.cfg.Dir.Control.SegmentBlocks)
	for segment := uint32(0); ; segment++ {
		path := segmentPath(w.cfg.Dir, f.key, segment)
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return err
		}
		pages := info.Size() / page.Size
		if pages > full {
			return fmt.Errorf("%s has %d pages, more than the %d of a segment", path, pages, full)
		}
		f.exists, f.onDisk = true, f.onDisk+page.Number(pages)
		if pages < full {
			break
		}
	}
	f.size = f.onDisk
	return nil
}

// MissingPageError means that WAL changes a page that is not on disk, and that
// no later record drops it.
type MissingPageError struct {
	Path  string
	Block page.Number
	LSN   wal.LSN
}

func (e *MissingPageError) Error() string {
	return fmt.Sprintf("the record at %s changes block %d of %s, which is missing or empty", e.LSN, e.Block, e.Path)
}

// Missing returns a *MissingPageError for the earliest change to a page that
// is still unaccounted for, or nil. Only after Flush does it know them all.
func (w *Store) Missing() error {
	var first *fork
	for _, f := range w.forks.byKey {
		if f.missingLSN != 0 && (first == nil || f.missingLSN < first.missingLSN) {
			first = f
		}
	}
	if first == nil {
		return nil
	}
	path, _ := locate(w.cfg.Dir, first.key, first.missing)
	return &MissingPageError{path, first.missing, first.missingLSN}
}
