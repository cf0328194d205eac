package clusterstate_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

var settings = []string{"max_prepared_transactions=20", "track_commit_timestamp=on", "wal_level=logical", "wal_keep_size=1GB"}

const schema = `
create table t (id int primary key, n int);
insert into t select g, 0 from generate_series(1, 100) g;

-- Each round commits a subtransaction and makes a multixact of two members.
create procedure churn(rounds int) language plpgsql as $$
begin
	for i in 1..rounds loop
		perform from t where id = i % 50 + 1 for share;
		begin
			update t set n = n + 1 where id = i % 50 + 1;
		exception when others then raise;
		end;
		if i % 7 = 0 then rollback; else commit; end if;
	end loop;
end $$`

// prepare leaves a prepared transaction whose last subtransaction has an id
// and no record of its own.
func prepare(c *pgtest.Cluster, name string, first ...string) {
	c.Exec(append(first, "begin", "create table "+name+" as select 1 n", "savepoint s",
		"select from t where id = 100 for key share", "prepare transaction '"+name+"'")...)
}

// fork crashes the server, keeps a copy, and starts it again. The function
// that it returns crashes it once more and gives the copy all the WAL. Unlike
// the original, the copy has none of that WAL's effects on disk already.
func fork(t *testing.T, c *pgtest.Cluster) func() *pgtest.Cluster {
	c.Crash()
	behind := c.Copy()
	c.Start()
	return func() *pgtest.Cluster {
		c.Exec("select pg_logical_emit_message(true, 'flush', '')")
		c.Crash()
		for _, name := range []string{"pg_wal", "postgresql.conf"} {
			must(t, os.RemoveAll(behind.Path(name)))
			must(t, os.Rename(c.Path(name), behind.Path(name)))
		}
		return behind
	}
}

// recoverBoth recovers c with pgahead and a copy with PostgreSQL, and compares
// files and counters. The WAL must have each of the named types of record.
func recoverBoth(t *testing.T, c *pgtest.Cluster, types string) (theirs *pgtest.Cluster) {
	t.Helper()
	// pg_waldump fails at the end of WAL, after printing what came before.
	redo := c.ControlData()["Latest checkpoint's REDO location"]
	stats, _ := c.Command(t.Context(), "pg_waldump", "--stats=record", "-p", c.Path("pg_wal"), "-s", redo).Output()
	for name := range strings.FieldsSeq(types) {
		if !strings.Contains(string(stats), "\n"+name+" ") {
			t.Errorf("the WAL has no %s record", name)
		}
	}
	theirs = c.Copy()
	if out := pgtest.Pgahead(t, "recover", "-D", c.Dir); out.Status != 0 {
		t.Fatalf("recover: status %d\n%s%s", out.Status, out.Stdout, out.Stderr)
	}
	handed := c.ControlData()
	c.Open()
	if strings.Contains(c.Log(), "redo starts") {
		t.Errorf("the server had work left:\n%s", c.Log())
	}
	theirs.Open()
	difftest.Same(t, c.Dir, theirs.Dir)
	for label, want := range theirs.ControlData() {
		counter := strings.Contains(label, "'s Next") || strings.Contains(label, "'s oldest") || strings.Contains(label, "'s newest")
		if strings.HasSuffix(label, "'s oldestXID") && strings.Contains(types, "CLOG/TRUNCATE") {
			want = firstStatus(t, theirs) // the server's own still names a file that is gone
		}
		if (counter || strings.HasSuffix(label, " setting")) && handed[label] != want {
			t.Errorf("%s: pgahead left %s and PostgreSQL %s", label, handed[label], want)
		}
	}
	return theirs
}

// firstStatus returns the first transaction id in the lowest file of pg_xact.
func firstStatus(t *testing.T, c *pgtest.Cluster) string {
	files, err := os.ReadDir(c.Path("pg_xact"))
	must(t, err)
	segment, err := strconv.ParseUint(files[0].Name(), 16, 32)
	must(t, err)
	return fmt.Sprint(max(segment<<20, 3))
}

func expect(t *testing.T, c *pgtest.Cluster, sql, want string) {
	t.Helper()
	if got := c.Value(sql); got != want {
		t.Errorf("%s\ngave %q, want %q", sql, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func useOrigin(name, lsn string) []string {
	return []string{
		"select pg_replication_origin_session_setup('" + name + "')",
		"select pg_replication_origin_xact_setup('" + lsn + "', '2020-02-02 00:00+00')",
	}
}

func TestEveryEffect(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg, settings...)
		c.Exec(schema, "select pg_replication_origin_create(n) from unnest('{dropped,commits,prepares,aborts,forced}'::text[]) n",
			"select pg_replication_origin_advance(n, '5/0') from unnest('{dropped,forced}'::text[]) n",
			"select pg_create_logical_replication_slot('s', 'pgoutput')", "call churn(900)")
		for _, name := range []string{"old_open", "old_committed", "old_aborted"} {
			prepare(c, name)
		}
		c.Exec("checkpoint")
		finish := fork(t, c)

		for _, on := range []string{"off", "on"} {
			c.Exec("call churn(500)")
			c.Stop()
			c.Configure("track_commit_timestamp="+on, "max_connections=37")
			c.Start()
		}
		c.Exec("call churn(2200)", "commit prepared 'old_committed'", "rollback prepared 'old_aborted'",
			"select pg_replication_origin_drop('dropped')", "select pg_replication_origin_advance('forced', '4/0')")
		c.Exec(append(useOrigin("commits", "1/10"), "update t set n = -1 where id = 99")...)
		prepare(c, "new_aborted")
		c.Exec(append(useOrigin("aborts", "3/30"), "rollback prepared 'new_aborted'")...)
		c.Exec("checkpoint", "vacuum full pg_class", "vacuum full pg_authid")
		prepare(c, "new_open", useOrigin("prepares", "2/20")...)
		const stamps = "select md5(string_agg(pg_xact_commit_timestamp_origin(xmin)::text, '' order by id)) from t"
		wantStamps := c.Value(stamps)

		c = finish()
		recoverBoth(t, c, `Transaction/PREPARE Transaction/COMMIT_PREPARED Transaction/ABORT_PREPARED Transaction/ABORT
			MultiXact/CREATE_ID MultiXact/ZERO_OFF_PAGE MultiXact/ZERO_MEM_PAGE CommitTs/ZEROPAGE RelMap/UPDATE Heap2/REWRITE
			ReplicationOrigin/SET ReplicationOrigin/DROP XLOG/PARAMETER_CHANGE XLOG/NEXTOID XLOG/CHECKPOINT_ONLINE`)
		if maps, _ := filepath.Glob(c.Path("pg_logical/mappings/map-*")); len(maps) == 0 {
			t.Error("no rewrite mapping was left to compare")
		}
		c.Start()
		expect(t, c, "select string_agg(gid, ' ' order by gid) from pg_prepared_xacts", "new_open old_open")
		expect(t, c, "select string_agg(external_id || ' ' || (remote_lsn - '0/0'), ', ' order by external_id) from pg_replication_origin_status",
			fmt.Sprintf("aborts %d, commits %d, forced %d, prepares %d", 3<<32|0x30, 1<<32|0x10, 4<<32, 2<<32|0x20))
		expect(t, c, stamps, wantStamps)
		c.Exec("commit prepared 'new_open'")
		expect(t, c, "select n from new_open", "1")
	})
}

// setCounters moves a stopped cluster's counters, and makes the segments that
// they then point into.
func setCounters(t *testing.T, c *pgtest.Cluster, xid, multi, offset uint32, more ...string) {
	c.Run("pg_resetwal", append(more, "-x", fmt.Sprint(xid), "-O", fmt.Sprint(offset), c.Dir)...)
	for _, file := range []string{
		fmt.Sprintf("pg_xact/%04X", xid/(32*32768)),
		fmt.Sprintf("pg_multixact/offsets/%04X", uint64(multi)/(32*c.Multis().OffsetsPerPage())),
		c.MembersFile(int(offset / (32 * 1636))),
	} {
		must(t, os.WriteFile(c.Path(file), make([]byte, 32*8192), 0o600))
	}
}

func freezeAll(c *pgtest.Cluster) { c.Run("vacuumdb", "--all", "--freeze") }

// Transaction ids, multixacts and their members all wrap around, and then the
// segments from before are truncated.
func TestWraparoundAndTruncation(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartFull(t, pg, "max_prepared_transactions=20", "wal_keep_size=1GB")
		c.Exec("alter database template0 allow_connections true", schema)
		// VACUUM accepts only steps of less than half a turn.
		for _, at := range []uint32{0x5000_0000, 0xA000_0000, 0xFFFF_FE00} {
			freezeAll(c)
			c.Stop()
			setCounters(t, c, at+100, at+100, at+100, "-u", fmt.Sprint(at+100), "-m", fmt.Sprintf("%d,%[1]d", at+100))
			c.Start()
		}
		c.Stop()
		c.Configure("track_commit_timestamp=on")
		c.Start()
		freezeAll(c)
		c.Exec("call churn(10)", "checkpoint")
		finish := fork(t, c)
		c.Exec("call churn(2600)")
		freezeAll(c)
		c.Exec("call churn(10)")
		prepare(c, "next_epoch")

		c = finish()
		recoverBoth(t, c, "CLOG/ZEROPAGE CLOG/TRUNCATE CommitTs/TRUNCATE MultiXact/TRUNCATE_ID")
		old := []string{"pg_xact/0FFF", "pg_commit_ts/28027", "pg_multixact/offsets/FFFF", "pg_multixact/members/14078"}
		if pg.Major >= 19 { // whose members go on past 32 bits, in the same segment
			old = append(old[:2], "pg_multixact/offsets/1FFFF")
		}
		for _, name := range old {
			if _, err := os.Stat(c.Path(name)); err == nil {
				t.Errorf("%s was not truncated", name)
			}
		}
		c.Start()
		expect(t, c, "select pg_current_xact_id()::text::bigint >> 32", "1")
		expect(t, c, "select gid from pg_prepared_xacts", "next_epoch")
	})
}

// The crash comes when the old server has filled a page of offsets and not
// begun the next, and an earlier page boundary lies in the same WAL.
func TestMultixactsFromOldestMinor(t *testing.T) {
	pgtest.Each(t, pgtest.OldestMinors(t), func(t *testing.T, old pgtest.Install) {
		c := pgtest.Start(t, old, "wal_keep_size=1GB")
		c.Exec(schema, "checkpoint", "call churn(4095)", "select pg_logical_emit_message(true, 'flush', '')")
		c.Crash()
		c = pgtest.At(t, pgtest.Major(t, old.Major), c.Dir)
		recoverBoth(t, c, "MultiXact/ZERO_OFF_PAGE MultiXact/CREATE_ID")
		if next := c.ControlData()["Latest checkpoint's NextMultiXactId"]; next != "4096" {
			t.Errorf("the next multixact is %s, which does not begin a page", next)
		}
		c.Start()
		expect(t, c, "select count(*) from generate_series(1, 4095) m, pg_get_multixact_members(m::text::xid)", "8190")
	})
}
