// Package relset says which relations a partial replay is for, and follows them as
// the WAL gives them new files.
//
// A table's file is known for sure only from the catalogs at the end. So a Set starts
// from a guess, and takes in a new file if the WAL suggests that it belongs: pg_class
// gives it a wanted name, or its maker has locked a wanted relation, as TRUNCATE and
// every rewrite do. A wrong guess costs time and nothing else, because of one rule:
//
//	Has reports a file only if replay has seen all of its life.
//
// Each new file is in the set while it is empty. Unless something speaks for it by then,
// it leaves at its first page.
package relset

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/standby"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// maxGuessedPages bounds the files that were taken in on a guess, all together.
const maxGuessedPages = 64 << 20 / page.Size

// Set is for one replay, and for one goroutine at a time.
type Set struct {
	// Names are the plain names of relations to take in when they are made.
	Names []string
	// NewDatabases takes in the catalogs of each database that the WAL makes.
	NewDatabases bool

	files     map[wal.Relation]*file
	maybe     [1 << 12]bool // by file number; it spares most records the map
	spoilt    map[wal.Relation]bool
	databases map[wal.OID]bool
	objects   map[object]catalog.Kind
	lockers   map[wal.XID]catalog.Kind // of the relation locked; a partitioned table prevails
	guessed   page.Number
	copies    []effect.Effect

	effects []effect.Effect
	scratch page.Page
}

type object struct{ database, oid wal.OID }

type file struct {
	standing standing
	isClass  bool        // it is pg_class
	pages    page.Number // of a guess
}

type standing int

const (
	stranger standing = iota
	guess
	certain
)

// New returns an empty set.
func New() *Set {
	return &Set{
		files: map[wal.Relation]*file{}, spoilt: map[wal.Relation]bool{}, databases: map[wal.OID]bool{},
		objects: map[object]catalog.Kind{}, lockers: map[wal.XID]catalog.Kind{},
	}
}

// AddFile adds a file before replay.
func (s *Set) AddFile(rel wal.Relation) {
	if s.files[rel] == nil {
		s.put(rel, file{standing: certain, isClass: rel.File == catalog.ClassOID})
	}
}

// Add adds a relation before replay, and follows it and its database.
func (s *Set) Add(rel *catalog.Relation) {
	s.databases[rel.Files.Database], s.objects[object{rel.Files.Database, rel.OID}] = true, rel.Kind
	if rel.Files.File != 0 {
		s.put(rel.Files, file{standing: certain, isClass: rel.OID == catalog.ClassOID})
	}
}

func (s *Set) put(rel wal.Relation, f file) {
	s.files[rel], s.maybe[int(rel.File)%len(s.maybe)] = &f, true
}

func (s *Set) find(rel wal.Relation) *file {
	if !s.maybe[int(rel.File)%len(s.maybe)] {
		return nil
	}
	return s.files[rel]
}

// Has reports whether a file is wanted, and has been ever since it was made.
func (s *Set) Has(rel wal.Relation) bool { return s.find(rel) != nil }

// Sources returns the files that rel may be a copy of, by the records so far.
func (s *Set) Sources(rel wal.Relation) (sources []wal.Relation) {
	line := []wal.Relation{rel}
	for _, c := range slices.Backward(s.copies) {
		if slices.ContainsFunc(line, func(r wal.Relation) bool { return effect.ForkID{Relation: r}.In(c.Relation) }) {
			line = append(line, wal.Relation{Tablespace: c.From.Tablespace, Database: c.From.Database, File: rel.File})
		}
	}
	return line[1:]
}

// Observe sees each record before it is replayed. If rec ends a transaction, ended is its outcome.
func (s *Set) Observe(rec *wal.Record, ended *xact.Outcome) {
	switch {
	case len(rec.Blocks) > 0:
		if f := s.find(rec.Blocks[0].Relation); f != nil {
			s.change(f, rec)
		}
	case rec.Rmgr == wal.Standby:
		lock, ok := standby.TakenLock(rec)
		if kind, wanted := s.objects[object{lock.Database, lock.Relation}]; ok && wanted && s.lockers[lock.XID] != catalog.PartitionedTable {
			s.lockers[lock.XID] = kind
		}
	case xact.Ends(rec):
		s.end(ended)
	case rec.Rmgr == wal.Storage || rec.Rmgr == wal.Database:
		s.effects, _ = effect.AppendFiles(s.effects[:0], rec, nil) // replay reports any error
		if len(s.effects) == 1 {
			s.make(s.effects[0], rec.XID)
		}
	}
}

func (s *Set) end(o *xact.Outcome) {
	if len(s.lockers) > 0 {
		delete(s.lockers, o.XID)
		for _, xid := range o.SubXIDs {
			delete(s.lockers, xid)
		}
	}
	for _, rel := range o.Dropped {
		if f := s.find(rel); f != nil {
			s.guessed, f.pages = s.guessed-f.pages, 0
		}
	}
}

func (s *Set) change(f *file, rec *wal.Record) {
	blk := &rec.Blocks[0]
	if f.standing == guess && blk.Number >= f.pages {
		s.guessed, f.pages = s.guessed+blk.Number+1-f.pages, blk.Number+1
		if s.guessed > maxGuessedPages {
			f.standing = stranger
		}
	}
	if f.standing == stranger {
		if delete(s.files, blk.Relation); f.pages > 0 {
			s.spoilt[blk.Relation] = true // its first pages stay behind
		}
	} else if f.isClass {
		s.addClassRow(blk.Relation, heap.InsertedColumns(rec, &s.scratch), rec.XID)
	}
}

// make follows the record that makes a file or a database.
func (s *Set) make(e effect.Effect, xid wal.XID) {
	rel := e.Relation
	switch e.Kind {
	case effect.Create:
		if e.Fork != wal.MainFork || !s.databases[rel.Database] || s.Has(rel) || s.spoilt[rel] {
			return
		}
		if _, locked := s.lockers[xid]; catalog.IsRead(rel.File) {
			s.AddFile(rel)
		} else if locked {
			s.put(rel, file{standing: guess})
		} else {
			s.put(rel, file{})
		}
	case effect.CreateDatabase:
		s.databases[rel.Database] = s.databases[rel.Database] || s.NewDatabases
	case effect.CopyDatabase:
		s.copies = append(s.copies, e)
		s.copyDatabase(e.From, rel)
	}
}

// copyDatabase leaves wanted only those files of the copy that the source had.
func (s *Set) copyDatabase(from, to wal.Relation) {
	s.databases[to.Database] = s.databases[to.Database] || s.NewDatabases
	for _, rel := range slices.Collect(maps.Keys(s.files)) {
		source, copied := from, to
		source.File, copied.File = rel.File, rel.File
		switch {
		case rel == copied && !s.Has(source):
			delete(s.files, rel)
		case rel == source && s.databases[to.Database] && !s.Has(copied):
			s.put(copied, *s.files[rel])
		}
	}
	for rel := range maps.Clone(s.spoilt) {
		if (effect.ForkID{Relation: rel}).In(from) {
			s.spoilt[wal.Relation{Tablespace: to.Tablespace, Database: to.Database, File: rel.File}] = true
		}
	}
}

// addClassRow judges a new relation by the start of its row, which is the same in every version:
//
//	0 oid   4 name   88 file   92 tablespace
func (s *Set) addClassRow(class wal.Relation, row []byte, xid wal.XID) {
	if len(row) < 96 {
		return
	}
	number := func(at int) wal.OID { return wal.OID(binary.LittleEndian.Uint32(row[at:])) }
	name, _, _ := bytes.Cut(row[4:68], []byte{0})
	rel, kind := class, catalog.Table
	if rel.File = number(88); number(92) != 0 {
		rel.Tablespace = number(92)
	} else if rel.File == 0 {
		kind = catalog.PartitionedTable // or it too has no file of its own
	}
	standing := stranger
	if slices.Contains(s.Names, string(name)) || s.serves(class.Database, string(name)) || s.lockers[xid] == catalog.PartitionedTable {
		standing, s.objects[object{class.Database, number(0)}] = guess, kind
		if kind == catalog.PartitionedTable {
			s.lockers[xid] = kind
		}
	}
	if f := s.files[rel]; f != nil && f.standing != certain && f.pages == 0 {
		f.standing = standing
	}
}

// serves reports whether a name is that of a wanted table's new heap, TOAST table or TOAST index.
func (s *Set) serves(database wal.OID, name string) bool {
	for _, prefix := range []string{"pg_temp_", "pg_toast_"} {
		if rest, ok := strings.CutPrefix(strings.TrimSuffix(name, "_index"), prefix); ok {
			oid, _ := strconv.ParseUint(rest, 10, 32)
			_, wanted := s.objects[object{database, wal.OID(oid)}]
			return wanted
		}
	}
	return false
}
