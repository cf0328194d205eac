package verify_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/verify"
)

// The server has the last word: its recovery must leave exactly the problems.
func TestPendingAfterACrash(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartFull(t, pg)
		kept, cut, dropped := table(c, "kept", ""), table(c, "cut", ""), table(c, "dropped", "")
		c.Exec("create unlogged table u as select 1", "create database gone", "vacuum freeze kept, cut",
			"delete from cut where n > 1000", "checkpoint")
		unlogged, gone := c.FileOf("u"), "base/"+c.Value("select oid from pg_database where datname = 'gone'")+"/1255"
		c.Exec("delete from kept where ctid in ('(3,1)', '(88,1)')", "vacuum cut", "drop table dropped", "create table flush ()")
		c.Crash()
		c.Resize(cut, 50*page.Size) // the crash undid the truncation and the unlinking
		c.WriteFile(dropped, string(make([]byte, page.Size)))
		c.Resize(kept, 88*page.Size+4096)

		pending := []place{flip(c, place{kept, 3}), {kept, 88}, flip(c, place{cut, 49}), flip(c, place{dropped, 0}), flip(c, place{unlogged, 0})}
		damage := []place{flip(c, place{kept, 4}), flip(c, place{gone, 1})}
		r := run(t, c, aio.Config{})
		expect(t, "pending", r.Pending, pending...)
		expect(t, "problems", r.Problems, damage...)
		if r.State != verify.Unclean || len(r.Warnings) > 0 {
			t.Errorf("state %s, warnings %q", r.State, r.Warnings)
		}
		c.Open()
		expect(t, "problems after recovery", run(t, c, aio.Config{}).Problems, damage...)
	})
}

func TestARemovalComesTooLateAfterARead(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "full_page_writes=off")
	file := table(c, "t", "")
	c.Exec("vacuum freeze t", "checkpoint", "delete from t where ctid = '(3,1)'", "drop table t")
	c.Crash()
	c.WriteFile(file, string(make([]byte, 5*page.Size)))
	read, unread := flip(c, place{file, 3}), flip(c, place{file, 4})
	r := run(t, c, aio.Config{})
	expect(t, "problems", r.Problems, read)
	expect(t, "pending", r.Pending, unread)
	c.Give()
	if err := c.Cluster.Open(t.Context()); err == nil || !strings.Contains(c.Log(), "invalid page in block 3") {
		t.Errorf("the server's recovery: %v", err)
	}
}

func TestBaseBackup(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartFull(t, pg)
		file := table(c, "t", "")
		c.Exec("vacuum freeze t", "create database gone", "select pg_create_physical_replication_slot('keep', true)")
		gone := "base/" + c.Value("select oid from pg_database where datname = 'gone'")

		// pg_control is copied after a later checkpoint, so only the label leads to the image.
		session := c.Connect("postgres")
		_, err := session.Exec(t.Context(), "select pg_backup_start('b', true)")
		must(t, err)
		c.Exec("delete from t where ctid = '(3,1)'", "drop database gone", "checkpoint")
		var label string
		must(t, session.QueryRow(t.Context(), "select labelfile from pg_backup_stop(false)").Scan(&label))
		c.Crash()
		c.WriteFile("backup_label", label)
		must(t, os.Mkdir(c.Path(gone), 0o700))
		c.WriteFile(gone+"/1255", "torn")

		pending, damage := []place{flip(c, place{file, 3}), {gone + "/1255", 0}}, flip(c, place{file, 4})
		r := run(t, c, aio.Config{})
		expect(t, "pending", r.Pending, pending...)
		expect(t, "problems", r.Problems, damage)
		if r.State != verify.Backup {
			t.Errorf("state %s", r.State)
		}

		archive := pgtest.Dir(t) + "/wal"
		must(t, os.Rename(c.Path("pg_wal"), archive))
		if r := run(t, c, aio.Config{}); len(r.Problems) != 3 || len(r.Warnings) != 1 {
			t.Errorf("without WAL: %+v", r)
		}
		c.Give()
		if out := pgtest.Pgahead(t, "verify", "-D", c.Dir, "--archive", archive); strings.Count(out.Stdout, "pending base") != 2 {
			t.Errorf("with an archive: %+v", out)
		}
		must(t, os.Rename(archive, c.Path("pg_wal")))
		c.Open()
		expect(t, "problems after recovery", run(t, c, aio.Config{}).Problems, damage)
	})
}

func TestBackupsThatHidePagesAreRefused(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	b := c.Backup()
	if r := run(t, b, aio.Config{}); r.State != verify.Backup || len(r.Problems) > 0 {
		t.Errorf("a plain backup: %+v", r)
	}
	refused := func(text string) {
		t.Helper()
		if _, err := verify.Run(t.Context(), verify.Options{DataDir: b.Dir}); !errors.Is(err, verify.ErrRefused) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
	b.WriteFile("tablespace_map", "16400 /srv/far\n")
	refused("pg_tblspc/16400")
	b.WriteFile("backup_label", string(b.ReadFile("backup_label"))+"INCREMENTAL FROM LSN: 0/10\nINCREMENTAL FROM TLI: 1\n")
	refused("pg_combinebackup")
}
