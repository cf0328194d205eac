package repair

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/repair"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/verify"
)

type cluster = pgtest.Cluster

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parallel(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		f(t)
	})
}

// eachRelease runs f on the release that the seed picks, or in the soak on all.
func eachRelease(t *testing.T, f func(*testing.T, pgtest.Install)) {
	pgtest.Each(t, pgtest.Sample(t, pgtest.Majors(t)), f)
}

// takesTurns lets a costly test run for every third seed, and in the soak.
func takesTurns(t *testing.T, turn uint64) {
	if !pgtest.Soak() && pgtest.Seed(t)%3 != turn {
		t.Skip("it runs for every third PGAHEAD_SEED")
	}
}

// site is a primary with a folder of pg_basebackup's backups, and an archive. Its table
// "cold" does not change after fill, and "hot" does with each churn.
type site struct {
	*cluster
	backups, archive string
	files            map[string]string // by relation
	rows             string
}

func newSite(t *testing.T, pg pgtest.Install, o pgtest.Options) *site {
	c := pgtest.New(t, pg, o)
	s := &site{cluster: c, backups: pgtest.Dir(t), archive: c.Archive()}
	c.Start()
	s.fill()
	return s
}

func (s *site) fill() {
	s.Exec("create extension amcheck", "create table empty (n int)",
		"create table cold (n int primary key, pad text)", "insert into cold select n, repeat('c', 200) from generate_series(1, 400) n",
		"create table hot (n int primary key, v int, pad text) with (fillfactor = 70)", "insert into hot select n, 0, repeat('h', 200) from generate_series(1, 400) n",
		"create table unmapped as select n, repeat('u', 200) from generate_series(1, 20) n", "vacuum cold")
	s.files = map[string]string{}
	s.learn("cold", "cold_pkey", "hot", "hot_pkey", "empty", "unmapped", "pg_class", "pg_attribute", "pg_database", "pg_authid")
}

func (s *site) learn(relations ...string) {
	for _, name := range relations {
		s.files[name] = s.FileOf(name)
	}
}

func (s *site) churn() {
	s.Exec("update hot set v = v + 1 where n % 7 = 0", "delete from hot where n = (select min(n) from hot)",
		"insert into hot select max(n) + 1, 0, repeat('i', 200) from hot")
}

func (s *site) backUp(label string, args ...string) {
	s.Run("pg_basebackup", append([]string{"--pgdata", filepath.Join(s.backups, label), "--checkpoint=fast", "--no-sync", "--wal-method=none"}, args...)...)
}

// forget leaves the WAL so far to the archive.
func (s *site) forget() {
	s.SwitchWAL()
	s.Exec("checkpoint")
}

const listRows = "select md5(concat((select array_agg(c order by n) from cold c), (select array_agg(h order by n) from hot h), (select array_agg(u order by n) from unmapped u), (select count(*) from empty)))"

// stop notes the rows, and leaves the last segment in pg_wal alone, as a server does that does not archive.
func (s *site) stop() {
	s.rows = s.Value(listRows)
	s.Stop()
}

func (s *site) source(more ...string) []string {
	return append([]string{"--repo", s.backups, "--archive", s.archive}, more...)
}

// flip damages a page of a relation in a copy of the cluster.
func (s *site) flip(c *cluster, relation string, block int64) {
	c.Flip(s.files[relation], block*page.Size+8000)
}

// isWhole checks a stopped cluster with PostgreSQL's own tools, and by its rows.
func (s *site) isWhole(t *testing.T, c *cluster) {
	t.Helper()
	if c.ControlData()["Data page checksum version"] != "0" {
		c.Run("pg_checksums", "--check")
	}
	c.Start("archive_mode=off")
	if got := c.Value(listRows); got != s.rows {
		t.Errorf("the rows have the digest %s, want %s", got, s.rows)
	}
	c.Run("pg_amcheck", "--database=postgres", "--heapallindexed")
	c.Stop()
}

// summary is what the commands print under --json.
type summary struct {
	repair.Result
	Problems []verify.Problem
	Error    struct{ Kind, Message string }

	output string
}

// run runs a command on a cluster. It must leave no temporary file behind.
func run(t *testing.T, status int, command string, c *cluster, args ...string) (s summary) {
	t.Helper()
	temp := pgtest.Dir(t)
	cmd := pgtest.Command(t, append([]string{command, "--json", "-D", c.Dir}, args...)...)
	cmd.Env = append(cmd.Environ(), "TMPDIR="+temp)
	out := pgtest.Capture(t, cmd)
	if s.output = out.Stderr + strings.Join(strings.Fields(out.Stdout), " "); out.Status != status {
		t.Fatalf("%s %q: status %d, want %d\n%.6000s", command, args, out.Status, status, s.output)
	}
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("%s %q has left %v (%v)", command, args, left, err)
	}
	must(t, json.Unmarshal([]byte(out.Stdout), &s))
	return s
}

func (s summary) says(t *testing.T, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(s.output, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, s.output)
		}
	}
}

// repaired expects just these, each as "RELATION BLOCK SOURCE", where a backup's label is its source.
func (s summary) repaired(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, d := range s.Repaired {
		source := string(d.Source)
		if d.Backup != "" {
			source = d.Backup
		}
		got = append(got, fmt.Sprintf("%s %d %s", strings.TrimPrefix(d.Relation, "public."), d.Block, source))
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("repaired %q, want %q\n%s", got, want, s.output)
	}
}

// refuses expects repair to leave every file as it is.
func refuses(t *testing.T, c *cluster, kind string, args ...string) summary {
	t.Helper()
	before := digests(t, c.Dir)
	s := run(t, 2, "repair", c, args...)
	if s.Error.Kind != kind {
		t.Errorf("want the kind %s:\n%s", kind, s.output)
	}
	if !maps.Equal(before, digests(t, c.Dir)) {
		t.Errorf("a refusal has changed the directory:\n%s", s.output)
	}
	return s
}

func digests(t *testing.T, dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		var data []byte
		if err == nil && e.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		sums[path] = sha256.Sum256(data)
		return err
	}))
	return sums
}

func copyOf(t *testing.T, dir string) string {
	to := filepath.Join(pgtest.Dir(t), "copy")
	must(t, pgserver.CopyTree(t.Context(), dir, to))
	return to
}

func remove(t *testing.T, c *cluster, file string) { must(t, os.Remove(c.Path(file))) }

func zero(c *cluster, file string, block, blocks int64) {
	c.Patch(file, block*page.Size, make([]byte, blocks*page.Size))
}
