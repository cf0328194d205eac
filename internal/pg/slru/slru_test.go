package slru

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// rig is a Store over empty arrays.
type rig struct {
	*Store
	engine  *aio.Engine
	dir     string
	batches int
}

const offsetsPerPage = 2048 // before PostgreSQL 19

func newRig(t *testing.T, nextXID XID, nextMulti Multi) *rig {
	return newRigOf(t, 18, control.Checkpoint{NextXID: uint64(nextXID), NextMulti: uint32(nextMulti)})
}

func newRigOf(t *testing.T, version wal.Version, start control.Checkpoint) *rig {
	e, err := aio.New(aio.Config{})
	must(t, err)
	t.Cleanup(func() { e.Close() })
	r := &rig{engine: e, dir: t.TempDir()}
	for _, name := range []string{"pg_xact", "pg_commit_ts", "pg_multixact/offsets", "pg_multixact/members"} {
		must(t, os.MkdirAll(filepath.Join(r.dir, name), 0o700))
	}
	r.Store = NewStore(Disk{durable.New(e, 0o600, 0o700)}, r.dir, version, start, func(context.Context) error {
		r.batches++
		return nil
	})
	return r
}

func (r *rig) segments(t *testing.T, dir string) string {
	entries, err := os.ReadDir(filepath.Join(r.dir, dir))
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func (r *rig) makeSegments(t *testing.T, dir, names string) {
	for name := range strings.FieldsSeq(names) {
		must(t, os.WriteFile(filepath.Join(r.dir, dir, name), make([]byte, page.Size), 0o600))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMorePagesThanTheCacheHolds(t *testing.T) {
	ctx, r := t.Context(), newRig(t, 3, 1)
	const pages = 3 * cachedPages
	xid := func(n, pass uint32) XID { return XID(n*statusesPerPage + 5*n + 3 + pass) }
	for n := range uint32(pages) {
		if n == cachedPages && r.batches > 0 {
			t.Error("wrote before the cache was full")
		}
		must(t, r.ZeroStatuses(ctx, uint64(n)))
		must(t, r.SetStatus(ctx, xid(n, 0), Committed))
	}
	for n := range uint32(pages) {
		must(t, r.SetStatus(ctx, xid(n, 1), Aborted))
	}
	must(t, r.Flush(ctx))
	if held := len(r.xact.cache) + len(r.xact.spare); held > cachedPages {
		t.Errorf("the cache has %d pages", held)
	}

	reader := NewReader(r.engine, r.dir, 18)
	for n := range uint32(pages) {
		for pass, want := range []Status{Committed, Aborted, InProgress} {
			if got, err := reader.Status(ctx, xid(n, uint32(pass))); got != want || err != nil {
				t.Fatalf("page %d: got status %d, %v; want %d", n, got, err, want)
			}
		}
	}
	if _, err := reader.Status(ctx, xid(pages, 0)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("beyond the last segment: got %v", err)
	}
}

func TestShortSegment(t *testing.T) {
	ctx, r := t.Context(), newRig(t, 3, 1)
	r.makeSegments(t, "pg_xact", "0000")
	if err := r.SetStatus(ctx, statusesPerPage, Committed); err == nil || !strings.Contains(err.Error(), "pg_xact/0000") {
		t.Errorf("a page past the end: got %v", err)
	}
	must(t, r.ZeroStatuses(ctx, 2))
	must(t, r.SetStatus(ctx, statusesPerPage, Committed))                // now a hole
	must(t, r.SetStatus(ctx, 2*segmentPages*statusesPerPage, Committed)) // truncated away
}

func TestTruncationWrapsAround(t *testing.T) {
	ctx := t.Context()
	r := newRig(t, segmentPages*statusesPerPage+9, segmentPages*offsetsPerPage)
	r.makeSegments(t, "pg_xact", "0000 0001 0FFE 0FFF README")
	r.makeSegments(t, "pg_multixact/offsets", "0000 FFFF")
	r.makeSegments(t, "pg_multixact/members", "0000 0001 14076 14077 14078")

	must(t, r.TruncateStatuses(5*segmentPages)) // past the newest page, so ignored
	must(t, r.TruncateStatuses(segmentPages-1))
	must(t, r.TruncateMultis(segmentPages*offsetsPerPage, 0x14077*segmentPages*membersPerPage, segmentPages*membersPerPage))
	if got := r.segments(t, "pg_xact"); r.batches > 0 || got != "0000 0001 0FFE 0FFF README" {
		t.Errorf("before Flush pg_xact has %s", got)
	}
	must(t, r.Flush(ctx))
	for dir, want := range map[string]string{
		"pg_xact": "0000 0001 README", "pg_multixact/offsets": "0000", "pg_multixact/members": "0001 14076",
	} {
		if got := r.segments(t, dir); got != want {
			t.Errorf("%s has %s, want %s", dir, got, want)
		}
	}
}

// The record that starts a page of offsets comes before the last multixact of
// the page before in new WAL, and after it in old WAL.
func TestNextOffsetsPageIsZeroedOnce(t *testing.T) {
	members := []Member{{700, ForShare}, {701, Update}, {702, ForKeyShare}}
	for _, last := range []Multi{offsetsPerPage - 1, math.MaxUint32} {
		for _, oldWAL := range []bool{false, true} {
			// A checkpoint's counter can be ahead of the records after it.
			for _, checkpointed := range []Multi{last, last.Next()} {
				ctx, r := t.Context(), newRig(t, 3, checkpointed)
				const offset = math.MaxUint32 - 1
				if !oldWAL {
					must(t, r.ZeroOffsets(ctx, uint64(last.Next()/offsetsPerPage)))
				}
				must(t, r.AddMulti(ctx, last, offset, members))
				if oldWAL {
					must(t, r.ZeroOffsets(ctx, uint64(last.Next()/offsetsPerPage)))
				}
				must(t, r.Flush(ctx))
				got, err := NewReader(r.engine, r.dir, 18).Members(ctx, nil, last, last.Next()+1, 0)
				if err != nil || !slices.Equal(got, members) {
					t.Errorf("multixact %d, old WAL %v, checkpoint at %d: got %v, %v", last, oldWAL, checkpointed, got, err)
				}
			}
		}
	}
}

func TestWideOffsetsDoNotWrap(t *testing.T) {
	members := []Member{{700, ForShare}, {701, Update}, {702, ForKeyShare}}
	for offset, want := range map[uint64]string{
		math.MaxUint32 - 1: "000000000014078",
		1 << 50:            "000000501E0B443",
	} {
		ctx, r := t.Context(), newRigOf(t, 19, control.Checkpoint{NextXID: 3, NextMulti: 5, NextMultiOffset: offset})
		r.makeSegments(t, "pg_multixact/members", "000000000000000 000000000014077")
		must(t, r.AddMulti(ctx, 5, offset, members))
		must(t, r.TruncateMultis(5, 0, offset))
		must(t, r.Flush(ctx))
		got, err := NewReader(r.engine, r.dir, 19).Members(ctx, nil, 5, 7, 0)
		if files := r.segments(t, "pg_multixact/members"); err != nil || !slices.Equal(got, members) || files != want {
			t.Errorf("offset %d: got %v, %v in %s", offset, got, err, files)
		}
	}
}
