package tablespace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Lost is a tablespace that the directory has no way to.
type Lost struct {
	OID  wal.OID
	Name string
}

// Unlinked returns the tablespaces that pg_tablespace lists, and that have no
// link or directory in pg_tblspc and no line in tablespace_map. WAL that is yet
// to be replayed may still create or drop them.
//
// The catalog is read as a crash or a backup left it, so what cannot be read is
// no evidence and no error.
func (s *Set) Unlinked(ctx context.Context) ([]Lost, error) {
	listed, _ := catalog.Source{Dir: s.dir, Scan: s.scanCommitted}.Tablespaces(ctx)
	var lost []Lost
	for _, t := range listed {
		if slices.ContainsFunc(s.spaces, func(known backup.Tablespace) bool { return known.OID == t.OID }) {
			continue
		}
		info, err := os.Lstat(s.dir.Join(datadir.TablespaceLink(t.OID)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if err != nil || !info.IsDir() {
			lost = append(lost, Lost(t))
		}
	}
	slices.SortFunc(lost, func(a, b Lost) int { return cmp.Compare(a.OID, b.OID) })
	return slices.CompactFunc(lost, func(a, b Lost) bool { return a.OID == b.OID }), ctx.Err()
}

// scanCommitted visits the rows of a small catalog that surely exist.
func (s *Set) scanCommitted(ctx context.Context, _ string, files wal.Relation, visit func(tuple.Heap) error, _ func(error)) error {
	data, err := os.ReadFile(s.dir.Join(s.dir.ForkPath(files, wal.MainFork, 0)))
	if err != nil {
		return err
	}
	statuses := &slru.NewStore(slru.Disk{FS: s.fs}, s.dir.Path, s.dir.Control.Version, s.dir.Control.Copy, nil).Reader
	for n := range len(data) / page.Size {
		p := (*page.Page)(data[n*page.Size:])
		if p.Verify(page.Number(n), s.dir.Control.Checksums) != nil {
			continue
		}
		for slot := page.Slot(1); slot <= p.LastSlot(); slot++ {
			t := tuple.Heap(p.Item(slot))
			if p.Line(slot).State() != page.Normal || len(t) < tuple.HeapHeaderSize {
				continue
			}
			if visible, err := t.Visible(doubts{ctx, statuses}); visible && err == nil {
				_ = visit(t) // a row that cannot be split does not hide the others
			}
		}
	}
	return nil
}

// doubts is a tuple.Outcomes that fails for a transaction that has not ended:
// DROP TABLESPACE removes the link before it commits.
type doubts struct {
	ctx      context.Context
	statuses *slru.Reader
}

var errUndecided = errors.New("the transaction's outcome is not on disk")

func (d doubts) Committed(xid page.XID) (bool, error) {
	status, err := d.statuses.Status(d.ctx, xid)
	if err == nil && status != slru.Committed && status != slru.Aborted {
		err = errUndecided
	}
	return status == slru.Committed, err
}

func (doubts) Updater(uint32) (page.XID, error) { return 0, errUndecided }
