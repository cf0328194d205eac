package wal

import (
	"fmt"
	"strconv"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/page"
)

// LSN is a position in the log, in bytes.
type LSN = page.LSN

// XID is a 32-bit transaction id.
type XID = page.XID

// Timeline numbers one branch of a cluster's history, from 1.
type Timeline uint32

// OID identifies a tablespace, a database or a relation's files.
type OID uint32

// Version is a major version of PostgreSQL, such as 18.
type Version uint8

// The versions whose WAL this package reads.
const (
	OldestVersion Version = walfmt.OldestVersion
	NewestVersion Version = walfmt.NewestVersion
)

// Relation names the files of a table, index or sequence.
type Relation struct {
	Tablespace OID
	Database   OID // 0 for a catalog that all databases share
	File       OID
}

// String spells r as pg_waldump does, such as 1663/5/16384.
func (r Relation) String() string { return fmt.Sprintf("%d/%d/%d", r.Tablespace, r.Database, r.File) }

// Fork is one of a relation's files.
type Fork uint8

// The forks of a relation.
const (
	MainFork Fork = iota
	FreeSpaceFork
	VisibilityFork
	InitFork
)

// String is the fork's name: main, fsm, vm or init.
func (f Fork) String() string {
	if f > InitFork {
		return "fork" + strconv.Itoa(int(f))
	}
	return [...]string{"main", "fsm", "vm", "init"}[f]
}

// Rmgr is a resource manager: the part of PostgreSQL that a record belongs to.
type Rmgr uint8

// The built-in resource managers. Ids from FirstCustomRmgr belong to extensions.
const (
	XLOG Rmgr = iota
	Transaction
	Storage
	CLOG
	Database
	Tablespace
	MultiXact
	RelMap
	Standby
	Heap2
	Heap
	Btree
	Hash
	Gin
	Gist
	Sequence
	SPGist
	BRIN
	CommitTs
	ReplicationOrigin
	Generic
	LogicalMessage

	FirstCustomRmgr Rmgr = 128
)

// String spells r as pg_waldump does.
func (r Rmgr) String() string {
	if name := walfmt.ManagerName(uint8(r)); name != "" {
		return name
	}
	return fmt.Sprintf("custom%03d", uint8(r))
}
