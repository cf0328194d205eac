// Package storage decodes the records that create, shorten, copy and remove
// files and directories. Every field is four bytes, except a path:
//
//	Storage     0x10 create     tablespace, database, file, fork
//	            0x20 truncate   blocks, tablespace, database, file, forks
//	Database    0x00 copy       database, tablespace, source database, source tablespace
//	            0x10 create     database, tablespace
//	            0x20 drop       database, count, tablespaces
//	Tablespace  0x00 create     tablespace, path ending in a zero byte
//	            0x10 drop       tablespace
//
// Decode refuses what no server logs and what would be ruinous to carry out,
// such as dropping the shared catalogs as if they were a database.
package storage

import (
	"bytes"
	"errors"
	"slices"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Change is one of the struct types of this package, by value.
type Change interface{ valid() bool }

// CreateFork makes a fork's file if it is absent, and never empties it.
type CreateFork struct {
	Relation wal.Relation
	Fork     wal.Fork
}

// Truncate cuts a relation to Blocks pages, in the forks that are set.
type Truncate struct {
	Relation                    wal.Relation
	Blocks                      page.Number
	Heap, Visibility, FreeSpace bool
}

// CreateDatabase makes a database's directory and its PG_VERSION file. The
// content follows in other records.
type CreateDatabase struct{ Tablespace, Database wal.OID }

// CopyDatabase replaces a database's directory with a copy of another's.
type CopyDatabase struct{ Tablespace, Database, FromTablespace, FromDatabase wal.OID }

// DropDatabase removes a database's directory from each of Tablespaces.
type DropDatabase struct {
	Database    wal.OID
	Tablespaces []wal.OID
}

// CreateTablespace links a tablespace to the absolute Path. With an empty
// Path the tablespace is a directory in pg_tblspc.
type CreateTablespace struct {
	Tablespace wal.OID
	Path       string
}

// DropTablespace removes an empty tablespace and its link.
type DropTablespace struct{ Tablespace wal.OID }

const (
	defaultTablespace = 1663
	sharedTablespace  = 1664
	maxPathSize       = 1024
)

var errInvalid = errors.New("the record names a file or directory that PostgreSQL cannot have")

// Decode reads a Storage, Database or Tablespace record.
func Decode(rec *wal.Record) (Change, error) {
	f := redo.Read(rec.Data)
	change := decode(rec.Rmgr, rec.Info&0xF0, &f)
	switch {
	case change == nil:
		return nil, redo.ErrUnknownType
	case f.Err() != nil:
		return nil, f.Err()
	case !change.valid():
		return nil, errInvalid
	}
	return change, nil
}

func decode(rmgr wal.Rmgr, kind uint8, f *redo.Fields) Change {
	switch {
	case rmgr == wal.Storage && kind == 0x10:
		return CreateFork{Relation: relation(f), Fork: wal.Fork(min(f.U32(), 0xFF))}
	case rmgr == wal.Storage && kind == 0x20:
		blocks, rel, forks := page.Number(f.U32()), relation(f), f.U32()
		return Truncate{Relation: rel, Blocks: blocks, Heap: forks&1 != 0, Visibility: forks&2 != 0, FreeSpace: forks&4 != 0}
	case rmgr == wal.Database && kind == 0x00:
		return CopyDatabase{Database: oid(f), Tablespace: oid(f), FromDatabase: oid(f), FromTablespace: oid(f)}
	case rmgr == wal.Database && kind == 0x10:
		return CreateDatabase{Database: oid(f), Tablespace: oid(f)}
	case rmgr == wal.Database && kind == 0x20:
		drop := DropDatabase{Database: oid(f)}
		for list := redo.Read(f.Bytes(4 * int(f.U32()))); len(list.Rest()) > 0; {
			drop.Tablespaces = append(drop.Tablespaces, oid(&list))
		}
		return drop
	case rmgr == wal.Tablespace && kind == 0x00:
		tablespace := oid(f)
		path, _, _ := bytes.Cut(f.Rest(), []byte{0})
		f.Bytes(len(path) + 1)
		return CreateTablespace{Tablespace: tablespace, Path: string(path)}
	case rmgr == wal.Tablespace && kind == 0x10:
		return DropTablespace{Tablespace: oid(f)}
	}
	return nil
}

func oid(f *redo.Fields) wal.OID { return wal.OID(f.U32()) }

func relation(f *redo.Fields) wal.Relation {
	return wal.Relation{Tablespace: oid(f), Database: oid(f), File: oid(f)}
}

func validRelation(r wal.Relation) bool {
	return r.File != 0 && (validDatabase(r.Tablespace, r.Database) || r.Tablespace == sharedTablespace && r.Database == 0)
}

func validDatabase(tablespace, database wal.OID) bool {
	return database != 0 && (tablespace == defaultTablespace || validTablespace(tablespace))
}

func validTablespace(tablespace wal.OID) bool {
	return tablespace != 0 && tablespace != defaultTablespace && tablespace != sharedTablespace
}

func (c CreateFork) valid() bool     { return validRelation(c.Relation) && c.Fork <= wal.InitFork }
func (c Truncate) valid() bool       { return validRelation(c.Relation) }
func (c CreateDatabase) valid() bool { return validDatabase(c.Tablespace, c.Database) }
func (c DropTablespace) valid() bool { return validTablespace(c.Tablespace) }

func (c CopyDatabase) valid() bool {
	return validDatabase(c.Tablespace, c.Database) && validDatabase(c.FromTablespace, c.FromDatabase) &&
		(c.Tablespace != c.FromTablespace || c.Database != c.FromDatabase)
}

func (c DropDatabase) valid() bool {
	return !slices.ContainsFunc(c.Tablespaces, func(t wal.OID) bool { return !validDatabase(t, c.Database) })
}

func (c CreateTablespace) valid() bool {
	return validTablespace(c.Tablespace) && len(c.Path) < maxPathSize && (c.Path == "" || c.Path[0] == '/')
}
