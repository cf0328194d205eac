package pagestore

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// recordFreeSpace enters the heap pages that have been written in their free
// space maps. The server does so after single records; here the page's last
// state counts.
func (s *Store) recordFreeSpace(ctx context.Context, forks []*fork) error {
	for _, heap := range forks {
		if len(heap.freeSpace) == 0 || heap.size < 2 { // the server tries the last page whatever the map says
			continue
		}
		f, err := s.fork(ctx, effect.ForkID{Relation: heap.key.Relation, Fork: wal.FreeSpaceFork})
		if err != nil {
			return err
		}
		slices.SortStableFunc(heap.freeSpace, func(a, b fsm.Entry) int { return cmp.Compare(a.Block, b.Block) })
		err = s.editFreeSpace(ctx, f, func(get pageGetter) error { return fsm.Record(get, heap.freeSpace) })
		if err != nil {
			return err
		}
	}
	return nil
}

type pageGetter = func(page.Number) (*page.Page, error)

// editFreeSpace lets edit change a free space map in the sink, one page at a time.
// The store must hold no page of that map.
func (s *Store) editFreeSpace(ctx context.Context, f *fork, edit func(pageGetter) error) error {
	var (
		current, original = new(page.Page), new(page.Page)
		block             page.Number
	)
	putBack := func() error {
		if *current == *original {
			return nil
		}
		return s.writePage(ctx, f, block, current)
	}
	err := edit(func(n page.Number) (*page.Page, error) {
		if err := putBack(); err != nil {
			return nil, err
		}
		block = n
		err := s.readMapPage(ctx, f, n, current)
		if current.IsNew() {
			current.Init(0)
		}
		*original = *current
		return current, err
	})
	if err != nil {
		return err
	}
	return putBack()
}
