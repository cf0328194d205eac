package rebuild

import (
	"context"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// A backup that was taken after the damage has the same zeros, or the same shortened file,
// and nothing in it says so. The directory's own maps may: they tell of pages that held
// data. They are in step with their table only after a clean shutdown.

// hasExactMaps reports whether the directory's maps are as of the end.
func (r *Rebuilder) hasExactMaps() bool {
	return r.Dir.Control.State == control.ShutDown && !r.End.Open
}

// mapReader reads one map of a relation, and keeps the last page.
type mapReader struct {
	*Reader
	id     effect.ForkID
	loaded page.Number
	exists bool
	page   page.Page
}

func (r *Rebuilder) newMapReader(rel wal.Relation, fork wal.Fork) *mapReader {
	return &mapReader{Reader: r.NewReader(), id: effect.ForkID{Relation: rel, Fork: fork}, loaded: ToEnd}
}

// load reads a page of the map. One that is absent or damaged becomes zeros, which tell of nothing.
func (m *mapReader) load(ctx context.Context, at page.Number) error {
	if at == m.loaded {
		return nil
	}
	n, err := m.Read(ctx, m.id, at, &m.page)
	if m.loaded, m.exists = at, n == page.Size; !m.exists || m.page.Verify(at, m.files.Data.Control.Checksums) != nil {
		clear(m.page[:])
	}
	return err
}

// HasVisibleFrom reports whether a table's visibility map marks a block or any later one.
// The server marks only pages that are in use, and a truncation takes the marks away.
func (r *Rebuilder) HasVisibleFrom(ctx context.Context, rel wal.Relation, block page.Number) (bool, error) {
	if !r.hasExactMaps() {
		return false, nil
	}
	m := r.newMapReader(rel, wal.VisibilityFork)
	defer m.Close()
	for ; block < ToEnd; block++ {
		if err := m.load(ctx, vm.PageOf(block)); err != nil || !m.exists {
			return false, err
		} else if vm.Bits(&m.page, block) != 0 {
			return true, nil
		}
	}
	return false, nil
}

// checkBlanks fails if pages that a backup has left as zeros, or lacks, held data.
func (r *Rebuilder) checkBlanks(ctx context.Context, o *Outcome, slots []slot, backup string) error {
	if o.Fork != wal.MainFork || !r.hasExactMaps() {
		return nil
	}
	end := o.First + page.Number(len(slots))
	if o.End == ToEnd {
		if lacks, err := r.HasVisibleFrom(ctx, o.Relation, end); err != nil {
			return err
		} else if lacks {
			return failure.DamagedBackup.Errorf("it is cut short in the backup %s too, as the visibility map shows: an older backup is needed", backup)
		}
	}
	visibility, freeSpace := r.newMapReader(o.Relation, wal.VisibilityFork), r.newMapReader(o.Relation, wal.FreeSpaceFork)
	defer visibility.Close()
	defer freeSpace.Close()
	followed, err := r.isInUse(ctx, o.ForkID, end)
	for block := end; block > o.First && err == nil; {
		if block--; slots[block-o.First].place != 0 {
			followed = true
			continue
		}
		if err = visibility.load(ctx, vm.PageOf(block)); err == nil {
			err = freeSpace.load(ctx, fsm.PageOf(block))
		}
		// The free space map is not logged, and counts only where verify would believe it.
		free := fsm.Recorded(&freeSpace.page, block)
		if vm.Bits(&visibility.page, block) != 0 || o.HeldData && followed && free != 0 && free != fsm.Empty {
			return failure.DamagedBackup.Errorf("block %d is all zeros in the backup %s too: an older backup is needed", block, backup)
		}
	}
	return err
}

func (r *Rebuilder) isInUse(ctx context.Context, id effect.ForkID, block page.Number) (bool, error) {
	reader, p := r.NewReader(), new(page.Page)
	defer reader.Close()
	_, err := reader.Read(ctx, id, block, p)
	return !p.IsNew(), err
}
