package basefiles

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Suspects are the pages of a file that failed their checks as they went by. A sound
// backup has some: those that were being written while it was taken, which the WAL
// overwrites. They are numbered within the file.
type Suspects struct {
	BadHeader []Range `json:"bad_header,omitempty"`
	// BadChecksum counts only if the cluster turns out to have checksums.
	BadChecksum []Range `json:"bad_checksum,omitempty"`
}

// Range is the pages from the first up to, and without, the second.
type Range [2]page.Number

func (s Suspects) none() bool { return len(s.BadHeader)+len(s.BadChecksum) == 0 }

func extend(ranges []Range, n page.Number) []Range {
	if last := len(ranges) - 1; last >= 0 && ranges[last][1] == n {
		ranges[last][1]++
		return ranges
	}
	return append(ranges, Range{n, n + 1})
}

// check looks at page n of a segment that starts at block base.
func (s *Set) check(found *Suspects, p *page.Page, base, n page.Number) {
	switch {
	case p.Verify(base+n, s.control == nil || s.control.Checksums) == nil:
	case p.Verify(base+n, false) != nil:
		found.BadHeader = extend(found.BadHeader, n)
	default:
		found.BadChecksum = extend(found.BadChecksum, n)
	}
}

func (s *Set) suspect(path string, found Suspects) {
	if !found.none() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.suspects[path] = found
	}
}

// DamagedPage is a page of the backup that replay has left damaged.
type DamagedPage struct {
	File   string      `json:"file"`  // relative to the data directory
	Block  page.Number `json:"block"` // within the fork
	Reason string      `json:"reason"`
}

// DamagedPages follows replay. It tells found of each suspect that the WAL has not
// overwritten, cut off or dropped. Unlogged relations are left out: the server empties them.
func (s *Set) DamagedPages(ctx context.Context, dir *datadir.Dir, found func(DamagedPage)) error {
	for _, name := range slices.Sorted(maps.Keys(s.suspects)) {
		ranges := s.suspects[name].BadHeader
		if s.control.Checksums {
			ranges = slices.Concat(ranges, s.suspects[name].BadChecksum)
		}
		rel, _, number, _ := datadir.ParsePath(name)
		if len(ranges) == 0 || dir.Has(dir.ForkPath(rel, wal.InitFork, 0)) {
			continue
		}
		slices.SortFunc(ranges, func(a, b Range) int { return int(a[0]) - int(b[0]) })
		if err := s.recheck(ctx, name, segmentID{rel, number}, ranges, found); err != nil {
			return err
		}
	}
	return nil
}

func (s *Set) recheck(ctx context.Context, name string, id segmentID, ranges []Range, found func(DamagedPage)) error {
	file, err := s.cfg.Engine.Open(s.join(name), os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	base, unwritten, p := page.Number(id.number)*s.segmentPages(), s.held[id], new(page.Page)
	if unwritten != nil && id.number > 0 && s.segmentPages() != usualSegmentPages {
		return fmt.Errorf("cannot check %s without restoring it: the server was built with another segment size", name)
	}
	for _, r := range ranges {
		for n := r[0]; n < r[1]; n++ {
			if unwritten != nil && unwritten.holds(n) {
				found(DamagedPage{name, base + n, "its header or checksum is wrong"})
			} else if _, err := file.ReadAt(ctx, p[:], int64(n)*page.Size); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			} else if err := p.Verify(base+n, s.control.Checksums); err != nil {
				found(DamagedPage{name, base + n, err.Error()})
			}
		}
	}
	return nil
}
