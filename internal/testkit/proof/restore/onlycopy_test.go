package restore

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func moving(dir string) string { return "restore_command=mv " + dir + "/%f %p" }

// A command that moves its files delivers each once. Whatever pgahead did with
// them, another run or the server must still get to the end.
func TestCommandThatConsumesItsFiles(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		type run struct {
			status int
			flags  []string
		}
		ok := func(flags ...string) run { return run{0, flags} }
		for name, tc := range map[string]struct {
			runs []run
			last string
		}{
			"default ending":                {[]run{ok()}, "j"},
			"promoted":                      {[]run{ok(promote)}, "j"},
			"a target":                      {[]run{ok("--target-name=f")}, "f"},
			"a target before a checkpoint":  {[]run{ok("--target-name=a")}, "a"},
			"a dry run":                     {[]run{ok("--dry-run")}, "j"},
			"dry runs and a real one":       {[]run{ok("--dry-run", "--target-name=c"), ok("--dry-run", promote), ok(promote)}, "j"},
			"default ending, then promoted": {[]run{ok(), ok(promote)}, "j"},
			"a target, then a later one":    {[]run{ok("--target-name=c"), ok("--target-name=i", promote)}, "i"},
			"a target that is not there":    {[]run{{3, []string{"--target-name=nowhere"}}, ok("--target-none")}, "j"},
		} {
			parallel(t, name, func(t *testing.T) {
				ours := withoutWAL(t, restored(t, s.base, moving(s.archiveUpTo(t, "j"))))
				for _, r := range tc.runs {
					pgahead(t, ours, r.status, r.flags...)
				}
				serves(t, ours, upTo(tc.last))
			})
		}
		parallel(t, "a time just after the backup", func(t *testing.T) {
			staged := copyDir(t, s.archive)
			before := slices.DeleteFunc(segments(t, staged, 1), func(path string) bool { return filepath.Base(path) >= s.firstSegment(t) })
			recoverIt(t, restored(t, s.base, moving(staged)), promote, "--target-time", s.at["a"].time)
			if older := before[len(before)-1]; !exists(older) {
				t.Errorf("%s was taken, though it is older than the backup", older)
			}
		})
		parallel(t, "archive_mode=always", func(t *testing.T) {
			ours := restored(t, s.base, moving(s.archiveUpTo(t, "c")), "archive_mode=always")
			pgahead(t, ours, 3, "--target-name=nowhere")
			recoverIt(t, ours, "--target-none", promote)
			for _, mark := range []string{"a", "b", "c"} {
				if !exists(ours.Path("pg_wal", "archive_status", s.at[mark].segment+".ready")) {
					t.Errorf("%s would never be archived", s.at[mark].segment)
				}
			}
		})
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			parallel(t, signal.String(), func(t *testing.T) {
				staged := s.archiveUpTo(t, "j")
				ours := restored(t, s.base, moving(staged))
				s.interrupt(t, ours, "mv "+staged+"/%f %p", signal)
				if signal == syscall.SIGKILL {
					recoverIt(t, ours)
				}
				serves(t, ours, upTo("j"))
			})
		}
	})
}

// interrupt sends a signal to a run whose fetch of f hangs. After that run, the
// configured command works as given.
func (s *story) interrupt(t *testing.T, c *cluster, command string, signal syscall.Signal) pgtest.Output {
	flags := pgtest.Dir(t)
	c.Configure(fmt.Sprintf("restore_command=if [ %%f = %s ] && [ ! -e %s/over ]; then touch %[2]s/hangs; while [ -e %[2]s/hangs ]; do sleep 0.1; done; exit 1; fi; %s",
		s.at["f"].segment, flags, command))
	var stdout, stderr bytes.Buffer
	cmd := pgtest.Command(t, "recover", "-D", c.Dir, promote, "--json", "--fetches=1")
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	must(t, cmd.Start())
	eventually(t, "the fetch to hang", func() bool { return exists(flags + "/hangs") })
	must(t, cmd.Process.Signal(signal))
	cmd.Wait() // its status is returned
	must(t, os.Rename(flags+"/hangs", flags+"/over"))
	return pgtest.Output{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}

// The server replays from the last checkpoint again, and without page images it
// needs the files that this stretch of WAL goes on to remove or cut short.
func TestFilesThatTheServerStillNeeds(t *testing.T) {
	since(t, 15, func(t *testing.T, pg pgtest.Install) {
		primary, archive := small(t, pg, "full_page_writes=off")
		base := backUp(primary)
		tables := []string{"dropped", "truncated", "shrunk"}
		for _, table := range tables {
			primary.Exec("create table "+table+" as select generate_series(1, 2000) n",
				"create index on "+table+" using brin (n) with (pages_per_range = 1)", "create index on "+table+" using hash (n)")
		}
		primary.Exec("checkpoint")
		for _, table := range tables {
			primary.Exec("insert into "+table+" select generate_series(2001, 4000)", "select brin_summarize_new_values('"+table+"_n_idx')")
		}
		primary.Exec("drop index dropped_n_idx", "drop table dropped", "truncate truncated", "delete from shrunk where n > 100", "vacuum shrunk")
		mark(primary, "last")
		finish(primary)
		for _, memory := range []string{"1MB", "256MB"} {
			parallel(t, memory, func(t *testing.T) {
				ours := restored(t, base, from(archive))
				if got := recoverIt(t, ours, "--memory", memory); got.Ending != "restartpoint" {
					t.Errorf("%+v", got)
				}
				serves(t, ours, "last")
				answers(t, ours, "select (select count(*) from shrunk) || ' ' || (select count(*) from truncated)", "100 0")
			})
		}
	})
}
