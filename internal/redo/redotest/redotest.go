// Package redotest tests redo routines on what real servers log.
package redotest

import (
	"errors"
	"io"
	"iter"
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Records yields the records in a stopped data directory's pg_wal, from the
// redo position of the checkpoint in from, which is one of its control files.
// With no history they are read on that checkpoint's timeline.
func Records(t testing.TB, dir string, from *control.File, history ...wal.Branch) iter.Seq[*wal.Record] {
	if history == nil {
		history = wal.History{{Timeline: from.Copy.Timeline}}
	}
	return func(yield func(*wal.Record) bool) {
		engine, err := aio.New(aio.Config{Direct: aio.DirectOff})
		check(t, err)
		defer engine.Close()
		reader, err := wal.NewReader(engine, wal.Dir(filepath.Join(dir, "pg_wal"), from.SegmentSize),
			wal.Options{Start: from.Copy.Redo, History: history, SegmentSize: from.SegmentSize})
		check(t, err)
		defer reader.Close()
		for {
			rec, err := reader.Next(t.Context())
			if errors.Is(err, io.EOF) {
				return
			}
			if check(t, err); !yield(rec) {
				return
			}
		}
	}
}

// Control reads a data directory's control file.
func Control(t testing.TB, dir string) *control.File {
	t.Helper()
	file, err := control.Read(dir)
	check(t, err)
	return file
}

// Visitor is shown a reference that a routine is about to replay, and the
// page as it is before. Nothing that it is given outlasts the call.
type Visitor func(rec *wal.Record, blk *wal.Block, before *page.Page)

// Play returns Replay's work for some scenes of a workload, or for all.
func Play(scenes ...string) func(*workload.Workload) {
	return func(w *workload.Workload) { w.Play(scenes...) }
}

// Replay does work on a server with wal_consistency_checking=all. It then
// replays the WAL in memory, and fails at the first record after which a page
// differs from the logged image.
func Replay(t testing.TB, pg pgtest.Install, seed uint64, work func(*workload.Workload), visit Visitor) {
	t.Helper()
	// With these settings a page's first appearance says all about it.
	w := workload.New(t, pg, seed, "wal_consistency_checking=all", "wal_level=replica", "full_page_writes=on",
		"data_checksums=on", "wal_compression=off", "wal_keep_size=16GB")
	start := Control(t, w.Dir)
	w.Start()
	work(w)
	w.Crash()

	type address struct {
		effect.ForkID
		page.Number
	}
	pages, env := map[address]*page.Page{}, &redo.Env{HintsLogged: true}
	for rec := range Records(t, w.Dir, start) {
		check(t, rmgr.Check(rec))
		for i := range rec.Blocks {
			blk := &rec.Blocks[i]
			at := address{effect.ForkOf(blk), blk.Number}
			if pages[at] == nil {
				if !rmgr.Reads(rec, blk) {
					continue
				}
				pages[at] = new(page.Page)
			}
			if !blk.Image.Applies() && rmgr.Reads(rec, blk) {
				visit(rec, blk, pages[at])
			}
			_, err := rmgr.Apply(env, rec, blk, pages[at])
			check(t, err)
			check(t, rmgr.Compare(rec, blk, pages[at]))
		}
	}
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}
