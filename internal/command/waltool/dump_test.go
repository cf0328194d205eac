package waltool_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

var theirTally = regexp.MustCompile(`(?m)^(\S+/\S+) +([1-9]\d*) \([ .\d]+\) +\d+ \([ .\d]+\) +(\d+) \([ .\d]+\) +(\d+) `)

func TestSameAsPgWaldump(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg, "max_prepared_transactions=2", "wal_level=logical", "wal_compression=pglz", "wal_keep_size=1GB")
		start := position(c)
		c.Exec("create table t (n int primary key, s serial, a int[], p point, x text)",
			"create index on t using gin (a); create index on t using gist (p); create index on t using spgist (x)",
			"create index on t using hash (n); create index on t using brin (n)",
			"insert into t (n, a, p, x) select n, array[n % 7], point(n, n), md5(n::text) from generate_series(1, 1500) n",
			"checkpoint", "update t set x = '' where n % 3 = 0", "delete from t where n > 1000", "vacuum freeze t",
			"select pg_logical_emit_message(false, 'large', repeat('x', 3000000))",
			"begin", "delete from t", "rollback", "select pg_switch_wal()", `select pg_create_restore_point(E'a "b"\n')`,
			"begin", "delete from t where n = 1", "prepare transaction 'p'")
		xid := c.Value("select transaction from pg_prepared_xacts")
		c.Exec("commit prepared 'p'")
		relation := c.Value("select format('1663/%s/%s', oid, pg_relation_filenode('t')) from pg_database where datname = current_database()")
		c.Exec("drop table t")
		end, dir := flushed(c), c.Path("pg_wal")
		c.Stop()
		span := func(more ...string) []string { return append([]string{"--start", start, "--end", end}, more...) }

		for _, filter := range [][]string{nil, {"--rmgr", "btree", "--rmgr", "Gin"}, {"--relation", relation, "--block", "2"},
			{"--relation", relation, "--fork", "vm"}, {"--limit", "7"}} {
			same(t, fmt.Sprint(filter), dump(t, append(span(filter...), dir)...), theirs(t, c, append(span(filter...), "-p", dir)...))
		}
		// Unlike pg_waldump, --xid finds the end of a prepared transaction too.
		got := dump(t, span("--xid", xid, c.Dir)...)
		same(t, "--xid", got, append(theirs(t, c, span("--xid", xid, "-p", dir)...), got[len(got)-1]))
		text := run(t, 0, append([]string{"dump"}, span(dir, "--rmgr", "xlog,transaction")...)...).Stdout
		for _, want := range []string{`RESTORE_POINT length \d+ xid 0 name "a \\"b\\"\\n"\n`, ", drops " + relation,
			`Transaction/COMMIT_PREPARED length \d+ xid 0 prepared ` + xid + ` at \d{4}-\d\d-\d\d [:.\d]{15}\+00\n`} {
			if !regexp.MustCompile(want).MatchString(text) || !strings.Contains(got[len(got)-1], "COMMIT_PREPARED") {
				t.Errorf("no line matches %s", want)
			}
		}

		// Each segment alone, among them ones that a single record fills.
		all := dump(t, dir)
		var apart []string
		files := segments(t, dir, 1)
		for _, path := range files {
			apart = append(apart, dump(t, path)...)
		}
		inAll := map[string]bool{}
		for _, r := range all {
			inAll[r] = true
		}
		if len(apart) < len(all)-len(files) || slices.ContainsFunc(apart, func(r string) bool { return !inAll[r] }) {
			t.Errorf("%d segments hold %d records apart and %d together", len(files), len(apart), len(all))
		}

		var tallies, want []string
		for _, s := range result[waltool.Stats](t, 0, append([]string{"stats"}, span(dir)...)...).Types {
			tallies = append(tallies, fmt.Sprint(s.Rmgr, "/", s.Type, " ", s.Records, s.ImageBytes, s.Bytes))
		}
		for _, m := range theirTally.FindAllStringSubmatch(waldump(t, c, span("--stats=record", "-p", dir)...), -1) {
			want = append(want, strings.Join(m[1:], " "))
		}
		same(t, "stats", slices.Sorted(slices.Values(tallies)), slices.Sorted(slices.Values(want)))
		if v := result[waltool.Verdict](t, 0, "verify", dir); v.Records != int64(len(all)) || int(v.Version) != pg.Major {
			t.Errorf("verify found %+v, and dump %d records", v, len(all))
		}
	})
}

func TestTimesAndTypes(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "wal_keep_size=1GB")
	var times, positions []string
	for range 5 {
		fill(c)
		c.Exec("delete from filler where ctid = (select min(ctid) from filler)")
		positions, times = append(positions, flushed(c)), append(times, c.Value("select clock_timestamp()"))
	}
	c.Stop()
	dir := c.Path("pg_wal")
	between := theirs(t, c, "-p", dir, "--start", positions[1], "--end", positions[3])
	only := func(pattern string) []string {
		re := regexp.MustCompile(pattern)
		return slices.DeleteFunc(slices.Clone(between), func(r string) bool { return !re.MatchString(r) })
	}
	// Records carry no time, so those up to the next commit are printed too.
	got := dump(t, dir, "--since", times[1], "--until", times[3])
	same(t, "times", got[:min(len(got), len(between))], between)
	same(t, "commits", dump(t, dir, "--since", times[1], "--until", times[3], "--type", "commit"), only(" COMMIT "))
	same(t, "types", dump(t, dir, "--start", positions[1], "--end", positions[3], "--type", "Heap/INSERT,delete"), only(` Heap INSERT\b| DELETE `))
	if out := run(t, 2, "dump", dir, "--type", "Heap/COMMIT"); !strings.Contains(out.Stderr, "no record has the type") {
		t.Error(out.Stderr)
	}
}

func TestSkippedShare(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "wal_keep_size=1GB")
	c.Exec("create table t as select 1 n", "select * from t")
	relation := c.Value("select format('1663/%s/%s', oid, pg_relation_filenode('t')) from pg_database where datname = current_database()")
	stats := func(start string) waltool.Stats {
		return result[waltool.Stats](t, 0, "stats", c.Dir, "--start", start, "--end", flushed(c), "--relation", relation)
	}
	start := position(c)
	c.Exec("checkpoint", "insert into t values (2), (3), (4)")
	before := stats(start)
	c.Exec("checkpoint", "insert into t values (5), (6)") // an image that replaces all three
	after := stats(start)
	if before.Records != 3 || before.SkippedBytes != 0 || after.Pages != 1 || after.SkippedReferences != 3 || after.SkippedBytes != before.Bytes ||
		len(after.Relations) != 1 || after.Relations[0].Tally != after.Tally {
		t.Errorf("before the second image %+v, after it %+v", before, after)
	}
	if text := run(t, 0, "stats", c.Dir).Stdout; !strings.Contains(text, "Heap/INSERT") || !strings.Contains(text, "would skip") {
		t.Errorf("the table is\n%s", text)
	}
}

// pg_receivewal's directory, with the last commits in a partial file.
func TestCompressedAndPartial(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "wal_keep_size=1GB")
	for _, method := range []string{"none", "gzip", "lz4"} {
		dir := pgtest.Dir(t)
		c.Exec(fmt.Sprintf("select pg_create_physical_replication_slot('%s', true)", method))
		start := position(c)
		fill(c)
		end := flushed(c)
		flushed(c)
		c.Run("pg_receivewal", "-D", dir, "--slot", method, "--compress", method, "--endpos", end, "--no-loop", "--no-sync")
		if partial, _ := filepath.Glob(dir + "/*.partial"); len(partial) != 1 {
			t.Fatalf("the partial files are %v", partial)
		}
		if method == "none" {
			must(t, exec.Command(pgtest.Program(t, "zstd"), "-q", "--rm", segments(t, dir, 1)[0]).Run())
			pgtest.Give(t, dir)
		}
		same(t, method, dump(t, dir, "--start", start, "--end", end), theirs(t, c, "-p", c.Path("pg_wal"), "--start", start, "--end", end))
		run(t, 0, "verify", dir)
	}
}

func TestRefusals(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	empty := pgtest.Dir(t)
	for want, args := range map[string][]string{
		"no such file":          {empty + "/none"},
		"holds no WAL":          {empty},
		"is not named as":       {c.Path("PG_VERSION")},
		"not an LSN":            {c.Dir, "--start", "12"},
		"does not come after":   {c.Dir, "--start", "1/0", "--end", "0/1"},
		"nothing to read":       {c.Dir, "--start", "9/0"},
		"segment of timeline 7": {c.Dir, "--timeline", "7"},
	} {
		for _, command := range []string{"dump", "stats", "verify"} {
			if out := run(t, 2, append([]string{command}, args...)...); !strings.Contains(out.Stderr, want) {
				t.Errorf("%s %q: %s", command, args, out.Stderr)
			}
		}
	}
	run(t, 2, "dump", c.Dir, "--rmgr", "heaps")
	run(t, 2, "dump", c.Dir, "--relation", "16384")
	must(t, os.WriteFile(empty+"/000000010000000000000001", []byte("not WAL"), 0o644))
	if out := run(t, 1, "verify", empty); !strings.Contains(out.Stderr, "000000010000000000000001 does not begin as WAL") {
		t.Error(out.Stderr)
	}
}

// Several CPUs take pieces of the WAL, which must add up to what one finds.
func TestStatsInPieces(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{SegmentMB: 64, Settings: []string{"wal_keep_size=1GB"}})
	c.Start()
	for _, between := range []string{"select pg_switch_wal()", "select pg_logical_emit_message(false, 'large', repeat('x', 70000000))", "checkpoint"} {
		fill(c)
		c.Exec("update filler set t = t where ctid < '(50,0)'", "checkpoint", between)
	}
	c.Stop()
	check := func(status int) {
		one, four := run(t, status, "stats", c.Dir, "--json", "--jobs=1"), run(t, status, "stats", c.Dir, "--json", "--jobs=4", "--memory=1GB")
		if one.Stdout != four.Stdout || !strings.Contains(one.Stdout, `"INSERT"`) {
			t.Errorf("one CPU finds %.600s\nand four find %.600s", one.Stdout, four.Stdout)
		}
	}
	check(0)
	rewrite(t, segments(t, c.Path("pg_wal"), 1)[1], func(b []byte) []byte { b[40<<20+100] ^= 1; return b })
	check(1)
}
