package storage

import (
	"encoding/binary"
	"reflect"
	"testing"

	"github.com/pgahead/pgahead/wal"
)

func record(rmgr wal.Rmgr, info uint8, text string, fields ...uint32) *wal.Record {
	data, _ := binary.Append(nil, binary.LittleEndian, fields)
	return &wal.Record{Rmgr: rmgr, Info: info, Data: append(data, text...)}
}

var table = wal.Relation{Tablespace: 1663, Database: 5, File: 16384}

var cases = []struct {
	name string
	rec  *wal.Record
	want Change // nil if it must be refused
}{
	{"create", record(wal.Storage, 0x11, "", 1663, 5, 16384, 3), CreateFork{table, wal.InitFork}},
	{"truncate", record(wal.Storage, 0x21, "", 9, 1663, 5, 16384, 3), Truncate{table, 9, true, true, false}},
	{"copy", record(wal.Database, 0x00, "", 20, 1663, 1, 17000), CopyDatabase{1663, 20, 17000, 1}},
	{"create database", record(wal.Database, 0x10, "", 20, 1663), CreateDatabase{1663, 20}},
	{"drop database", record(wal.Database, 0x20, "", 20, 2, 1663, 17000), DropDatabase{20, []wal.OID{1663, 17000}}},
	{"create tablespace", record(wal.Tablespace, 0x00, "/srv/ts\x00", 17000), CreateTablespace{17000, "/srv/ts"}},
	{"in-place tablespace", record(wal.Tablespace, 0x00, "\x00", 17000), CreateTablespace{17000, ""}},
	{"drop tablespace", record(wal.Tablespace, 0x10, "", 17000), DropTablespace{17000}},

	{"fork 256", record(wal.Storage, 0x10, "", 1663, 5, 16384, 256), nil},
	{"copy onto itself", record(wal.Database, 0x00, "", 20, 1663, 20, 1663), nil},
	{"drop the shared catalogs", record(wal.Database, 0x20, "", 0, 1, 1664), nil},
	{"count beyond the record", record(wal.Database, 0x20, "", 20, 1<<31, 1663), nil},
	{"relative path", record(wal.Tablespace, 0x00, "../ts\x00", 17000), nil},
	{"unterminated path", record(wal.Tablespace, 0x00, "/srv/ts", 17000), nil},
	{"drop base", record(wal.Tablespace, 0x10, "", 1663), nil},
	{"unknown type", record(wal.Storage, 0x30, "", 1663, 5, 16384, 0), nil},
}

func TestDecode(t *testing.T) {
	for _, c := range cases {
		got, err := Decode(c.rec)
		if !reflect.DeepEqual(got, c.want) || (err != nil) != (c.want == nil) {
			t.Errorf("%s: got %+v, %v; want %+v", c.name, got, err, c.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range cases {
		f.Add(uint8(c.rec.Rmgr), c.rec.Info, c.rec.Data)
	}
	f.Fuzz(func(t *testing.T, rmgr, info uint8, data []byte) {
		got, err := Decode(&wal.Record{Rmgr: wal.Rmgr(rmgr), Info: info, Data: data})
		if (got == nil) == (err == nil) {
			t.Errorf("got %+v and %v", got, err)
		}
	})
}
