package restore

import (
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// A server that starts at a checkpoint with more subtransactions open than the
// WAL lists cannot take queries until they have ended.
func TestManySubtransactionsOpen(t *testing.T) {
	since(t, 15, func(t *testing.T, pg pgtest.Install) {
		primary, archive := small(t, pg)
		base := backUp(primary)
		mark(primary, "before")
		primary.Exec("checkpoint")
		_, err := primary.Connect("postgres").Exec(t.Context(), "begin;"+strings.Repeat("savepoint s; insert into marks values ('open');", 100))
		must(t, err)
		primary.Exec("checkpoint", "checkpoint")
		mark(primary, "during")
		primary.Exec("select pg_create_restore_point('target')")
		finish(primary)

		for _, memory := range []string{"1MB", "256MB"} {
			parallel(t, "pause at the target, "+memory, func(t *testing.T) {
				ours := restored(t, base, from(archive), "recovery_target_action=pause")
				recoverIt(t, ours, "--target-name=target", "--memory", memory)
				standsBy(t, ours, "before during")
				eventually(t, "the pause", func() bool { return ours.Value("select pg_get_wal_replay_pause_state()") == "paused" })
			})
		}
		parallel(t, "a standby, in two runs", func(t *testing.T) {
			ours := standbyOf(t, base, from(archive))
			recoverIt(t, ours)
			recoverIt(t, ours)
			standsBy(t, ours, "before during")
		})
	})
}

func TestPrimaryRaisedItsLimits(t *testing.T) {
	since(t, 15, func(t *testing.T, pg pgtest.Install) {
		primary, archive := small(t, pg)
		base := backUp(primary)
		primary.Stop()
		raised := []string{"max_connections=47", "max_locks_per_transaction=173"}
		primary.Start(raised...)
		mark(primary, "raised")
		primary.Exec("checkpoint")
		finish(primary)

		parallel(t, "a standby", func(t *testing.T) {
			ours := standbyOf(t, base, from(archive))
			out := pgahead(t, ours, 0)
			matches(t, out, `max_connections.*(\b47\b.*\b30\b|\b30\b.*\b47\b)`)
			matches(t, out, `max_locks_per_transaction.*\b173\b`)
			omits(t, out, "Next: start the server")
			if got := string(recoverIt(t, ours).BeforeStart); !strings.Contains(got, "max_connections") {
				t.Errorf("before the start: %q", got)
			}
			if err := ours.Cluster.Start(t.Context()); err == nil {
				t.Fatal("the server starts with the lower limits")
			}
			ours.Configure(raised...)
			says(t, pgahead(t, ours, 0), "Next: start the server")
			standsBy(t, ours, "raised")
		})
		parallel(t, "a primary has no need of them", func(t *testing.T) {
			ours := restored(t, base, from(archive))
			says(t, pgahead(t, ours, 0, promote), "Next: start the server")
			ours.Start()
			answers(t, ours, listMarks, "raised")
		})
	})
}

// The default of max_locks_per_transaction depends on the version.
func TestDefaultLimitsSuffice(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.NewestAndSample(t), func(t *testing.T, pg pgtest.Install) {
		primary, archive := small(t, pg)
		base := backUp(primary)
		mark(primary, "usual")
		finish(primary)
		ours := standbyOf(t, base, from(archive))
		says(t, pgahead(t, ours, 0), "Next: start the server")
		standsBy(t, ours, "usual")
	})
}

// The WAL since the standby's restartpoint drops a table, and holds no checkpoint.
func TestStandbyWithNothingToGain(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		for name, settings := range map[string][]string{"no archive": nil, "an archive": {from(s.archiveUpTo(t, "d"))}} {
			parallel(t, name, func(t *testing.T) {
				ours := s.standby.CopyFor(t)
				ours.Configure(settings...)
				check := unchanged(t, ours.Dir)
				omits(t, pgahead(t, ours, 0), "promote")
				check()
				if ours.Start(); !strings.Contains(ours.Log(), "was shut down in recovery") {
					t.Error("the server takes the standby for crashed")
				}
			})
		}
	})
}
