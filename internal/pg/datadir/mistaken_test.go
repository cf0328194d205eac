package datadir_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func advice(t *testing.T, path, want string) string {
	t.Helper()
	_, err := datadir.Open(path)
	if !errors.Is(err, datadir.ErrNotDataDirectory) || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
	return err.Error()
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := pgserver.Command(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
}

func TestTarBackupSaysHowToUnpackIt(t *testing.T) {
	c := pgtest.Start(t, pgtest.Compressing(t))
	for _, compression := range []string{"none", "gzip:1", "lz4", "zstd:1"} {
		backup, unpacked := filepath.Join(pgtest.Dir(t), "it's [here]"), pgtest.Dir(t)
		c.Run("pg_basebackup", "-D", backup, "-Ft", "--compress", compression, "--checkpoint=fast", "--no-sync")
		advice(t, filepath.Dir(backup), "tar files")
		entries, err := os.ReadDir(backup)
		must(t, err)
		advice(t, filepath.Join(backup, entries[1].Name()), "it is a tar file")
		command := regexp.MustCompile(`"(tar .*) DIR"`).FindStringSubmatch(advice(t, backup, "a base backup in tar format"))
		run(t, "sh", "-c", command[1]+` "$0"`, unpacked)
		_, err = datadir.Open(unpacked)
		must(t, err)
	}
}

func TestNeighboursOfADataDirectory(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	archive := c.Archive()
	c.Start()
	c.Exec("create table t ()")
	c.SwitchWAL()
	advice(t, archive, "--archive")
	advice(t, c.Path("pg_wal"), "name "+c.Dir)
	advice(t, filepath.Dir(c.Dir), "name "+c.Dir)
	advice(t, t.TempDir(), "no PG_VERSION")
}

func TestPgBackRestRepository(t *testing.T) {
	c, repo, scratch := pgtest.Start(t, pgtest.Major(t, 15)), pgtest.Dir(t), pgtest.Dir(t)
	c.Stop()
	for _, command := range []string{"stanza-create", "backup"} {
		run(t, pgtest.Program(t, "pgbackrest"), "--no-config", "--stanza=s", "--no-online", "--repo1-path="+repo, "--pg1-path="+c.Dir,
			"--lock-path="+scratch, "--log-path="+scratch, command)
	}
	for _, part := range []string{"", "backup", "backup/s", "backup/s/latest", "backup/s/latest/pg_data"} {
		advice(t, filepath.Join(repo, part), "pgbackrest restore")
	}
}

func TestOtherRepositories(t *testing.T) {
	for file, want := range map[string]string{
		"main/base/20250301T010101/backup.info":                        `"barman recover",`,
		"main/base/20250301T010101/data.tar.gz":                        "barman-cloud-restore",
		"basebackups_005/base_000000010000000000000002/tar_partitions": "wal-g backup-fetch",
		"0000000100000000/000000010000000000000002.gz":                 "--archive",
	} {
		root := t.TempDir()
		path := filepath.Join(root, file)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)))
		for path != root {
			path = filepath.Dir(path)
			advice(t, path, want)
		}
	}
}
