package restore

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// debian moves a cluster's configuration to where Debian has it, below a new root.
func debian(t *testing.T, c *cluster) (root, file string) {
	root = pgtest.Dir(t)
	etc := fmt.Sprintf("%s/%d/main", root, c.Install.Major)
	c.Configure("data_directory="+c.Dir, "hba_file="+etc+"/pg_hba.conf", "ident_file="+etc+"/pg_ident.conf")
	shell(t, c.Dir, `mkdir -p "$1"; mv postgresql.conf pg_hba.conf pg_ident.conf "$1"; echo auto >"$1/start.conf"`, etc)
	return root, etc + "/postgresql.conf"
}

func TestConfigurationElsewhere(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		under := func(t *testing.T, root string, args ...string) pgtest.Output {
			cmd := pgtest.Command(t, append([]string{"recover"}, args...)...)
			cmd.Env = append(cmd.Env, "PG_CLUSTER_CONF_ROOT="+root)
			return pgtest.Capture(t, cmd)
		}
		for _, named := range []string{"data", "configuration"} {
			parallel(t, "Debian's "+named+" directory", func(t *testing.T) {
				ours := restored(t, s.base, from(s.archive), "recovery_target_name=h")
				root, file := debian(t, ours)
				out := under(t, root, promote, "-D", map[string]string{"data": ours.Dir, "configuration": filepath.Dir(file)}[named])
				if out.Status != 0 {
					t.Fatalf("%+v", out)
				}
				says(t, out, fmt.Sprintf("pg_ctlcluster %d main start", s.pg.Major))
				omits(t, out, "pg_ctl -D")
				serves(t, ours, upTo("h"), "config_file="+file)
			})
		}
		parallel(t, "not to be found", func(t *testing.T) {
			ours := restored(t, s.base, from(s.archive), "recovery_target_name=h")
			_, file := debian(t, ours)
			// A source is not enough: replay must not pass a target that is in the file.
			for _, source := range [][]string{nil, {"--archive", s.archive}} {
				out := under(t, pgtest.Dir(t), append(source, "-D", ours.Dir, promote, "--json")...)
				if failedAs(t, out, "configuration|end_in_doubt"); out.Status != 2 {
					t.Errorf("%q: status %d, want 2:\n%s", source, out.Status, out.Stderr)
				}
			}
			recoverIt(t, ours, "--config-file", file, promote)
			serves(t, ours, upTo("h"), "config_file="+file)
		})
		parallel(t, "named in postmaster.opts", func(t *testing.T) {
			archive := pgtest.Dir(t)
			ours := standbyOf(t, s.standby, from(archive))
			_, file := debian(t, ours)
			ranWith(ours, "config_file="+file)
			s.fill(t, archive, "j")
			if out := under(t, pgtest.Dir(t), "-D", ours.Dir, promote); out.Status != 0 {
				t.Fatalf("%+v", out)
			}
			serves(t, ours, upTo("j"), "config_file="+file)
		})
	})
}

// ranWith has the server record a command line in postmaster.opts.
func ranWith(c *cluster, settings ...string) {
	c.Start(settings...)
	c.Stop()
}

func TestSettingsOnTheServersCommandLine(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		parallel(t, "a delay", func(t *testing.T) {
			const delay = "recovery_min_apply_delay=1h"
			ours := s.standby.CopyFor(t)
			ranWith(ours, delay)
			ours.Configure(from(s.archive))
			recoverIt(t, ours)
			ours.Start(delay)
			answers(t, ours, listMarks, upTo("c"))
		})
		parallel(t, "a source and a target", func(t *testing.T) {
			archive := pgtest.Dir(t)
			ours := standbyOf(t, s.standby, "restore_command=false")
			ranWith(ours, from(archive), "recovery-target-name=h")
			s.fill(t, archive, "j")
			recoverIt(t, ours, promote)
			serves(t, ours, upTo("h"))
		})
		for _, recorded := range []bool{true, false} {
			parallel(t, fmt.Sprint("archive_mode, recorded ", recorded), func(t *testing.T) {
				ours := s.standby.CopyFor(t)
				archive := ours.Archive()
				if ours.Configure("archive_mode=off"); recorded {
					ranWith(ours, "archive_mode=on")
				}
				recoverIt(t, ours, "--archive", s.archive, promote)
				serves(t, ours, upTo("j"), "archive_mode=on")
				mark(ours, "new")
				if ours.SwitchWAL(); !exists(archive + "/00000002.history") {
					t.Error("the history file was not archived")
				}
			})
		}
	})
}

func TestConfigurationThatTheServerRejects(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		value := " = '" + s.at["c"].time + "'\n"
		for name, tc := range map[string]struct{ file, line string }{
			"a longer name":    {"postgresql.conf", "recovery_target_timestamp" + value},
			"a shorter name":   {"postgresql.auto.conf", "recover_target_time" + value},
			"a no-break space": {"postgresql.conf", "\u00a0recovery_target_time" + value},
			"a BOM":            {"included.conf", "\ufeffrecovery_target_time" + value},
			"a retired name":   {"included.conf", "standby_mode = on\n"},
			"a bad action":     {"postgresql.conf", "recovery_target_action = 'stop'\n"},
		} {
			parallel(t, name, func(t *testing.T) {
				ours := restored(t, s.base, from(s.archive), "include=included.conf")
				ours.WriteFile("included.conf", "")
				before := string(ours.ReadFile(tc.file))
				ours.WriteFile(tc.file, before+tc.line)
				matches(t, refuses(t, ours, promote), fmt.Sprintf(`%s\D{1,12}%d\b`, tc.file, strings.Count(before, "\n")+1))
				fails(t, ours, "configuration")
				if err := ours.Cluster.Start(t.Context()); err == nil {
					t.Error("the server takes this configuration")
				}
			})
		}
		parallel(t, "an extension's setting is none", func(t *testing.T) {
			ours := restored(t, s.base, from(s.archive), "myapp.recovery_target_time=soon", "Recovery_Prefetch=off", "sort_mem=4MB")
			recoverIt(t, ours, promote)
			serves(t, ours, upTo("j"))
		})
	})
}
