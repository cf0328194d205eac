package restore

import (
	"bytes"
	"syscall"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// follow starts "recover --follow". stop sends it SIGTERM and expects status 0.
func follow(t *testing.T, c *cluster, args ...string) (stop func()) {
	cmd, output := pgtest.Command(t, append([]string{"recover", "-D", c.Dir, "--follow"}, args...)...), new(bytes.Buffer)
	cmd.Stdout, cmd.Stderr = output, output
	must(t, cmd.Start())
	t.Cleanup(func() {
		cmd.Process.Kill()
		cmd.Wait()
		t.Log(output)
	})
	return func() {
		t.Helper()
		must(t, cmd.Process.Signal(syscall.SIGTERM))
		defer time.AfterFunc(time.Minute, func() { cmd.Process.Kill() }).Stop()
		must(t, cmd.Wait())
	}
}

func TestFollow(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--archive", "--restore-command"} {
		t.Run(flag, func(t *testing.T) {
			primary, archive := archiving(t, pgtest.Newest(t))
			base, standby := primary.Backup(), primary.Backup("--write-recovery-conf")
			standby.Start()
			ours, source := restored(t, base), archive
			if flag == "--restore-command" {
				source = from(archive)[len("restore_command="):]
			}
			stop := follow(t, ours, flag, source)
			keepsUp := func(c *cluster) {
				churn(c)
				c.SwitchWAL()
				var want wal.LSN
				must(t, want.UnmarshalText([]byte(c.Value("select checkpoint_lsn from pg_control_checkpoint()"))))
				eventually(t, "a restartpoint at "+want.String(), func() bool {
					file, err := control.Read(ours.Dir)
					return err == nil && file.Checkpoint == want
				})
			}
			keepsUp(primary)
			keepsUp(primary)
			mark(primary, "only streamed")
			caughtUp(standby, primary)
			primary.Crash()
			standby.Exec("select pg_promote()")
			keepsUp(standby)
			standby.Crash()

			stop()
			if kept := len(segments(t, ours.Path("pg_wal"), 1)); kept > len(segments(t, base.Path("pg_wal"), 1))+1 {
				t.Errorf("%d segments have piled up in pg_wal", kept)
			}
			opensAs(t, ours, reference(t, base, from(archive)))
		})
	}
}
