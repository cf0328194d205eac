package transactions

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// base is the catalogs as a directory has them, with dead rows and uncommitted ones.
type base struct {
	files    catalogFiles
	versions []*version
	mapped   map[wal.OID]map[wal.OID]wal.OID // the relation maps, by database
	// committed has what pg_xact says of the transactions whose rows do not say it themselves.
	committed map[wal.XID]bool
}

// readBase reads a directory in which a server may be running.
func readBase(ctx context.Context, engine *aio.Engine, dir *datadir.Dir, warn func(string)) (*base, error) {
	b := &base{files: catalogFiles{}, mapped: map[wal.OID]map[wal.OID]wal.OID{}, committed: map[wal.XID]bool{}}
	databases, err := b.readMapped(dir, datadir.GlobalTablespace, 0, catalog.DatabaseOID, warn)
	if err != nil {
		return nil, fmt.Errorf("the list of databases cannot be read: %w", err)
	}
	for _, db := range databases {
		if b.mapped[db.OID] != nil || ctx.Err() != nil {
			continue
		}
		// A database that has been dropped or moved leaves a row with no files.
		if _, err := b.readMapped(dir, db.Tablespace, db.OID, catalog.ClassOID, warn); err != nil && !errors.Is(err, fs.ErrNotExist) {
			warn(fmt.Sprintf("the tables of database %q go by their file numbers: %v", db.Name, err))
		}
	}
	statuses := slru.NewReader(engine, dir.Path, dir.Control.Version)
	look := func(xid wal.XID, hinted bool) {
		if _, known := b.committed[xid]; !known && !hinted && xid.IsNormal() {
			// A running server may not have written that page yet. The WAL then has the outcome.
			status, err := statuses.Status(ctx, xid)
			b.committed[xid] = err == nil && status == slru.Committed
		}
	}
	for _, v := range b.versions {
		look(v.Inserter, v.Inserted)
		look(v.Deleter, v.Deleted)
	}
	return b, ctx.Err()
}

// readMapped reads a catalog that a relation map names, and those that it leads to.
func (b *base) readMapped(dir *datadir.Dir, tablespace, database, oid wal.OID, warn func(string)) ([]*version, error) {
	mapped, err := catalog.Source{Dir: dir}.RelationMap(tablespace, database)
	if err != nil {
		return nil, err
	}
	rel := wal.Relation{Tablespace: tablespace, Database: database, File: mapped[oid]}
	versions, err := b.read(dir, b.files.add(rel, oid), warn)
	if err != nil {
		return nil, err
	}
	b.mapped[database] = mapped
	for _, v := range versions {
		if f := b.files.addFileOf(rel, v.row); f != nil && len(f.pages) == 0 {
			if _, err := b.read(dir, f, warn); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return versions, nil
}

func (b *base) read(dir *datadir.Dir, f *catalogFile, warn func(string)) ([]*version, error) {
	for segment, first := uint32(0), page.Number(0); ; segment++ {
		count, err := f.readSegment(dir, segment, first, warn)
		if err != nil && (segment == 0 || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		} else if first += count; count == 0 {
			break
		}
	}
	versions := f.versions(dir.Control.Version)
	b.versions = append(b.versions, versions...)
	return versions, nil
}

// readSegment returns the number of pages in one of a catalog's files.
func (f *catalogFile) readSegment(dir *datadir.Dir, segment uint32, first page.Number, warn func(string)) (page.Number, error) {
	const tries = 3 // a running server may be writing the page
	file, err := os.Open(dir.Join(dir.ForkPath(f.id, wal.MainFork, segment)))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	for n := page.Number(0); ; n++ {
		p := new(page.Page)
		for range tries {
			if _, err = file.ReadAt(p[:], int64(n)*page.Size); err == io.EOF {
				return n, nil
			} else if err != nil {
				return 0, err
			}
			if err = p.Verify(first+n, dir.Control.Checksums); err == nil {
				break
			}
		}
		if err != nil {
			warn(fmt.Sprintf("block %d of %s is damaged, so some tables may go by their file numbers: %v", first+n, file.Name(), err))
		} else if !p.IsNew() {
			f.pages[first+n] = p
		}
	}
}

// hasCommitted reports whether the directory shows a transaction as committed.
func (b *base) hasCommitted(xid wal.XID, hinted bool) bool {
	return hinted || xid != 0 && (!xid.IsNormal() || b.committed[xid])
}

// copyFiles returns pages for a reading to change.
func (b *base) copyFiles() catalogFiles {
	files := catalogFiles{}
	for rel, f := range b.files {
		files.copyFile(f, rel, math.MaxUint64)
	}
	return files
}
