package restore

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// pgBackRest writes the restore_command and the target, and both are used as they are.
func TestPgBackRest(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs PostgreSQL 15, and -short uses only the newest")
	}
	t.Parallel()
	program, err := exec.LookPath("pgbackrest")
	must(t, err)
	pg, home := pgtest.Major(t, 15), pgtest.Dir(t)
	primary := pgtest.New(t, pg, pgtest.Options{})
	config := strings.ReplaceAll("[global]\nrepo1-path=@/repo\nlock-path=@/lock\nspool-path=@/spool\nlog-path=@\nlog-level-file=off\n"+
		"compress-type=lz4\nrepo1-bundle=y\nrepo1-retention-full=1\nstart-fast=y\n", "@", home) +
		fmt.Sprintf("[test]\npg1-path=%s\npg1-socket-path=%s\npg1-user=%s\n", primary.Dir, primary.Socket, pgserver.Superuser)
	must(t, os.WriteFile(home+"/pgbackrest.conf", []byte(config), 0o644))
	common := []string{"--config=" + home + "/pgbackrest.conf", "--stanza=test"}
	backrest := func(args ...string) {
		t.Helper()
		if out := pgtest.Capture(t, pgserver.Command(t.Context(), program, append(common, args...)...)); out.Status != 0 {
			t.Fatalf("pgbackrest %q: %+v", args, out)
		}
	}
	primary.Configure("archive_mode=on", "archive_command="+program+" "+strings.Join(common, " ")+" archive-push %p")
	primary.Start()
	backrest("stanza-create", "--pg1-port="+primary.Value("show port"))
	createTable(primary)
	backrest("backup", "--pg1-port="+primary.Value("show port"))
	// pgBackRest compares whole seconds, and takes only a backup that ended before the target.
	primary.Value("select pg_sleep_until(date_trunc('second', clock_timestamp()) + interval '1 second')")
	for range 4 {
		churn(primary)
	}
	at := primary.Value("select clock_timestamp()")
	mark(primary, "too late")
	finish(primary)

	restore := func(args ...string) *cluster {
		dir := pgtest.Dir(t) + "/data"
		backrest(append(args, "restore", "--pg1-path="+dir, "--type=time", "--target="+at, "--target-action=promote")...)
		return pgtest.At(t, pg, dir)
	}
	theirs := restore()
	theirs.Open()

	ours := restore()
	if got := recoverIt(t, ours); got.Ending != "restartpoint" || !got.Reached {
		t.Errorf("%+v", got)
	}
	opensAs(t, ours, theirs)

	// With archive-async, pgBackRest fetches ahead by itself.
	ours = restore()
	must(t, os.WriteFile(home+"/pgbackrest.conf", []byte(strings.Replace(config, "\n", "\narchive-async=y\n", 1)), 0o644))
	recoverIt(t, ours, "--promote", "--fetches=1")
	opensAs(t, ours, theirs)
}
