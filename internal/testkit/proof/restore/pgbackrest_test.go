package restore

import (
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// pgBackRest writes the restore_command and the target, and both are used as they are.
func TestPgBackRest(t *testing.T) {
	program := backupTool(t, "pgbackrest")
	pg := pgtest.Major(t, 15)
	primary := pgtest.New(t, pg, pgtest.Options{})
	stanza, err := primary.NewStanza(program, pgtest.Dir(t), "test", "compress-type=lz4", "repo1-bundle=y")
	must(t, err)
	primary.Start()
	must(t, stanza.Create(t.Context()))
	createTable(primary)
	_, err = stanza.Backup(t.Context(), "full")
	must(t, err)
	// pgBackRest compares whole seconds, and takes only a backup that ended before the target.
	primary.Value("select pg_sleep_until(date_trunc('second', clock_timestamp()) + interval '1 second')")
	for range 4 {
		churn(primary)
	}
	at := primary.Value("select clock_timestamp()")
	mark(primary, "too late")
	finish(primary)

	restore := func() *cluster {
		dir := pgtest.Dir(t) + "/data"
		must(t, stanza.Restore(t.Context(), dir, "--type=time", "--target="+at, "--target-action=promote"))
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
	must(t, stanza.Configure("archive-async=y"))
	recoverIt(t, ours, "--promote", "--fetches=1")
	opensAs(t, ours, theirs)
}
