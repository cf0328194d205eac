package transactions

import (
	"cmp"
	"maps"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// version is one version of a catalog's row.
type version struct {
	database wal.OID
	*row
	tuple.Life
}

// catalogFile holds the known pages of a catalog that gives names.
type catalogFile struct {
	id      wal.Relation
	catalog wal.OID
	pages   map[page.Number]*page.Page
}

// catalogFiles are the files whose pages are replayed.
type catalogFiles map[wal.Relation]*catalogFile

func givesNames(oid wal.OID) bool {
	return oid == catalog.ClassOID || oid == catalog.NamespaceOID || oid == catalog.InheritsOID || oid == catalog.DatabaseOID
}

func (files catalogFiles) add(rel wal.Relation, of wal.OID) *catalogFile {
	if files[rel] == nil {
		files[rel] = &catalogFile{rel, of, map[page.Number]*page.Page{}}
	}
	return files[rel]
}

// find returns nil for any other file. Until it is rewritten, a catalog's file has its OID for a number.
func (files catalogFiles) find(rel wal.Relation) *catalogFile {
	if givesNames(rel.File) {
		return files.add(rel, rel.File)
	}
	return files[rel]
}

// addFileOf adds the file that a row of pg_class gives to one of the catalogs, or to its next incarnation.
func (files catalogFiles) addFileOf(class wal.Relation, r *row) *catalogFile {
	of := cmp.Or(r.Rewrites, r.OID)
	if r.Catalog != catalog.ClassOID || r.File == 0 || !givesNames(of) {
		return nil
	}
	rel := wal.Relation{Tablespace: cmp.Or(r.Tablespace, class.Tablespace), Database: class.Database, File: r.File}
	if rel.Tablespace == datadir.GlobalTablespace {
		rel.Database = 0
	}
	return files.add(rel, of)
}

func sameDirectory(a, b wal.Relation) bool {
	return a.Tablespace == b.Tablespace && a.Database == b.Database
}

func (files catalogFiles) dropDirectory(dir wal.Relation) {
	maps.DeleteFunc(files, func(rel wal.Relation, _ *catalogFile) bool { return sameDirectory(rel, dir) })
}

// copyFile adds a copy of f, without the pages that are newer than a position.
func (files catalogFiles) copyFile(f *catalogFile, to wal.Relation, asOf wal.LSN) {
	copied := files.add(to, f.catalog)
	for n, p := range f.pages {
		if p.LSN() <= asOf {
			copied.pages[n] = new(*p)
		}
	}
}

// replay applies a record to one page, and reports whether the page is now as that record
// left it. It is not if it is unknown, or was read in a later state.
func (f *catalogFile) replay(env *redo.Env, rec *wal.Record, blk *wal.Block) bool {
	p := f.pages[blk.Number]
	if p == nil {
		if !rmgr.Overwrites(blk) {
			return false
		}
		p = new(page.Page)
		f.pages[blk.Number] = p
	}
	changed, err := rmgr.Apply(env, rec, blk, p)
	if err != nil {
		delete(f.pages, blk.Number) // what changes it from here on is marked incomplete
	}
	return changed
}

// at returns the version in a slot of a page, or nil.
func (f *catalogFile) at(p *page.Page, slot page.Slot, v wal.Version) *version {
	t := tuple.Heap(p.Item(slot))
	if len(t) < tuple.HeapHeaderSize || p.Line(slot).State() != page.Normal {
		return nil
	}
	r, ok := catalog.DecodeNameRow(f.catalog, v, t)
	if !ok {
		return nil
	}
	return &version{f.id.Database, &r, t.Life()}
}

// versions returns those of all rows, but for temporary tables'.
func (f *catalogFile) versions(v wal.Version) (all []*version) {
	for _, p := range f.pages {
		for slot := page.Slot(1); slot <= p.LastSlot(); slot++ {
			if found := f.at(p, slot, v); found != nil && found.Inserter != 0 && !found.Temporary {
				all = append(all, found)
			}
		}
	}
	return all
}

// edit is a change to a catalog. A version that could not be read is nil.
type edit struct {
	database wal.OID
	deletes  bool
	old, new *version
	// net says that it sums up changes that were not seen one by one.
	net bool
}

// edit reads a change from the pages that exact says have just been replayed, and
// reports whether that was all of it.
func (f *catalogFile) edit(c *heap.RowChange, exact *[2]bool, v wal.Version) (e *edit, whole bool) {
	whole = c.Old.Block != nil || c.New.Block != nil
	read := func(place heap.RowPlace) (found *version) {
		if place.Block == nil {
			return nil
		} else if p := f.pages[place.Block.Number]; p != nil && exact[place.Block.ID] {
			found = f.at(p, place.Slot, v)
		}
		whole = whole && found != nil
		return found
	}
	e = &edit{database: f.id.Database, deletes: c.New.Block == nil, old: read(c.Old), new: read(c.New)}
	return e, whole
}
