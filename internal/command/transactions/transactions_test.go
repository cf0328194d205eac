package transactions_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, status int, args ...string) pgtest.Output {
	t.Helper()
	out := pgtest.Pgahead(t, append([]string{"wal", "transactions"}, args...)...)
	if out.Status != status {
		t.Fatalf("%q: status %d, want %d\n%.2000s%s", args, out.Status, status, out.Stdout, out.Stderr)
	}
	return out
}

func says(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

func list(t *testing.T, args ...string) (all []transaction) {
	t.Helper()
	for line := range strings.Lines(run(t, 0, append(args, "--json")...).Stdout) {
		var x transaction
		must(t, json.Unmarshal([]byte(line), &x))
		all = append(all, x)
	}
	return all
}

func keep(all []transaction, wanted func(transaction) bool) []transaction {
	return slices.DeleteFunc(slices.Clone(all), func(x transaction) bool { return !wanted(x) })
}

// same compares two lists. Transactions that want lacks must have changed no rows.
func same(t *testing.T, what any, got, want []transaction) {
	t.Helper()
	got = keep(got, func(x transaction) bool {
		return len(x.Changes) > 0 || slices.ContainsFunc(want, func(w transaction) bool { return w.XID == x.XID })
	})
	if len(want) == 0 {
		t.Fatalf("%v: there is no transaction to compare", what)
	}
	for i := range max(len(got), len(want)) {
		if g, w := fmt.Sprint(got[min(i, len(got)):min(i+1, len(got))]), fmt.Sprint(want[min(i, len(want)):min(i+1, len(want))]); g != w {
			t.Errorf("%v: transaction %d of %d is\n%s, want\n%s", what, i, len(want), g, w)
			return
		}
	}
}

// site is a running primary with an archive and a folder of backups.
type site struct {
	*pgtest.Cluster
	archive, backups string
}

func newSite(t *testing.T, pg pgtest.Install, o pgtest.Options) *site {
	o.Settings = append(o.Settings, "wal_keep_size=1GB", "allow_in_place_tablespaces=on", "track_commit_timestamp=on", "timezone=UTC")
	c := pgtest.New(t, pg, o)
	s := &site{c, c.Archive(), pgtest.Dir(t)}
	c.Start()
	c.Exec("checkpoint") // which shows that no transaction is older than the WAL
	return s
}

func (s *site) backUp(label string) {
	s.Run("pg_basebackup", "--pgdata", filepath.Join(s.backups, label), "--checkpoint=fast", "--no-sync", "--wal-method=none", "--no-manifest")
}

func (s *site) repository(more ...string) []string {
	return append([]string{"--repo", s.backups, "--archive", s.archive}, more...)
}

func (s *site) position() string { return s.Value("select pg_current_wal_insert_lsn()") }
func (s *site) now() string      { return s.Value("select clock_timestamp()") }

func TestSameAsTheServerCounted(t *testing.T) {
	pgtest.Each(t, pgtest.NewestAndSample(t), func(t *testing.T, pg pgtest.Install) {
		for n := range pgtest.Number(t, "PGAHEAD_SEEDS", 1) {
			seed := pgtest.Seed(t) + n
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { testHistory(t, pg, seed) })
		}
	})
}

func testHistory(t *testing.T, pg pgtest.Install, seed uint64) {
	random := rand.New(rand.NewPCG(seed, uint64(pg.Major)))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	s := newSite(t, pg, pgtest.Options{Full: true, Settings: []string{"wal_level=" + pick("replica", "logical"), "wal_compression=" + pick("off", "pglz")}})
	h := &history{t: t, c: s.Cluster, random: random}
	first := h.addSession("postgres")
	h.addSession("postgres")
	s.backUp("first")
	start, before := s.position(), len(h.committed)

	s.Exec("create tablespace elsewhere location ''", "create database shop strategy "+pick("wal_log", "file_copy"))
	h.addSession("shop")
	h.play()
	h.tidy()
	h.play()
	// This one begins before the second backup and ends after it.
	long := h.addSession("postgres")
	long.begin()
	long.act(12)
	s.backUp("second")
	time.Sleep(2 * time.Second) // a backup's time is known to a second
	since, early := s.now(), len(h.committed)
	long.commit("commit")
	h.play()
	h.endAll()
	until, late := s.now(), len(h.committed)
	h.tidy()
	h.play()
	h.endAll()
	first.begin()
	first.insert(first.schema + ".parts")
	first.commit("commit")
	// And this one never ends.
	first.begin()
	first.act(11)
	first.act(13)
	if random.IntN(2) == 0 {
		s.Exec("checkpoint")
	}
	s.SwitchWAL()

	want := h.committed[before:]
	sources := [][]string{s.repository(), {s.archive, "-D", s.Dir}, {s.Path("pg_wal")}, {s.archive, "-D", filepath.Join(s.backups, "first")}}
	for _, source := range sources {
		same(t, source, list(t, append(source, "--start", start)...), want)
		same(t, fmt.Sprint(source, since, until), list(t, append(source, "--since", since, "--until", until)...), h.committed[early:late])
	}

	source := append(sources[random.IntN(len(sources))], "--start", start)
	for _, x := range list(t, source...) {
		sql := fmt.Sprintf("select pg_xact_commit_timestamp('%d') = '%s' and '%s'::pg_lsn >= '%s'", x.XID, x.Time, x.LSN, start)
		if s.Value(sql) != "t" {
			t.Errorf("this is not so: %s", sql)
		}
	}
	// A partitioned table covers all below it.
	rows := func(x transaction) (n int) {
		for _, c := range x.Changes {
			if c.Database == "postgres" && c.parent != "" {
				if n += c.Inserted + c.Updated + c.Deleted; c.Truncated || c.Dropped {
					return 1 << 30
				}
			}
		}
		return n
	}
	least := rows(want[len(want)-1])
	same(t, "--table", list(t, append(source, "--table", "PARTS", "-d", "postgres", "--min-rows", fmt.Sprint(least))...),
		keep(want, func(x transaction) bool { return rows(x) >= least }))
}

func TestAccidents(t *testing.T) {
	s := newSite(t, pgtest.Newest(t), pgtest.Options{})
	s.Exec("create table orders as select generate_series(1, 2000) n", `create table "it's" as select 1 n`, "create unlogged table cache (n int)")
	s.backUp("first")
	start, file := s.position(), s.Value("select pg_relation_filenode('orders')")
	xid := func(sql string) string {
		conn, id := s.Connect("postgres"), uint32(0)
		_, err := conn.Exec(t.Context(), "begin; "+sql)
		must(t, err)
		must(t, conn.QueryRow(t.Context(), "select pg_current_xact_id()::xid").Scan(&id))
		_, err = conn.Exec(t.Context(), "commit")
		must(t, err)
		return fmt.Sprint(id)
	}
	update := xid("update orders set n = n where n <= 5")
	end := s.position()
	s.SwitchWAL()
	deletion := xid("alter table orders rename to sales; delete from sales where n > 500")
	middle := s.Value("select pg_walfile_name(pg_current_wal_lsn())")
	s.SwitchWAL()
	last := s.position()
	s.Exec("checkpoint")
	drop := xid(`drop table "it's"`)
	s.SwitchWAL()
	scan := "pgahead scan --repo " + s.backups + " --archive " + s.archive + " -d postgres "

	t.Run("the next command", func(t *testing.T) {
		says(t, run(t, 0, s.repository("--table", "sales", "--min-rows", "1000")...).Stdout,
			"xid "+deletion, "postgres public.sales: 1,500 deleted\n", scan+"public.orders --lost-by "+deletion+"\n")
		says(t, run(t, 0, s.repository("--end", end)...).Stdout, scan+"public.orders --lost-by "+update+" --lost updated\n")
		says(t, run(t, 0, s.repository()...).Stdout, `public."it's": dropped`, scan+`'public."it'\''s"' --lost-by `+drop+"\n")
	})
	t.Run("with no names", func(t *testing.T) {
		out := run(t, 0, s.archive, "--start", start, "--end", end)
		says(t, out.Stdout, "/"+file+": 5 updated")
		says(t, out.Stderr, "add -D")
	})
	t.Run("what an empty list does not mean", func(t *testing.T) {
		says(t, run(t, 2, s.repository("--table", "odrers")...).Stderr, "no table is known by the name odrers")
		says(t, run(t, 2, s.Dir, "-d", "shop").Stderr, `no database is known by the name "shop"`)
		says(t, run(t, 0, s.Dir, "--table", "cache").Stderr, "unlogged")
		says(t, run(t, 0, s.repository("--since", "2001-01-01")...).Stderr, "nothing is listed from before the end of the backup")
		says(t, run(t, 0, s.Dir, "--until", "2001-01-01").Stderr, "where this WAL begins")
		says(t, run(t, 2, s.repository("--start", "9/0")...).Stderr, "before the start 9/0")
		says(t, run(t, 2, s.Dir, "--since", "noonish").Stderr, "write it like")
		says(t, run(t, 2, s.Dir, "--since", "2002-01-01", "--until", "2001-01-01").Stderr, "comes before")
	})
	t.Run("another cluster's names", func(t *testing.T) {
		other := pgtest.New(t, s.Install, pgtest.Options{NoChecksums: true})
		says(t, run(t, 2, s.archive, "-D", other.Dir).Stderr, "another cluster")
	})
	t.Run("a gap", func(t *testing.T) {
		must(t, os.Remove(filepath.Join(s.archive, middle)))
		for _, source := range [][]string{s.repository(), {s.archive, "-D", s.Dir}} {
			out := run(t, 1, source...)
			says(t, out.Stdout+out.Stderr, "xid "+update, middle)
		}
		says(t, run(t, 0, s.archive, "-D", s.Dir, "--start", last).Stdout, `public."it's": dropped`)
	})
	t.Run("wal_level minimal", func(t *testing.T) {
		s.Stop()
		s.Start("wal_level=minimal", "archive_mode=off", "max_wal_senders=0")
		says(t, run(t, 0, s.Dir).Stderr, "wal_level = minimal")
	})
}

func TestDatabasesAndCrashes(t *testing.T) {
	pgtest.Each(t, pgtest.Sample(t, pgtest.Majors(t)), func(t *testing.T, pg pgtest.Install) {
		s := newSite(t, pg, pgtest.Options{Full: true})
		in := func(database string, statements ...string) {
			conn := s.Connect(database)
			for _, sql := range statements {
				_, err := conn.Exec(t.Context(), sql)
				must(t, err)
			}
			must(t, conn.Close(t.Context()))
		}
		s.Exec("create tablespace elsewhere location ''", "create database old template template0 encoding latin1 locale 'C'")
		in("old", `create schema s; create table s.U&"caf\00e9" as select 1 n`, "vacuum full pg_class, pg_namespace")
		s.backUp("first")
		s.Exec("create database twin template old", "alter database old rename to new", "alter database new set tablespace elsewhere")
		in("new", `delete from s.U&"caf\00e9"`, "create materialized view s.m as select 1 with no data")
		in("twin", "begin", `insert into s.U&"caf\00e9" values (2)`, "prepare transaction 'p'")
		_, err := s.Connect("new").Exec(t.Context(), "begin; drop schema s cascade")
		must(t, err)
		s.SwitchWAL()
		s.Crash()
		s.Start()
		in("twin", "commit prepared 'p'", "drop schema s cascade")
		s.Exec("drop database new with (force)")
		s.SwitchWAL()

		const cafe = `s."café"`
		want := fmt.Sprint([]transaction{
			{Changes: []change{{Database: "new", Table: cafe, Deleted: 1}}},
			{Changes: []change{{Database: "twin", Table: cafe, Inserted: 1}}},
			{Changes: []change{{Database: "twin", Table: cafe, Dropped: true}}},
			{Changes: []change{{Database: "new", Table: cafe, Dropped: true}, {Database: "new", Table: "s.m", Dropped: true}}},
		})
		for _, source := range [][]string{s.repository(), {s.Dir}} {
			got := keep(list(t, source...), func(x transaction) bool { return len(x.Changes) > 0 && x.Changes[0].Database != "old" })
			for i := range got {
				got[i].XID = 0
			}
			if fmt.Sprint(got) != want {
				t.Errorf("%q gives\n%s, want\n%s", source, got, want)
			}
		}
	})
}

// Across a promotion, and with the command that it ends on.
func TestTwoCommandsUndoADelete(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	stanza, err := c.NewStanza(pgtest.Tool(t, "pgbackrest"), pgtest.Dir(t), "main", "compress-type=zst", "repo1-bundle=y")
	must(t, err)
	c.Start()
	must(t, stanza.Create(t.Context()))
	c.Exec(`create table "it's" as select generate_series(1, 5) n`)
	_, err = stanza.Backup(t.Context(), "full")
	must(t, err)
	c.Exec(`insert into "it's" values (6)`)
	c.Stop()
	c.WriteFile("standby.signal", "")
	c.Start()
	c.Exec("select pg_promote(true, 600)", `delete from "it's" where n > 3`)
	c.SwitchWAL()

	out := run(t, 0, "--repo", stanza.Repo).Stdout
	says(t, out, ": 1 inserted\n", ": 3 deleted\n")
	_, advice, _ := strings.Cut(out, "run:\n  pgahead")
	scan := pgtest.Capture(t, pgserver.Command(t.Context(), "sh", "-c", `"$0"`+advice, pgtest.Binary(t)))
	if scan.Status != 0 || scan.Stdout != "4\n5\n6\n" {
		t.Errorf("pgahead%s gives %+v", advice, scan)
	}
}

// With neither the start of some transactions nor images of the catalogs' pages, a line is right or says that it may not be.
func TestIncompleteIsMarked(t *testing.T) {
	s := newSite(t, pgtest.Newest(t), pgtest.Options{NoChecksums: true, Settings: []string{"full_page_writes=off"}})
	h := &history{t: t, c: s.Cluster, random: rand.New(rand.NewPCG(1, 1))}
	s.Exec("create tablespace elsewhere location ''", "create table untouched ()")
	h.addSession("postgres")
	old := h.addSession("postgres")
	old.begin()
	old.act(0)
	s.SwitchWAL()
	lost, err := filepath.Glob(s.archive + "/*")
	must(t, err)
	for _, path := range lost {
		must(t, os.Remove(path))
	}
	before := len(h.committed)
	s.Exec("checkpoint")
	old.commit("commit")
	h.play()
	h.endAll()
	s.Exec("checkpoint")
	s.SwitchWAL()

	got := list(t, s.archive, "-D", s.Dir)
	for i, want := range h.committed[before:] {
		at := slices.IndexFunc(got, func(x transaction) bool { return x.XID == want.XID })
		if at < 0 {
			t.Fatalf("%v is not listed", want)
		}
		unnamed := slices.ContainsFunc(got[at].Changes, func(c change) bool { return c.Unnamed })
		if !got[at].Incomplete && (i == 0 || !unnamed && got[at].String() != want.String()) {
			t.Errorf("got %v, want %v", got[at], want)
		}
	}
	says(t, run(t, 0, s.archive, "-D", s.Dir).Stdout, "INCOMPLETE")
	says(t, run(t, 0, s.archive, "-D", s.Dir, "--table", "untouched").Stderr, "full_page_writes", "that are not listed", fmt.Sprint(h.committed[before].XID))
}
