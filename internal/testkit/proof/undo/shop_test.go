package undo

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

const shopSchema = `
	create table customers (id serial primary key, name text);
	create table orders (id serial primary key, customer int references customers on delete cascade, note text);
	create table events (id int generated always as identity, kind int) partition by list (kind);
	create table events_0 partition of events for values in (0);
	create table events_1 partition of events for values in (1);
	create index on events (id);
	create table vacant (id serial);
	create unlogged table cache (id serial);
	create schema "Odd schema";
	create table "Odd schema"."T" as select generate_series(1, 10) n;
	create table slow as select generate_series(1, 10) n;
	create table rewritten as select generate_series(1, 10) n;
	create table big as select md5(n::text) from generate_series(1, 50000) n;
	insert into customers (name) select 'name ' || n from generate_series(1, 10) n;
	insert into orders (customer, note) select 1 + n % 10, (select string_agg(md5(n * i || ''), '') from generate_series(1, n) i) from generate_series(1, 200) n;
	insert into events (kind) select n % 2 from generate_series(1, 100) n;
	insert into cache default values`

// shop is a pgBackRest repository, with the transactions in its WAL and rows from before them, by name.
type shop struct {
	source
	pg         pgtest.Install
	folder     string
	xid, rows  map[string]string
	bigFile    string
	ordersDump string
}

func dumpOrders(c *pgtest.Cluster) (dump string) {
	for line := range strings.Lines(c.Run("pg_dump", "--table=orders", "shop")) {
		// The key is random, and any recovery moves a sequence ahead.
		if !strings.Contains(line, "restrict ") && !strings.Contains(line, "setval") {
			dump += line
		}
	}
	return dump
}

func newShop(t *testing.T, pg pgtest.Install) *shop {
	c := pgtest.New(t, pg, pgtest.Options{Full: true})
	stanza, err := c.NewStanza(pgtest.Tool(t, "pgbackrest"), pgtest.Dir(t), "main", "compress-type=none", "repo1-bundle=y")
	must(t, err)
	s := &shop{source: source{"--repo", stanza.Repo}, pg: pg, folder: stanza.Repo, xid: map[string]string{}, rows: map[string]string{}}
	c.Start()
	must(t, stanza.Create(t.Context()))
	c.Exec("create database shop strategy file_copy", "create table elsewhere as select 1 n")
	db, slow := connect(t, c, "shop"), connect(t, c, "shop")
	s.xid["too early"] = db.commit(shopSchema)
	s.bigFile = db.value("pg_relation_filepath('big')")
	db.value("pg_create_restore_point('too early')")
	s.xid["slow"], s.rows["slow"] = slow.begin("delete from slow where n < 4"), "1\n2\n3\n"
	_, err = stanza.Backup(t.Context(), "full")
	must(t, err)
	slow.exec("commit")
	slow.close()

	accident := func(name, lost string, statements ...string) {
		s.rows[name] = db.copy(lost)
		s.xid[name] = db.commit(statements...)
	}
	db.exec("update big set md5 = upper(md5) where md5 < '02'", "insert into orders (customer) values (1)", "create table young as select 1 n")
	s.rows["orders"], s.rows["events"], s.ordersDump = db.copy("table orders"), db.copy("table events"), dumpOrders(c)
	db.value("pg_create_restore_point('calm')")
	accident("cascade", "select * from orders where customer = 3", "delete from customers where id = 3")
	accident("upsert", "select * from customers where id = 1", "insert into customers values (1, 'new'), (99, 'new') on conflict (id) do update set name = 'newer'")
	accident("move", "select * from events_0 where id = 2", "update events set kind = 1 where id = 2")
	accident("schema", `table "Odd schema"."T"`, `drop schema "Odd schema" cascade`)
	accident("rewrite", "select", "alter table rewritten alter n type bigint", "delete from rewritten where n < 4")
	accident("unlog", "select", "alter table rewritten set unlogged", "delete from rewritten")
	accident("rename", "table young", "delete from young", "alter table young rename to renamed", "create table newborn as select 1 n")
	s.xid["rolled back"] = db.begin("delete from orders")
	db.exec("rollback")
	db.begin("savepoint a", "update customers set name = 'sub' where id = 2")
	s.xid["subtransaction"] = db.value("xmin from customers where id = 2")
	db.exec("commit", "vacuum orders, customers", "drop table big")
	s.rows["customers"] = db.copy("table customers")
	db.close()

	c.Exec("create database copied template shop strategy file_copy", "create database logged template copied strategy wal_log")
	for _, name := range []string{"copied", "logged"} {
		db = connect(t, c, name)
		db.exec("insert into customers (name) values ('" + name + "')")
		s.rows[name] = db.copy("table customers")
		db.close()
	}
	s.xid["drop database"] = c.Value("select pg_current_xact_id()::xid::text::int + 1")
	c.Exec("drop database shop")
	c.SwitchWAL()
	c.Crash()
	return s
}

// altered returns a copy of the repository, after a change to the files that a pattern matches.
func (s *shop) altered(t *testing.T, pattern string, change func(paths []string) error) source {
	folder := filepath.Join(pgtest.Dir(t), "repo")
	must(t, pgserver.CopyTree(t.Context(), s.folder, folder))
	paths, err := filepath.Glob(filepath.Join(folder, pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s (%v)", pattern, err)
	}
	must(t, change(paths))
	return source{"--repo", folder}
}

func TestShop(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.Sample(t, pgtest.Majors(t)), func(t *testing.T, pg pgtest.Install) {
		s := newShop(t, pg)
		for name, test := range map[string]func(*testing.T){
			"losses": s.testLosses, "refusals": s.testRefusals, "databases": s.testDatabases, "list": s.testList,
			"missing files": s.testMissingFiles, "only": s.testOnly, "one database": s.testOneDatabase, "restore's refusals": s.testRestoreRefusals,
			"closed pipe": s.testClosedPipe,
		} {
			parallel(t, name, test)
		}
	})
}

func (s *shop) lostBy(name, table string, more ...string) []string {
	return append([]string{"-d", "shop", table, "--lost-by", s.xid[name]}, more...)
}

func (s *shop) testLosses(t *testing.T) {
	s.prints(t, s.rows["slow"], s.lostBy("slow", "slow")...)
	s.prints(t, s.rows["cascade"], s.lostBy("cascade", "orders")...)
	s.prints(t, "20\n", s.lostBy("cascade", "orders", "--count", "--index", "orders_pkey")...)
	s.prints(t, "", s.lostBy("cascade", "events")...)
	s.prints(t, s.rows["upsert"], s.lostBy("upsert", "customers", "--lost", "updated")...)
	says(t, s.prints(t, s.rows["move"], s.lostBy("move", "events_0", "--lost", "updated")...), "1 row moved")
	s.prints(t, s.rows["schema"], s.lostBy("schema", `"Odd schema"."T"`)...)
	s.prints(t, s.rows["rename"], s.lostBy("rename", "young")...)
	says(t, s.prints(t, "", s.lostBy("rename", "newborn")...), "made public.newborn itself")
	s.prints(t, s.rows["customers"], s.lostBy("drop database", "customers")...)
}

func (s *shop) testRefusals(t *testing.T) {
	s.refuses(t, "was rolled back", s.lostBy("rolled back", "orders")...)
	s.refuses(t, "top-level", s.lostBy("subtransaction", "customers")...)
	s.refuses(t, "ended before the backup", s.lostBy("too early", "orders")...)
	s.refuses(t, "prints the whole table", s.lostBy("rewrite", "rewritten")...)
	s.refuses(t, "was not logged", s.lostBy("unlog", "rewritten")...)
	s.refuses(t, "the one that it had before, public.young", s.lostBy("rename", "renamed")...)
	s.refuses(t, "is not in the WAL", "-d", "shop", "orders", "--lost-by", "99999")
	s.refuses(t, "not a transaction id", "-d", "shop", "orders", "--lost-by", "")
	s.refuses(t, "--lost needs --lost-by", "-d", "shop", "orders", "--lost", "updated")
	s.refuses(t, "--target-name", s.lostBy("cascade", "orders", "--target-name", "calm")...)
	s.refuses(t, "before every backup", "-d", "shop", "orders", "--target-time", "2001-01-01 00:00+00")
	s.refuses(t, "too early", "-d", "shop", "orders", "--target-name", "too early")
	s.refuses(t, "public.cache is unlogged", "-d", "shop", "cache", "--target-name", "calm")
	s.refuses(t, "newborn", "-d", "shop", "newborn", "--target-name", "calm")
	s.refuses(t, `no database "shop"`, "-d", "shop", "orders")
}

func (s *shop) testClosedPipe(t *testing.T) {
	for _, args := range [][]string{{"scan", "-d", "shop", "orders", "--target-name", "calm"}, {"wal", "transactions"}} {
		read, write, err := os.Pipe()
		must(t, err)
		read.Close()
		var messages strings.Builder
		temp, cmd := pgtest.Dir(t), pgtest.Command(t, slices.Concat(args, s.source)...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Environ(), "TMPDIR="+temp), write, &messages
		err = cmd.Run()
		write.Close()
		if left, _ := os.ReadDir(temp); cmd.ProcessState.ExitCode() != 141 || strings.Contains(messages.String(), "error") || len(left) > 0 {
			t.Errorf("%q: %v, and has left %v\n%s", args, err, left, &messages)
		}
	}
}

func (s *shop) testDatabases(t *testing.T) {
	for _, name := range []string{"copied", "logged"} {
		s.prints(t, s.rows[name], "-d", name, "customers")
	}
}

func (s *shop) testList(t *testing.T) {
	var list struct {
		Databases []struct {
			Name   string
			Tables []struct {
				Name  string
				Bytes int
			}
		}
	}
	sizes := func(args ...string) map[string]int {
		must(t, json.Unmarshal([]byte(s.run(t, 0, "scan", append(args, "--list", "--json")...).Stdout), &list))
		found := map[string]int{}
		for _, db := range list.Databases {
			for _, table := range db.Tables {
				found[db.Name+" "+table.Name] = table.Bytes
			}
		}
		return found
	}
	if got := sizes("-d", "shop", "--target-name", "calm"); got["shop public.young"] != 8192 || got["shop public.big"] < 3<<20 || got["shop public.renamed"] != 0 {
		t.Errorf("at the restore point: %v", got)
	}
	if got := sizes(); got["copied public.slow"] == 0 || got["logged public.slow"] == 0 || got["postgres public.elsewhere"] != 8192 || got["shop public.slow"] != 0 {
		t.Errorf("at the end: %v", got)
	}
}

func (s *shop) testMissingFiles(t *testing.T) {
	calm := func(table string) []string { return []string{"-d", "shop", table, "--target-name", "calm"} }
	withoutBig := s.altered(t, "backup/main/2*/pg_data/"+s.bigFile, func(paths []string) error { return os.Remove(paths[0]) })
	withoutBig.prints(t, s.rows["orders"], calm("orders")...)
	withoutBig.refuses(t, s.bigFile, calm("big")...)

	var missing string
	withGap := s.altered(t, "archive/main/*/0*/"+strings.Repeat("[0-9A-F]", 24)+"-*", func(paths []string) error {
		missing = paths[len(paths)-2]
		return os.Remove(missing)
	})
	withGap.refuses(t, filepath.Base(missing)[:24], "-d", "copied", "customers")
}

// lacks expects queries to fail on a file that was left out.
func lacks(t *testing.T, db session, queries ...string) {
	t.Helper()
	for _, sql := range queries {
		if _, err := db.conn.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), "could not open file") {
			t.Errorf("%s: %v", sql, err)
		}
	}
}

func (s *shop) testOnly(t *testing.T) {
	args := []string{"-d", "shop", "--only", "orders", "--only", "public.events", "--target-name", "calm"}
	withoutBig := s.altered(t, "backup/main/2*/pg_data/"+s.bigFile, func(paths []string) error { return os.Remove(paths[0]) })
	planned := filepath.Join(pgtest.Dir(t), "data")
	withoutBig.run(t, 0, "restore", append(args, "-D", planned, "--dry-run")...)
	c := withoutBig.restores(t, s.pg, args...)
	sameRows(t, "pg_dump", dumpOrders(c), s.ordersDump)
	db := connect(t, c, "shop")
	sameRows(t, "events", db.copy("table events"), s.rows["events"])
	db.exec("insert into events (kind) values (0)", "insert into orders (note) values ('new')")
	c.Run("pg_amcheck", "--install-missing", "--heapallindexed", "--relation=public.orders*", "--relation=public.events_*", "--relation=pg_catalog.pg_c*", "shop")
	lacks(t, db, "table big", "table vacant", "table cache", "table young", "select id from customers where id = 1", "insert into vacant default values", "table pg_largeobject")
	lacks(t, connect(t, c, "postgres"), "table elsewhere")
	if got := db.value("current_setting('archive_mode'), current_setting('autovacuum'), pg_is_in_recovery()"); got != "off\toff\tf" {
		t.Errorf("archive_mode, autovacuum and recovery: %s", got)
	}
	if auto := string(c.ReadFile("postgresql.auto.conf")); !strings.Contains(auto, "autovacuum = 'off'") {
		t.Errorf("postgresql.auto.conf:\n%s", auto)
	}
}

func (s *shop) testOneDatabase(t *testing.T) {
	c := s.restores(t, s.pg, "-d", "copied")
	db := connect(t, c, "copied")
	sameRows(t, "customers", db.copy("table customers"), s.rows["copied"])
	if dump := c.Run("pg_dump", "copied"); !strings.Contains(dump, s.rows["copied"]) || db.value("count(*) from cache") != "0" {
		t.Errorf("pg_dump lacks the customers, or the unlogged table has rows")
	}
	if conn, err := c.Cluster.Connect(t.Context(), "logged"); err == nil {
		conn.Close(t.Context())
		t.Error("a database that was left out accepts connections")
	}
}

func (s *shop) testRestoreRefusals(t *testing.T) {
	for phrase, args := range map[string][]string{
		"name the database":        {"--only", "orders"},
		"--standby":                {"-d", "shop", "--standby"},
		"must not archive":         {"-d", "shop", "--archive-mode", "preserve"},
		`no database "nowhere"`:    {"-d", "nowhere"},
		"public.cache is unlogged": {"-d", "shop", "--only", "cache"},
		"newborn":                  {"-d", "shop", "--only", "orders", "--only", "newborn"},
		"--only takes tables":      {"-d", "shop", "--only", "orders_pkey"},
	} {
		dir := filepath.Join(pgtest.Dir(t), "data")
		says(t, s.run(t, 2, "restore", slices.Concat(args, []string{"-D", dir, "--target-name", "calm"})...), phrase)
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%q has left %s", args, dir)
		}
	}
}
