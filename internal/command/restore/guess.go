package restore

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/wal"
)

// preview is a backup's catalogs as they lie in it, torn pages and all.
type preview struct {
	*attempt
	path      string
	fetched   map[wal.Relation]bool
	databases map[wal.OID]bool // whose usual catalogs have been fetched
}

// guess returns what a subset comes to in the backup's own catalogs. Replay and the check
// after it meet any fault again, so here one only makes the guess shorter.
func (a *attempt) guess(ctx context.Context, s *Subset) (n needs, err error) {
	if s.Database == nil {
		return s.needs(ctx, nil, nil)
	}
	p := &preview{a, a.to.join("preview"), map[wal.Relation]bool{}, map[wal.OID]bool{0: true}}
	defer func() { err = errors.Join(context.Cause(ctx), os.RemoveAll(p.path)) }()
	if p.copy(ctx, wal.Relation{}) != nil {
		return n, nil
	}
	dir, err := datadir.Open(p.path)
	if err != nil {
		return n, nil
	}
	cluster, err := scan.OpenPartial(dir, a.req.scanOptions(), scan.Partial{Has: func(wal.Relation) bool { return true }, Unreplayed: true})
	if err != nil {
		return n, nil
	}
	defer cluster.Close()
	n, _ = s.needs(ctx, cluster, func(rel wal.Relation) error {
		if p.fetched[rel] {
			return nil
		}
		p.databases[rel.Database] = true
		return p.copy(ctx, rel)
	})
	return n, nil
}

// copy fetches a catalog and those that will probably be read after it. The first
// call, with no catalog, also fetches the files that lead to them.
func (p *preview) copy(ctx context.Context, asked wal.Relation) error {
	want := func(e repo.Entry) (bool, error) {
		rel, fork, segment, isRelation := datadir.ParsePath(e.Path)
		if !isRelation {
			return asked.File == 0 && (e.Path == control.Path || e.Path == "PG_VERSION" || path.Base(e.Path) == "pg_filenode.map"), nil
		}
		likely := catalog.IsRead(rel.File) && (p.databases[rel.Database] || !p.backup.Seekable())
		wanted := fork == wal.MainFork && (rel == asked || likely && (segment > 0 || !p.fetched[rel]))
		p.fetched[rel] = p.fetched[rel] || wanted && segment == 0
		return wanted, nil
	}
	return p.backup.Walk(ctx, repo.Visitor{Want: want, Read: p.write, Jobs: p.memory.files})
}

func (p *preview) write(_ context.Context, e repo.Entry, content io.Reader) error {
	name := filepath.Join(p.path, e.Path)
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
