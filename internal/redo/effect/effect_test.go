package effect

import (
	"encoding/binary"
	"reflect"
	"testing"

	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

func record(rmgr wal.Rmgr, info uint8, text string, fields ...uint32) *wal.Record {
	data, _ := binary.Append(nil, binary.LittleEndian, fields)
	return &wal.Record{Rmgr: rmgr, Info: info, Data: append(data, text...)}
}

var (
	table    = wal.Relation{Tablespace: 1663, Database: 5, File: 16384}
	ended    = &xact.Outcome{Dropped: []wal.Relation{table}}
	relMap   = checksum.Seal(make([]byte, 520))
	template = wal.Relation{Tablespace: 17000, Database: 1}
)

func fork(kind Kind, which wal.Fork) Effect { return Effect{Kind: kind, ForkID: ForkID{table, which}} }

func cut(which wal.Fork, keep page.Number) Effect {
	return Effect{Kind: Truncate, ForkID: ForkID{table, which}, Keep: keep, HeapBlocks: 9}
}

func dir(tablespace, database wal.OID) ForkID {
	return ForkID{Relation: wal.Relation{Tablespace: tablespace, Database: database}}
}

var cases = []struct {
	name string
	rec  *wal.Record
	want []Effect // nil if it must be refused
}{
	{"create", record(wal.Storage, 0x11, "", 1663, 5, 16384, 3), []Effect{fork(Create, wal.InitFork)}},
	{"truncate", record(wal.Storage, 0x21, "", 9, 1663, 5, 16384, 3), []Effect{fork(Create, wal.MainFork), cut(wal.VisibilityFork, 1), cut(wal.MainFork, 9)}},
	{"truncate free space", record(wal.Storage, 0x21, "", 9, 1663, 5, 16384, 4), []Effect{fork(Create, wal.MainFork), cut(wal.FreeSpaceFork, 3)}},
	{"commit", record(wal.Transaction, uint8(xact.Commit), ""), []Effect{fork(Drop, 0), fork(Drop, 1), fork(Drop, 2), fork(Drop, 3)}},
	{"relation map", record(wal.RelMap, 0, string(relMap), 5, 1663, 524), []Effect{{Kind: MapRelations, ForkID: dir(1663, 5), Data: relMap}}},
	{"copy", record(wal.Database, 0x00, "", 20, 1663, 1, 17000), []Effect{{Kind: CopyDatabase, ForkID: dir(1663, 20), From: template}}},
	{"create database", record(wal.Database, 0x10, "", 20, 1663), []Effect{{Kind: CreateDatabase, ForkID: dir(1663, 20)}}},
	{"drop database", record(wal.Database, 0x20, "", 20, 2, 1663, 17000), []Effect{{Kind: DropDatabase, ForkID: dir(1663, 20)}, {Kind: DropDatabase, ForkID: dir(17000, 20)}}},
	{"create tablespace", record(wal.Tablespace, 0x00, "/srv/ts\x00", 17000), []Effect{{Kind: CreateTablespace, ForkID: dir(17000, 0), Data: []byte("/srv/ts")}}},
	{"in-place tablespace", record(wal.Tablespace, 0x00, "\x00", 17000), []Effect{{Kind: CreateTablespace, ForkID: dir(17000, 0), Data: []byte{}}}},
	{"drop tablespace", record(wal.Tablespace, 0x10, "", 17000), []Effect{{Kind: DropTablespace, ForkID: dir(17000, 0)}}},

	{"damaged relation map", record(wal.RelMap, 0, "x"+string(relMap[1:]), 5, 1663, 524), nil},
	{"short relation map", record(wal.RelMap, 0, string(checksum.Seal(nil)), 5, 1663, 4), nil},
	{"fork 256", record(wal.Storage, 0x10, "", 1663, 5, 16384, 256), nil},
	{"copy onto itself", record(wal.Database, 0x00, "", 20, 1663, 20, 1663), nil},
	{"drop the shared catalogs", record(wal.Database, 0x20, "", 0, 1, 1664), nil},
	{"count beyond the record", record(wal.Database, 0x20, "", 20, 1<<31, 1663), nil},
	{"relative path", record(wal.Tablespace, 0x00, "../ts\x00", 17000), nil},
	{"unterminated path", record(wal.Tablespace, 0x00, "/srv/ts", 17000), nil},
	{"drop base", record(wal.Tablespace, 0x10, "", 1663), nil},
	{"unknown type", record(wal.Storage, 0x30, "", 1663, 5, 16384, 0), nil},
}

func TestAppendFiles(t *testing.T) {
	for _, c := range cases {
		got, err := AppendFiles(nil, c.rec, ended)
		if !reflect.DeepEqual(got, c.want) || (err != nil) != (c.want == nil) {
			t.Errorf("%s: got %+v, %v; want %+v", c.name, got, err, c.want)
		}
	}
}

// onPage returns a record whose data would make a heap insert clear visibility bits.
func onPage(rmgr wal.Rmgr, info uint8, init bool) *wal.Record {
	return &wal.Record{Version: 18, Rmgr: rmgr, Info: info, Data: []byte{1, 0, 1}, Blocks: []wal.Block{{Relation: table, WillInit: init}}}
}

func TestPages(t *testing.T) {
	for _, c := range []struct {
		rec    *wal.Record
		does   Kind
		clears int
	}{
		{onPage(wal.Heap, 0, false), Modify, 1},
		{onPage(wal.Heap, 0x80, true), Overwrite, 1},
		{onPage(wal.Generic, 0, false), Modify, 0},
		{onPage(wal.XLOG, 0xa0, false), None, 0}, // a hint that has no image
	} {
		clears, err := AppendClears(nil, c.rec)
		if does := On(c.rec, &c.rec.Blocks[0]); does != c.does || len(clears) != c.clears || err != nil {
			t.Errorf("%s %#x: got kind %d, %v and %v", c.rec.Rmgr, c.rec.Info, does, clears, err)
		}
	}
}

func TestNothingAllocates(t *testing.T) {
	effects, clears, insert := make([]Effect, 0, 4), make([]vm.Clear, 0, 2), onPage(wal.Heap, 0, false)
	allocations := testing.AllocsPerRun(10, func() {
		for _, c := range cases {
			effects, _ = AppendFiles(effects[:0], c.rec, ended)
		}
		if On(insert, &insert.Blocks[0]) == Modify {
			clears, _ = AppendClears(clears[:0], insert)
		}
	})
	if allocations != 0 || len(clears) != 1 {
		t.Errorf("%v allocations for %d clears", allocations, len(clears))
	}
}

func FuzzAppendFiles(f *testing.F) {
	for _, c := range cases {
		f.Add(uint8(c.rec.Rmgr), c.rec.Info, c.rec.Data)
	}
	f.Fuzz(func(t *testing.T, rmgr, info uint8, data []byte) {
		got, err := AppendFiles(nil, &wal.Record{Rmgr: wal.Rmgr(rmgr), Info: info, Data: data}, ended)
		if got != nil && err != nil {
			t.Errorf("got %+v and %v", got, err)
		}
	})
}
