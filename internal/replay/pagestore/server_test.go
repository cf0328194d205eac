package pagestore

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/clusterstate"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
	"github.com/pgahead/pgahead/wal"
)

// load reads what replay works on from a data directory.
func load(t *testing.T, path string) *memory {
	dir, err := datadir.Open(path)
	must(t, err)
	m := newMemory(dir.Control)
	var walk func(name string)
	walk = func(name string) {
		entries, err := os.ReadDir(dir.Join(name))
		if err != nil && !datadir.IsTransient(filepath.Base(name)) {
			m.files[name], err = os.ReadFile(dir.Join(name))
			must(t, err)
		}
		for _, entry := range entries {
			walk(filepath.Join(name, entry.Name()))
		}
	}
	for name := range strings.FieldsSeq("base global pg_tblspc pg_xact pg_multixact pg_commit_ts pg_twophase pg_logical/replorigin_checkpoint") {
		walk(name)
	}
	delete(m.files, control.Path)
	return m
}

// recoverInMemory gives the cursor, the store and the cluster state no directory but that of the WAL.
func recoverInMemory(t *testing.T, m *memory, walDir string, bytes int64) {
	ctx, c := t.Context(), m.layout.Control
	engine, err := aio.New(aio.Config{})
	must(t, err)
	defer engine.Close()
	start, err := walcursor.FindStart(ctx, engine, walsource.NewSet(engine, walDir, c.SegmentSize), &walcursor.Request{Control: *c, Warn: func(s string) { t.Log(s) }})
	must(t, err)
	cursor, err := start.NewCursor(Retain(MinMemory, 1), nil)
	must(t, err)
	defer cursor.Close()
	cfg := m.config(bytes, 3)
	state, err := clusterstate.Open(ctx, stateFiles{m}, m.layout, start.Checkpoint.Checkpoint, cfg.BeforeWrite)
	must(t, err)
	pages, err := New(cfg)
	must(t, err)
	defer pages.Close()
	for {
		rec, err := cursor.Next(ctx)
		if must(t, err); rec == nil {
			break
		}
		must(t, pages.Add(ctx, rec))
		must(t, state.Apply(ctx, rec, &cursor.Outcome))
		effects, err := effect.AppendFiles(nil, rec, &cursor.Outcome)
		must(t, err)
		for _, e := range effects {
			if rec.Rmgr != wal.Tablespace { // memory has no directories or links
				must(t, pages.Change(ctx, e))
			}
		}
	}
	must(t, pages.Flush(ctx))
	must(t, pages.Missing())
	must(t, state.Flush(ctx, cursor.End))
	must(t, state.FinishCheckpoint(ctx, state.Shutdown(cursor.End)))
}

// TestSameBytesInMemory replays all of a workload's WAL on the files from before it.
func TestSameBytesInMemory(t *testing.T) {
	w := workload.New(t, pgtest.Newest(t), pgtest.Seed(t), "data_checksums=on", "wal_level=replica", "wal_keep_size=2GB")
	w.Start()
	theirs := w.Copy() // the server is idle
	w.Play()
	w.Interrupt()
	w.Crash()
	base := load(t, theirs.Dir)
	must(t, os.RemoveAll(theirs.Path("pg_wal")))
	must(t, pgserver.CopyTree(t.Context(), w.Path("pg_wal"), theirs.Path("pg_wal")))
	theirs.Open()
	want := load(t, theirs.Dir)
	// The server resets unlogged relations when it opens, and removes rewrite mappings.
	counts := func(path string) bool {
		_, unlogged := want.files[strings.TrimSuffix(path, "_vm")+"_init"]
		return exact(path) && !unlogged && !strings.HasPrefix(path, "pg_logical/mappings/")
	}
	if n := len(differences(base, want, counts)); n < 100 {
		t.Fatalf("the workload has changed only %d files", n)
	}
	for _, megabytes := range []int64{2, 256} {
		got := base.clone()
		recoverInMemory(t, got, w.Path("pg_wal"), megabytes<<20)
		if list := differences(got, want, counts); len(list) > 0 {
			t.Errorf("in %d MB:\n%s", megabytes, strings.Join(list, "\n"))
		}
	}
}
