package target

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// records returns copies of the records since a stopped cluster's last checkpoint.
func records(t *testing.T, c *pgtest.Cluster) (all []*wal.Record) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	engine, err := aio.New(aio.Config{})
	check(err)
	defer engine.Close()
	dir, err := datadir.Open(c.Dir)
	check(err)
	r, err := dir.ReadWAL(engine, nil)
	check(err)
	defer r.Close()
	for rec, err := r.Next(t.Context()); err == nil; rec, err = r.Next(t.Context()) {
		all = append(all, &wal.Record{LSN: rec.LSN, XID: rec.XID, Version: rec.Version, Rmgr: rec.Rmgr, Info: rec.Info, Data: []byte(string(rec.Data))})
	}
	return all
}

func TestReasonIsTheServers(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg)
		backup := c.Backup()
		c.Exec("create table t()", "select pg_create_restore_point('it''s \"here\"')")
		at, lsn, xid := c.Value("select now()"), c.Value("select pg_current_wal_insert_lsn()"), c.Value("select pg_current_xact_id()")
		c.Exec("drop table t")
		c.Crash()
		all := records(t, c)
		for _, lines := range [][]string{
			{}, {"recovery_target=immediate"}, {`recovery_target_name=it's "here"`},
			{"recovery_target_xid=" + xid}, {"recovery_target_lsn=" + lsn, "recovery_target_inclusive=off"},
			{"recovery_target_time=" + at, "timezone=Asia/Kolkata", "datestyle=German"}, {"recovery_target_time=" + at, "timezone=-3"},
		} {
			restored := backup.Copy()
			restored.Configure(append(lines, "restore_command=cp "+c.Path("pg_wal")+"/%f %p")...)
			restored.WriteFile(datadir.RecoverySignal, "")
			s, err := conf.Load(restored.Dir, "")
			target, err2 := FromSettings(s)
			if err != nil || err2 != nil {
				t.Fatal(err, err2)
			}
			var stop *wal.Record
			for _, rec := range all {
				if stop == nil && (target.StopsBefore(rec) || target.StopsAfter(rec)) {
					stop = rec
				}
			}
			restored.Open()
			history, _ := os.ReadFile(restored.Path("pg_wal", "00000002.history"))
			if got := target.Reason(stop, stop != nil && target.StopsBefore(stop), s); !strings.HasSuffix(string(history), "\t"+got+"\n") {
				t.Errorf("%v: got %q, and the server wrote %q", lines, got, history)
			}
		}
	})
}

func TestParent(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg, "max_prepared_transactions=1")
		c.Exec("create table t()", "checkpoint")
		const work = "begin; savepoint a; insert into t default values; release a; savepoint b; insert into t default values; release b; "
		var first wal.XID
		fmt.Sscan(c.Value("select pg_current_xact_id()"), &first)
		c.Exec(work+"commit", work+"rollback", work+"prepare transaction 'odd'", "commit prepared 'odd'", "drop table t")
		c.Crash()
		all := records(t, c)
		var got []string
		for n := range wal.XID(11) {
			target := Target{Kind: XID, XID: first + n}
			for _, rec := range all {
				if parent, ok := target.Parent(rec); ok {
					got = append(got, fmt.Sprint(n, "<", parent-first, ":", xact.Type(rec)>>4))
				}
			}
		}
		if want := "[2<1:0 3<1:0 5<4:2 6<4:2 8<7:1 8<7:3 9<7:1 9<7:3]"; fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
		if n := testing.AllocsPerRun(1, func() {
			for _, rec := range all {
				Target{Kind: XID, XID: 0x7a7b7c7d}.Parent(rec)
			}
		}); n > 0 {
			t.Errorf("%v allocations on the way to the target", n)
		}
	})
}
