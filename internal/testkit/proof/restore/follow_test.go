package restore

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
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
		defer time.AfterFunc(30*time.Second, func() { cmd.Process.Kill() }).Stop()
		must(t, cmd.Wait())
	}
}

// keepsUp has c archive a checkpoint, and waits until the follower has made it a restartpoint.
func keepsUp(t *testing.T, follower, c *cluster) {
	churn(c)
	c.SwitchWAL()
	var want wal.LSN
	must(t, want.UnmarshalText([]byte(c.Value("select checkpoint_lsn from pg_control_checkpoint()"))))
	eventually(t, "a restartpoint at "+want.String(), func() bool {
		file, err := control.Read(follower.Dir)
		return err == nil && file.Checkpoint == want
	})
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
			keepsUp(t, ours, primary)
			keepsUp(t, ours, primary)
			mark(primary, "only streamed")
			caughtUp(standby, primary)
			primary.Crash()
			standby.Exec("select pg_promote()")
			keepsUp(t, ours, standby)
			standby.Crash()

			stop()
			if kept := len(segments(t, ours.Path("pg_wal"), 1)); kept > len(segments(t, base.Path("pg_wal"), 1))+1 {
				t.Errorf("%d segments have piled up in pg_wal", kept)
			}
			opensAs(t, ours, reference(t, base, from(archive)))
		})
	}
}

// Once the copy has caught up, the command starts to hang on the segment that
// the archive lacks, in a child that ignores SIGTERM.
func TestSignalEndsAHangingCommand(t *testing.T) {
	t.Parallel()
	primary, archive := archiving(t, pgtest.Newest(t))
	base := primary.Backup()
	ours := restored(t, base)

	// A pipe reads as ended only when every process that held it open has gone.
	dir := pgtest.Dir(t)
	must(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	pgtest.Give(t, dir)
	pipe, err := syscall.Open(dir+"/pipe", syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	must(t, err)
	defer syscall.Close(pipe)
	hanging := func() bool {
		_, err := syscall.Read(pipe, make([]byte, 1))
		return err == syscall.EAGAIN
	}
	stop := follow(t, ours, "--restore-command", fmt.Sprintf(
		`cp %s/%%f %%p && exit; case %%f in *.history) exit 1;; esac; [ -e %[2]s/hang ] && (trap '' TERM; exec sleep 600 >%[2]s/pipe); exit 1`, archive, dir))
	keepsUp(t, ours, primary)
	needed := primary.Value("select redo_wal_file from pg_control_checkpoint()")
	primary.Crash()
	must(t, os.WriteFile(dir+"/hang", nil, 0o644))
	eventually(t, "the command to hang", hanging)
	stop()
	eventually(t, "the command to end", func() bool { return !hanging() })

	if _, err := os.Stat(ours.Path("postmaster.pid")); err == nil {
		t.Error("the directory is still locked")
	}
	if _, err := os.Stat(ours.Path("pg_wal", needed)); err != nil {
		t.Errorf("the WAL that the server starts in was not left in pg_wal: %v", err)
	}
	ours.Open(from(archive))
	difftest.Same(t, ours.Dir, reference(t, base, from(archive)).Dir)
}
