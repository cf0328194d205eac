// Package effect says what a record does to pages and files, without doing it.
// On and AppendClears give the pages, and AppendFiles the rest. None allocates.
//
// In the records about files every field is four bytes, except a path or a map:
//
//	Storage     0x10 create     tablespace, database, file, fork
//	            0x20 truncate   blocks, tablespace, database, file, forks
//	Database    0x00 copy       database, tablespace, source database, source tablespace
//	            0x10 create     database, tablespace
//	            0x20 drop       database, count, tablespaces
//	Tablespace  0x00 create     tablespace, path ending in a zero byte
//	            0x10 drop       tablespace
//	RelMap      0x00 update     database, tablespace, length, the whole map
package effect

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// ForkID names one fork of a relation.
type ForkID struct {
	Relation wal.Relation
	Fork     wal.Fork
}

// ForkOf returns the fork that holds a reference's page.
func ForkOf(blk *wal.Block) ForkID { return ForkID{blk.Relation, blk.Fork} }

// Compare orders forks by tablespace, database, file and fork.
func (id ForkID) Compare(o ForkID) int {
	a, b := id.Relation, o.Relation
	return cmp.Or(cmp.Compare(a.Tablespace, b.Tablespace), cmp.Compare(a.Database, b.Database),
		cmp.Compare(a.File, b.File), cmp.Compare(id.Fork, o.Fork))
}

// In reports whether the fork lies in the same database and tablespace as dir.
func (id ForkID) In(dir wal.Relation) bool {
	return id.Relation.Tablespace == dir.Tablespace && id.Relation.Database == dir.Database
}

// Kind is what happens to a page, a fork or a directory.
type Kind uint8

// The kinds.
const (
	None      Kind = iota // redo has no use for the page, which need not exist
	Overwrite             // the page's old content does not matter
	Modify                // the record needs the page as it is

	Create           // makes a fork if it is absent, and never empties it
	Truncate         // cuts a fork to Keep pages
	Drop             // removes a fork
	MapRelations     // replaces a database's pg_filenode.map with Data
	CreateDatabase   // makes a directory and its PG_VERSION; the content follows in other records
	CopyDatabase     // replaces a database's directory with a copy of From's
	DropDatabase     // removes a database's directory from one tablespace
	CreateTablespace // links to the absolute path in Data, or without one makes a directory in pg_tblspc
	DropTablespace   // removes an empty tablespace and its link
)

// On returns what rec does to the page of one of its references.
func On(rec *wal.Record, blk *wal.Block) Kind {
	switch {
	case !rmgr.Reads(rec, blk):
		return None
	case rmgr.Overwrites(blk):
		return Overwrite
	}
	return Modify
}

// OnlyPages reports whether rec is of a known type whose replay changes nothing but
// pages. Such a record can be no target, and ends no transaction.
func OnlyPages(rec *wal.Record) bool { return len(rec.Blocks) > 0 && rmgr.Check(rec) == nil }

// AppendClears appends the visibility bits that rec clears without naming their page.
func AppendClears(to []vm.Clear, rec *wal.Record) ([]vm.Clear, error) {
	if rec.Rmgr != wal.Heap && rec.Rmgr != wal.Heap2 {
		return to, nil
	}
	return heap.AppendClears(to, rec)
}

// Effect is one change to files. For a directory, Relation is filled in as far as needed.
type Effect struct {
	Kind Kind
	ForkID
	Keep, HeapBlocks page.Number // the lengths of this fork and the main one after a truncation
	From             wal.Relation
	Data             []byte // part of the record
}

var errInvalid = errors.New("the record names a file or directory that PostgreSQL cannot have")

// AppendFiles appends rec's changes to files, in the order in which to make them. If
// rec ends a transaction, ended must be its outcome. It refuses what no server logs
// and would be ruinous, such as dropping the shared catalogs as if they were a database.
func AppendFiles(to []Effect, rec *wal.Record, ended *xact.Outcome) ([]Effect, error) {
	switch rec.Rmgr {
	case wal.Storage, wal.Database, wal.Tablespace, wal.RelMap:
		f := redo.Read(rec.Data)
		all, err := decode(to, rec, &f)
		for _, e := range all[len(to):] {
			if !e.valid(rec.Version) {
				err = errInvalid
			}
		}
		if err = cmp.Or(f.Err(), err); err == nil {
			to = all
		}
		return to, err
	}
	if xact.Ends(rec) {
		for _, rel := range ended.Dropped {
			for fork := wal.MainFork; fork <= wal.InitFork; fork++ {
				to = append(to, Effect{Kind: Drop, ForkID: ForkID{rel, fork}})
			}
		}
	}
	return to, nil
}

func decode(to []Effect, rec *wal.Record, f *redo.Fields) ([]Effect, error) {
	var e Effect
	switch kind := rec.Info & 0xF0; {
	case rec.Rmgr == wal.Storage && kind == 0x10:
		e.Kind, e.ForkID = Create, ForkID{relation(f), wal.Fork(min(f.U32(), 0xFF))}
	case rec.Rmgr == wal.Storage && kind == 0x20:
		return appendTruncation(to, page.Number(f.U32()), relation(f), f.U32()), nil
	case rec.Rmgr == wal.Database && kind == 0x00:
		e.Kind, e.Relation, e.From = CopyDatabase, database(f), database(f)
	case rec.Rmgr == wal.Database && kind == 0x10:
		e.Kind, e.Relation = CreateDatabase, database(f)
	case rec.Rmgr == wal.Database && kind == 0x20:
		e.Kind, e.Relation.Database = DropDatabase, oid(f)
		for list := redo.Read(f.Bytes(4 * int(f.U32()))); len(list.Rest()) > 0; to = append(to, e) {
			e.Relation.Tablespace = oid(&list)
		}
		return to, nil
	case rec.Rmgr == wal.Tablespace && kind == 0x00:
		e.Kind, e.Relation.Tablespace = CreateTablespace, oid(f)
		e.Data, _, _ = bytes.Cut(f.Rest(), []byte{0})
		f.Bytes(len(e.Data) + 1)
	case rec.Rmgr == wal.Tablespace && kind == 0x10:
		e.Kind, e.Relation.Tablespace = DropTablespace, oid(f)
	case rec.Rmgr == wal.RelMap && kind == 0x00:
		e.Kind, e.Relation, e.Data = MapRelations, database(f), f.Bytes(int(f.U32()))
	default:
		return to, redo.ErrUnknownType
	}
	return append(to, e), nil
}

// appendTruncation puts the maps first, so that neither ever speaks of a block that the heap lacks.
func appendTruncation(to []Effect, blocks page.Number, rel wal.Relation, forks uint32) []Effect {
	to = append(to, Effect{Kind: Create, ForkID: ForkID{rel, wal.MainFork}})
	cut := func(flag uint32, fork wal.Fork, keep page.Number) {
		if forks&flag != 0 {
			to = append(to, Effect{Kind: Truncate, ForkID: ForkID{rel, fork}, Keep: keep, HeapBlocks: blocks})
		}
	}
	freeSpace, _ := fsm.Cut(blocks)
	visibility, _ := vm.Cut(blocks)
	cut(4, wal.FreeSpaceFork, freeSpace)
	cut(2, wal.VisibilityFork, visibility)
	cut(1, wal.MainFork, blocks)
	return to
}

func oid(f *redo.Fields) wal.OID { return wal.OID(f.U32()) }

func relation(f *redo.Fields) wal.Relation {
	return wal.Relation{Tablespace: oid(f), Database: oid(f), File: oid(f)}
}

func database(f *redo.Fields) wal.Relation { return wal.Relation{Database: oid(f), Tablespace: oid(f)} }

const (
	defaultTablespace = 1663
	sharedTablespace  = 1664
	maxPathSize       = 1024
)

func (e *Effect) valid(version wal.Version) bool {
	switch r := e.Relation; e.Kind {
	case Create, Truncate:
		return r.File != 0 && e.Fork <= wal.InitFork && (validDatabase(r) || r.Tablespace == sharedTablespace && r.Database == 0)
	case MapRelations:
		size, sealed := 524, 524
		if version == 15 {
			size, sealed = 512, 508 // padding follows the CRC
		}
		_, ok := checksum.Unseal(e.Data[:min(sealed, len(e.Data))])
		return ok && len(e.Data) == size
	case CopyDatabase:
		return validDatabase(r) && validDatabase(e.From) && r != e.From
	case CreateDatabase, DropDatabase:
		return validDatabase(r)
	}
	return validTablespace(e.Relation.Tablespace) && len(e.Data) < maxPathSize && (len(e.Data) == 0 || e.Data[0] == '/')
}

func validDatabase(r wal.Relation) bool {
	return r.Database != 0 && (r.Tablespace == defaultTablespace || validTablespace(r.Tablespace))
}

func validTablespace(tablespace wal.OID) bool {
	return tablespace != 0 && tablespace != defaultTablespace && tablespace != sharedTablespace
}
