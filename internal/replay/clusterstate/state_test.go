package clusterstate

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// rig is the skeleton of a PostgreSQL 18 data directory.
type rig struct {
	fs     Files
	dir    *datadir.Dir
	refuse error // what beforeWrite returns
}

var start = control.Checkpoint{NextXID: 1<<32 | 700, NextMulti: 1}

func newRig(t testing.TB, e *aio.Engine) *rig {
	r := &rig{fs: slru.Disk{FS: durable.New(e, 0o600, 0o700)}}
	r.dir = &datadir.Dir{Path: filepath.Join(t.TempDir(), "data"), Control: &control.File{Version: 18}}
	for name := range strings.FieldsSeq("pg_xact pg_commit_ts pg_multixact/offsets pg_multixact/members pg_twophase pg_logical/mappings") {
		must(t, os.MkdirAll(r.dir.Join(name), 0o700))
	}
	return r
}

func newEngine(t testing.TB) *aio.Engine {
	e, err := aio.New(aio.Config{Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		if c.Kind == aio.Fsync {
			return 0, nil // for speed
		}
		return next(c)
	}})
	must(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

func (r *rig) open(t testing.TB, c control.Checkpoint) *State {
	l, err := Open(t.Context(), r.fs, r.dir, c, func(context.Context) error { return r.refuse })
	must(t, err)
	return l
}

// files lists the files under a part of the directory.
func (r *rig) files(t testing.TB, under string) string {
	var names []string
	must(t, filepath.WalkDir(r.dir.Join(under), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, entry.Name())
		}
		return err
	}))
	return strings.Join(names, " ")
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func record(rmgr wal.Rmgr, info uint8, xid wal.XID, words ...uint32) *wal.Record {
	data, _ := binary.Append(nil, le, words)
	return &wal.Record{LSN: 0x1000, End: 0x1100, Version: 18, Rmgr: rmgr, Info: info, XID: xid, Data: data}
}

func prepare(xid wal.XID, size int) *wal.Record {
	rec := record(wal.Transaction, uint8(xact.Prepare), xid, 0x57F94534, uint32(size+4), uint32(xid))
	rec.Data = append(rec.Data, make([]byte, size-len(rec.Data))...)
	return rec
}

func commitPrepared(xid wal.XID) *wal.Record {
	return record(wal.Transaction, uint8(xact.CommitPrepared)|0x80, 0, 0, 0, 1<<4, uint32(xid))
}

// samples are a valid record of each kind that changes a file.
func samples() []*wal.Record {
	return []*wal.Record{
		record(wal.Transaction, uint8(xact.Commit), 700, 1, 0),
		prepare(700, 80),
		record(wal.CLOG, zeroPage, 0, 1, 0),
		record(wal.CommitTs, zeroPage, 0, 1, 0),
		record(wal.MultiXact, zeroOffsets, 0, 1, 0),
		record(wal.MultiXact, createMulti, 0, 2047, 1635, 2, 700, 1, 701, 5),
		record(wal.ReplicationOrigin, setOrigin, 0, 0x100, 0, 1),
		record(wal.XLOG, 0x60, 0, 100, 8, 10, 0, 64, 1, 0x100),
		record(wal.Heap2, 0, 700, append([]uint32{699, 5, 1259, 0, 0, 0, 1, 0, 0x800, 0}, make([]uint32, 9)...)...),
	}
}

func TestNothingIsWrittenWithoutLeave(t *testing.T) {
	e := newEngine(t)
	for _, rec := range samples() {
		for _, refuse := range []error{errors.New("not now"), nil} {
			r := newRig(t, e)
			r.refuse = refuse
			l := r.open(t, start)
			err := l.Apply(t.Context(), rec, nil)
			if err == nil {
				err = l.Flush(t.Context(), rec.End)
			}
			if files := r.files(t, "."); !errors.Is(err, refuse) || (files == "") != (refuse != nil) {
				t.Errorf("%s %#x with beforeWrite giving %v: got %v and the files %q", rec.Rmgr, rec.Info, refuse, err, files)
			}
		}
	}
}

func TestPreparedFilesFollowTheCheckpoint(t *testing.T) {
	ctx, r := t.Context(), newRig(t, newEngine(t))
	want := func(when, files string) {
		t.Helper()
		if got := r.files(t, "pg_twophase"); got != files {
			t.Fatalf("%s: pg_twophase has %q, want %q", when, got, files)
		}
	}
	large, late := prepare(0x2C0, maxHeldBytes+8), prepare(0x2C2, 80)
	late.End++
	replay := func() *State {
		l := r.open(t, start)
		for _, rec := range []*wal.Record{prepare(0x2B0, 80), large, prepare(0x2C1, maxHeldBytes), commitPrepared(0x2C1), late} {
			must(t, l.Apply(ctx, rec, nil))
		}
		if l.prepared.held > maxHeldBytes {
			t.Errorf("%d bytes are in memory", l.prepared.held)
		}
		must(t, l.Flush(ctx, large.End))
		want("flushed", "00000000000002C0 00000001000002B0")
		return l
	}
	replay() // killed before pg_control moved
	next := replay().Shutdown(large.End)

	l := r.open(t, next) // killed just after
	must(t, l.FinishCheckpoint(ctx, next))
	want("finished", "00000001000002B0 00000001000002C0")
	if got, err := os.ReadFile(r.dir.Join("pg_twophase/00000001000002C0")); err != nil || !bytes.Equal(got, checksum.Seal(large.Data)) {
		t.Errorf("the file differs from the record (%v)", err)
	}
	must(t, l.Apply(ctx, commitPrepared(0x2C0), nil))
	must(t, l.Flush(ctx, late.End))
	want("committed", "00000001000002B0")
}

func TestDamagedStateFileIsNamed(t *testing.T) {
	e := newEngine(t)
	for _, name := range []string{"pg_twophase/00000001000002B0", "pg_logical/replorigin_checkpoint"} {
		for _, content := range [][]byte{nil, checksum.Seal([]byte("four")), append(prepare(0x2B0, 80).Data, 1, 2, 3, 4)} {
			r := newRig(t, e)
			must(t, os.WriteFile(r.dir.Join(name), content, 0o600))
			if _, err := Open(t.Context(), r.fs, r.dir, start, func(context.Context) error { return nil }); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("%s with %d bytes: got %v", name, len(content), err)
			}
		}
	}
}

func FuzzApply(f *testing.F) {
	for _, rec := range append(samples(), commitPrepared(700), record(wal.CLOG, truncate, 0, 0, 0, 3, 1),
		record(wal.CommitTs, truncate, 0, 0, 0, 3), record(wal.MultiXact, truncateMultis, 0, 1, 1, 70000, 1, 60000),
		&wal.Record{Rmgr: wal.XLOG, Data: start.Encode(18)}) {
		f.Add(uint8(rec.Rmgr), rec.Info, uint8(3), rec.Data)
		f.Add(uint8(rec.Rmgr), rec.Info, uint8(0), rec.Data[:len(rec.Data)/2])
	}
	e := newEngine(f)
	f.Fuzz(func(t *testing.T, rmgr, info, version uint8, data []byte) {
		r := newRig(t, e)
		rec := record(wal.Rmgr(rmgr), info, 700)
		rec.Version, rec.Data = wal.OldestVersion+wal.Version(version%4), data
		r.dir.Control.Version = rec.Version
		l := r.open(t, start)
		if l.Apply(t.Context(), rec, nil) == nil {
			must(t, l.Flush(t.Context(), rec.End))
			r.open(t, l.Shutdown(rec.End))
		}
		if beside, _ := os.ReadDir(r.dir.Join("..")); len(beside) != 1 {
			t.Errorf("wrote outside the data directory: %v", beside)
		}
	})
}

func BenchmarkApply(b *testing.B) {
	for name, rec := range map[string]*wal.Record{
		"heap":   record(wal.Heap, 0, 700),
		"commit": record(wal.Transaction, uint8(xact.Commit), 700, 1, 0),
	} {
		b.Run(name, func(b *testing.B) {
			ctx, l := b.Context(), newRig(b, newEngine(b)).open(b, start)
			b.ReportAllocs()
			for i := wal.XID(0); b.Loop(); i++ {
				rec.XID = 700 + i%(1<<20)
				if err := l.Apply(ctx, rec, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
