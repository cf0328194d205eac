package pagestore

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// forkCost is what a fork costs, in entries of the table.
const forkCost = 4

const forkShareShift = 8 // Store.forkShare is a fraction

// fork is one life of a relation's fork. If its file number is used again
// after a drop, that is another fork with another id.
type fork struct {
	key    effect.ForkID
	id     uint32
	size   page.Number // as the server would have it by now
	onDisk page.Number
	wanted bool // the server would have made the file by now
	exists bool
	shards uint64 // a bit for each that has had a page of it

	stretches map[page.Number]*stretch // that have spilled pages, by their number

	freeSpace []fsm.Entry // of the heap pages written so far

	// The lowest page that a record expected and did not find. A drop or a
	// truncation below it excuses all of them.
	missing    page.Number
	missingLSN wal.LSN

	lastFresh  page.Number // the last page to be built from nothing
	streak     int         // how many such pages have been neighbours
	released   bool        // some have been picked to be written early,
	releasedIn uint32      // the last of them in this round
	writing    int         // jobs that the flushers have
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

// reach deals with a record's page that may lie past the end, and reports whether there is one.
func (f *fork) reach(block page.Number, lsn wal.LSN, creates bool) (bool, error) {
	if block >= f.size && !creates {
		f.miss(block, lsn)
		return false, nil
	}
	if err := f.grow(block); err != nil {
		return false, fmt.Errorf("the record at %s: %s", lsn, err)
	}
	return true, nil
}

// forkSet is the forks that the store knows.
type forkSet struct {
	byKey  map[effect.ForkID]*fork
	byID   map[uint32]*fork // by which the shards know them
	recent [64]*fork        // spares most records the map
	nextID uint32
}

func (s *forkSet) len() int { return len(s.byKey) }

func (s *forkSet) slot(key effect.ForkID) **fork {
	return &s.recent[(uint32(key.Relation.File)+16*uint32(key.Fork))%uint32(len(s.recent))]
}

func (s *forkSet) remove(f *fork) {
	delete(s.byKey, f.key)
	delete(s.byID, f.id)
	*s.slot(f.key) = nil
}

func (s *forkSet) sorted() []*fork {
	return slices.SortedFunc(maps.Values(s.byKey), func(a, b *fork) int { return a.key.Compare(b.key) })
}

// fork returns a fork, which it measures on first use.
func (s *Store) fork(ctx context.Context, key effect.ForkID) (*fork, error) {
	slot := s.forks.slot(key)
	if f := *slot; f != nil && f.key == key {
		return f, nil
	}
	f := s.forks.byKey[key]
	if f == nil {
		size, exists, err := s.cfg.Source.Size(ctx, key)
		if err != nil {
			return nil, err
		}
		f = &fork{key: key, id: s.forks.nextID, size: size, onDisk: size, exists: exists}
		s.forks.byKey[key], s.forks.byID[f.id], s.forks.nextID = f, f, f.id+1
	}
	*slot = f
	return f, nil
}

// Missing returns a *PageError for the earliest change to a page that
// is still unaccounted for, or nil. Only after Flush does it know them all.
func (s *Store) Missing() error {
	var first *PageError
	for _, f := range s.forks.byKey {
		if f.missingLSN != 0 && (first == nil || f.missingLSN < first.Missing) {
			first = s.missingPage(f)
		}
	}
	if first == nil {
		return nil
	}
	return first
}

// CheckMissing is Missing for the end of a replay, when no later record can account
// for a page. Each goes to Damaged, if that is set.
func (s *Store) CheckMissing() error {
	if s.cfg.Damaged == nil {
		return s.Missing()
	}
	for _, f := range s.forks.sorted() {
		if f.missingLSN != 0 {
			s.cfg.Damaged(s.missingPage(f))
		}
	}
	return nil
}

func (s *Store) missingPage(f *fork) *PageError {
	return &PageError{Path: s.cfg.Source.Locate(f.key, f.missing), Block: f.missing, Missing: f.missingLSN}
}
