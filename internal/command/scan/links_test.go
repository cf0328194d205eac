package scan

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// shallowCopy copies a directory with its links as they are.
func shallowCopy(t *testing.T, c *pgtest.Cluster) string {
	dir := filepath.Join(pgtest.Dir(t), "copy")
	if out, err := exec.Command("cp", "-a", c.Dir, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestLinksToAnotherCluster(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, ends(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg)
		c.Exec("create tablespace far location '"+pgtest.Dir(t)+"'", "create table t tablespace far as select generate_series(1, 1000) n")
		file := c.FileOf("t")
		c.Stop()
		copied, nameless, whole := shallowCopy(t, c), shallowCopy(t, c), c.Copy()
		succeed(t, os.Remove(filepath.Join(nameless, "postmaster.opts")))
		linking := func(name string) string {
			other := c.Copy()
			succeed(t, os.RemoveAll(other.Path(name)), os.Symlink(c.Path(name), other.Path(name)), os.Remove(other.Path("postmaster.opts")))
			return other.Dir
		}
		base, log := linking("base"), linking("pg_wal")
		count := func(dir string) pgtest.Output {
			return pgtest.Pgahead(t, "scan", "-D", dir, "-d", "postgres", "t", "--count")
		}
		refused := func(dir string, words ...string) {
			t.Helper()
			for _, out := range []pgtest.Output{count(dir), pgtest.Pgahead(t, "verify", "-D", dir), pgtest.Pgahead(t, "diff", whole.Dir, dir)} {
				same(t, "the output", expectRun(t, out, 2, append(words, "another cluster's files")...), "")
			}
		}
		same(t, "while the original has not run", expectRun(t, count(copied), 0), "1000\n")
		early := prepare(t, open(t, copied, 0), Request{Table: "t"})

		c.Start()
		_, err := early.Run(t.Context(), io.Discard)
		mentions(t, err, "changed during the scan")
		refused(nameless, "pg_tblspc", "the server of "+c.Dir)
		refused(base, "/base leads", "the server of "+c.Dir)
		expectRun(t, pgtest.Pgahead(t, "prefetch", "-D", copied), 2, "the server of "+c.Dir)
		same(t, "a copy that needs no WAL", expectRun(t, count(log), 0), "1000\n")
		succeed(t, os.WriteFile(filepath.Join(log, "standby.signal"), nil, 0o644))
		expectRun(t, pgtest.Pgahead(t, "verify", "-D", log), 2, "/pg_wal leads")
		// A process within a copy of the running cluster does not make that a server.
		verify := pgtest.Command(t, "verify", "-D", c.Dir)
		verify.Dir = shallowCopy(t, c)
		expectRun(t, pgtest.Capture(t, verify), 0)

		c.Exec("delete from t where n > 10")
		c.Stop()
		refused(copied, c.Dir+" uses them too")
		refused(base, c.Dir+" uses them too")
		refused(nameless, "a page there was written at")
		succeed(t, os.Chtimes(c.Path(file), time.Time{}, time.Unix(1, 0)))
		expectRun(t, pgtest.Pgahead(t, "scan", "-D", nameless, "-d", "postgres", "t", "--skip-damaged"), 2, "a page there was written at")
		same(t, "the original", expectRun(t, count(c.Dir), 0), "10\n")
		same(t, "a whole copy", expectRun(t, count(whole.Dir), 0), "1000\n")
	})
}
