package scan

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
	"github.com/pgahead/pgahead/recovery"
)

// fates gives each row of a table a different history. Each step is a session's
// number and its statement; sessions 3 and 4 are still open at the end.
var fates = []struct {
	session int
	sql     string
}{
	{0, "create table fates (id int primary key, note text) with (fillfactor = 50); create unlogged table volatile (id serial primary key, big text)"},
	{0, "insert into fates select id, 'first' from generate_series(1, 400) id; insert into volatile (big) values ('x')"},
	{0, "vacuum freeze fates"},
	{0, "insert into fates select id, 'unhinted' from generate_series(401, 500) id"},
	{0, "begin; insert into fates values (501, 'aborted'); delete from fates where id = 1; update fates set note = 'aborted' where id = 2; rollback"},
	{0, "delete from fates where id = 3; update fates set note = 'updated' where id = 4; update fates set id = -5 where id = 5"},
	{0, `begin; savepoint a; update fates set note = 'released' where id = 6; release a;
		savepoint b; update fates set note = 'rolled back' where id in (6, 7); insert into fates values (502, 'rolled back'); rollback to b; commit`},
	{0, "begin; savepoint a; delete from fates where id = 8; release a; rollback"},
	{0, "select from fates where id = 9 for update; select from fates where id = 10 for share"},
	{0, "insert into fates values (11, 'conflict') on conflict (id) do update set note = excluded.note"},
	// Multixacts: of lockers only, and with an update that commits, aborts or never ends.
	{1, "begin; select from fates where id between 20 and 29 for key share"},
	{2, "begin; select from fates where id = 20 for share; commit"},
	{2, "update fates set note = 'updated under a lock' where id = 21"},
	{2, "begin; update fates set note = 'aborted under a lock' where id = 22; rollback"},
	{2, "begin; update fates set note = 'prepared under a lock' where id = 23; prepare transaction 'locked'"},
	{3, "begin; update fates set note = 'open under a lock' where id = 24"},
	{2, "update fates set note = 'the last multixact' where id = 25"},
	{1, "commit"},
	{2, "begin; insert into fates values (503, 'prepared'); delete from fates where id = 30; create table never (a int); prepare transaction 'pending'"},
	{2, "begin; insert into fates values (504, 'prepared, committed'); savepoint a; delete from fates where id = 31; prepare transaction 'done'"},
	{2, "commit prepared 'done'"},
	{4, "begin; insert into fates values (505, 'open'); savepoint a; delete from fates where id = 32; release a; create table unborn (a int)"},
	{0, "create table flushed ()"},
}

func TestVisibility(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		for _, crash := range []bool{false, true} {
			c := pgtest.New(t, pg, pgtest.Options{Settings: []string{"max_prepared_transactions=5", "synchronous_commit=on"}})
			if !crash {
				wrapSoon(t, c)
			}
			c.Start()
			sessions := map[int]*pgx.Conn{}
			for _, step := range fates {
				if sessions[step.session] == nil {
					sessions[step.session] = c.Connect("postgres")
				}
				if _, err := sessions[step.session].Exec(t.Context(), step.sql); err != nil {
					t.Fatalf("%s: %v", step.sql, err)
				}
			}
			_, err := tryOpen(t, c.Dir, 0)
			mentions(t, err, "running")
			if crash {
				c.Crash()
			} else {
				c.Stop()
			}
			server := newOracle(t, c, "postgres")
			if crash {
				needsRecovery(t, c.Dir, "pgahead recover")
				recoverDir(t, recovery.Options{DataDir: c.Dir})
			}
			compareFates(t, open(t, c.Dir, 0), server)
		}
	})
}

// wrapSoon moves a new cluster's multixact counters to just before they wrap around.
func wrapSoon(t *testing.T, c *pgtest.Cluster) {
	c.Run("pg_resetwal", "--multixact-ids=4294967294,4294967294", "--multixact-offset=4294967293", "-D", c.Dir)
	segments := []string{"offsets/FFFF", "members/14078"}
	if c.Install.Major >= 19 { // whose offsets go on past 32 bits
		segments = []string{"offsets/1FFFF", "members/000000000014078"}
	}
	for _, segment := range segments {
		if err := os.WriteFile(c.Path("pg_multixact", segment), make([]byte, 256<<10), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func compareFates(t *testing.T, c *Cluster, server oracle) {
	for sql, r := range map[string]Request{
		"table fates":                           {Table: "fates"},
		"table fates order by id":               {Table: "fates", Index: "fates_pkey"},
		"select id from fates order by id desc": {Table: "fates", Index: "fates_pkey", Columns: "id", Backward: true},
		"table volatile":                        {Table: "volatile"},
		"table volatile order by id":            {Table: "volatile", Index: "volatile_pkey"},
		"table volatile_id_seq":                 {Table: "volatile_id_seq", Columns: "last_value, log_cnt, is_called"},
	} {
		got, _ := export(t, c, r)
		same(t, sql, got, server.query(t, sql))
	}
	refusal(t, c, Request{Table: "never"}, "no table never")
	refusal(t, c, Request{Table: "unborn"}, "no table unborn")
}

func needsRecovery(t *testing.T, dir, advice string) {
	t.Helper()
	_, err := tryOpen(t, dir, 0)
	if mentions(t, err, advice); !errors.Is(err, ErrNeedsRecovery) {
		t.Errorf("got %v, want ErrNeedsRecovery", err)
	}
}

func recoverDir(t *testing.T, o recovery.Options) {
	t.Helper()
	o.Memory = 128 << 20
	if _, err := recovery.Run(t.Context(), o); err != nil {
		t.Fatal(err)
	}
}

func TestBackupIsReadOncePromoted(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	archive := c.Archive()
	c.Start()
	c.Exec("create table t as select generate_series(1, 1000) n")
	backup := c.Backup()
	c.Exec("delete from t where n > 2", "checkpoint", "insert into t values (7)", "select pg_create_restore_point('before')", "drop table t")
	c.SwitchWAL()
	needsRecovery(t, backup.Dir, "base backup")

	backup.WriteFile("recovery.signal", "")
	options := recovery.Options{DataDir: backup.Dir, RestoreCommand: pgserver.RestoreCommand(archive), Target: recovery.Target{Kind: recovery.TargetName, Value: "before"}}
	recoverDir(t, options)
	needsRecovery(t, backup.Dir, "pgahead recover --promote")
	options.Promote = true
	recoverDir(t, options)
	got, _ := export(t, open(t, backup.Dir, 0), Request{Table: "t"})
	same(t, "t", got, "1\n2\n7\n")
}

func TestStandbyIsReadOnlyAtAShutdown(t *testing.T) {
	t.Parallel()
	primary := pgtest.Start(t, pgtest.Newest(t))
	primary.Exec("create table t as select 1 n")
	standby := primary.Backup("--write-recovery-conf")
	standby.Start()
	primary.Exec("insert into t values (2)")
	standby.WaitUntil("select count(*) = 2 from t")
	standby.Stop()
	needsRecovery(t, standby.Dir, "--promote")

	standby.Start()
	standby.WaitUntil("select count(*) = 1 from pg_stat_wal_receiver where status = 'streaming'")
	primary.Stop()
	standby.WaitUntil(fmt.Sprintf("select pg_last_wal_replay_lsn() > '%s'", primary.ControlData()["Latest checkpoint location"]))
	standby.Stop()
	got, _ := export(t, open(t, standby.Dir, 0), Request{Table: "t"})
	same(t, "t", got, "1\n2\n")
}

// Every table and B-tree that the workload leaves, after pgahead's recovery,
// against a server that recovered by itself.
func TestRecoveredWorkload(t *testing.T) {
	t.Parallel()
	crashed := workload.Crashed(t, pgtest.Newest(t), 1)
	stock := crashed.Copy()
	stock.Start("timezone=UTC", "synchronize_seqscans=off", "enable_indexonlyscan=off", "max_parallel_workers_per_gather=0")
	server := oracle{stock.Connect("postgres")}
	recoverDir(t, recovery.Options{DataDir: crashed.Dir})
	c := open(t, crashed.Dir, 0)
	databases, err := c.List(t.Context(), "postgres")
	if err != nil {
		t.Fatal(err)
	}
	compared := 0
	for _, table := range databases[0].Tables {
		if table.Kind != "table" {
			continue
		}
		plan := prepare(t, c, Request{Table: table.Name, Count: true})
		var columns []string
		for _, column := range plan.table.Columns {
			if _, err := plan.catalog.Type(t.Context(), column.Type); !column.Dropped && err == nil {
				columns = append(columns, catalog.QuoteName(column.Name))
			}
		}
		if len(columns) == 0 {
			continue
		}
		list := strings.Join(columns, ",")
		got, all := export(t, c, Request{Table: table.Name, Columns: list})
		same(t, table.Name, got, server.query(t, fmt.Sprintf("select %s from only %s", list, table.Name)))
		for _, index := range table.Indexes {
			if index.Btree && index.Valid && !index.Partial {
				if _, some := export(t, c, Request{Table: table.Name, Index: index.Name, Count: true}); some.Rows != all.Rows {
					t.Errorf("%s finds %d of %d rows", index.Name, some.Rows, all.Rows)
				}
			}
		}
		compared++
	}
	if compared < 10 {
		t.Errorf("only %d tables were compared", compared)
	}
}
