package diff_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

// unopen gives a stopped cluster the state in which recovery hands it over.
func unopen(t *testing.T, c *pgtest.Cluster) control.Checkpoint {
	t.Helper()
	f, err := control.Read(c.Dir)
	must(t, err)
	f.State = control.InCrashRecovery
	c.Patch(control.Path, 0, f.Encode())
	return f.Copy
}

// Whatever a real server changes on opening a directory is allowed for, and the
// bytes just before are not.
func TestOpeningIsAllowedFor(t *testing.T) {
	pgtest.Each(t, pgtest.All(t), func(t *testing.T, pg pgtest.Install) {
		before, f := crashed(t, pg)
		before.Start()
		before.Exec("insert into u select generate_series(2, 500)", "vacuum u", "commit prepared 'p'",
			"begin; select from t where n = 2 for share; savepoint s; select from t where n = 2 for update; commit",
			"begin; select from t where n = 3 for share; savepoint s; select from t where n = 3 for update; commit")
		before.Stop()
		next := unopen(t, before)
		tails := map[string]int64{
			"pg_xact/0000":              int64(next.NextXID+3) / 4,
			"pg_multixact/offsets/0000": int64(next.NextMulti) * int64(before.Multis().OffsetSize()),
			before.MembersFile(0):       int64(next.NextMultiOffset/4*20 + 4 + next.NextMultiOffset%4*4),
		}
		for file, tail := range tails {
			before.Patch(file, tail, bytes.Repeat([]byte{0x55}, page.Size-int(tail)))
		}
		before.WriteFile("pg_logical/mappings/map-5-4eb-0_10-2e5-2e6", "older than the slot")
		after := before.Copy()
		after.Open()

		difftest.Same(t, before.Dir, after.Dir)
		x, errX := diff.Digest(t.Context(), before.Dir, diff.Options{})
		y, errY := diff.Digest(t.Context(), after.Dir, diff.Options{})
		if found := x.Compare(y); errX != nil || errY != nil || len(found) > 0 {
			t.Errorf("digests: %v, %v, %v", found, errX, errY)
		}

		tails[firstIn(t, after, "pg_logical/mappings")] = 1
		for file, tail := range tails {
			before.Flip(file, tail-1)
			expectOne(t, before, after, file, diff.Content)
			before.Flip(file, tail-1)
		}
		// Nothing is allowed for on the side that has been opened.
		after.Flip("pg_xact/0000", page.Size-1)
		expectOne(t, before, after, "pg_xact/0000", diff.Content)
		after.Flip("pg_xact/0000", page.Size-1)
		after.Resize(f.unlogged, page.Size)
		expectOne(t, before, after, f.unlogged, diff.Length)
	})
}

func TestPagesForIdsNotYetUsed(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		before := pgtest.Start(t, pg, "track_commit_timestamp=on")
		before.Stop()
		before.Run("pg_resetwal", "--next-transaction-id=819", fmt.Sprintf("--multixact-ids=%d,1", before.Multis().OffsetsPerPage()), "--multixact-offset=5", before.Dir)
		before.Start("track_commit_timestamp=on")
		before.Stop()
		before.Resize("pg_commit_ts/0000", page.Size)
		before.Resize("pg_multixact/offsets/0000", page.Size)
		stopped := before.Copy()
		unopen(t, before)
		after := before.Copy()
		after.Open()
		if n := len(after.ReadFile("pg_commit_ts/0000")); n != 2*page.Size {
			t.Fatalf("the server left %d bytes of commit timestamps", n)
		}
		difftest.Same(t, before.Dir, after.Dir)
		stopped.Patch("pg_multixact/offsets/0000", 0, after.ReadFile("pg_multixact/offsets/0000"))
		difftest.Same(t, stopped.Dir, after.Dir)
		after.Flip("pg_commit_ts/0000", page.Size)
		expectOne(t, before, after, "pg_commit_ts/0000", diff.Length)
	})
}

// pg_control of a crashed cluster may point to a shutdown checkpoint and yet not
// know the next transaction id.
func TestNothingIsTrimmedWithWALToReplay(t *testing.T) {
	a := pgtest.Start(t, pgtest.Newest(t))
	var xid int64
	fmt.Sscan(a.Value("select pg_current_xact_id()"), &xid)
	a.Exec("create table t ()")
	a.Crash()
	b := a.Copy()
	b.Flip("pg_xact/0000", xid/4+1)
	expectOne(t, a, b, "pg_xact/0000", diff.Content)
}
