package recovery_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
)

func TestRunningServerIsRefused(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	command(t, c.Dir, 2, []string{"running", "Nothing was changed"})
	if got := c.Value("select 1"); got != "1" {
		t.Errorf("the server answers %q", got)
	}
}

func TestNotADataDirectory(t *testing.T) {
	dir := pgtest.Dir(t)
	command(t, dir, 2, []string{"data directory"})
	if _, err := recovery.Run(t.Context(), recovery.Options{DataDir: dir}); !errors.Is(err, recovery.ErrRefused) {
		t.Errorf("got %v", err)
	}
}

func TestRefusals(t *testing.T) {
	crashed := pgtest.Start(t, pgtest.Major(t, 18))
	crashed.Exec("create table t as select 1 n")
	crashed.Crash()
	setControl := func(offset int, value uint32) func(*testing.T, *pgtest.Cluster) {
		return func(t *testing.T, c *pgtest.Cluster) {
			edit(t, filepath.Join(c.Dir, control.Path), func(data []byte) {
				binary.LittleEndian.PutUint32(data[offset:], value)
				binary.LittleEndian.PutUint32(data[292:], crc32.Checksum(data[:292], crc32.MakeTable(crc32.Castagnoli)))
			})
		}
	}
	writeFile := func(name, text string) func(*testing.T, *pgtest.Cluster) {
		return func(_ *testing.T, c *pgtest.Cluster) { c.WriteFile(name, text) }
	}
	for _, tc := range []struct {
		name  string
		spoil func(*testing.T, *pgtest.Cluster)
		args  []string
		say   string
	}{
		{"damaged pg_control", func(t *testing.T, c *pgtest.Cluster) {
			edit(t, filepath.Join(c.Dir, control.Path), func(data []byte) { data[50] ^= 1 })
		}, nil, "pg_control"},
		{"older version", writeFile("PG_VERSION", "14\n"), nil, "14"},
		{"newer version", writeFile("PG_VERSION", "19\n"), nil, "19"},
		{"block size", setControl(216, 16384), nil, "block size"},
		{"standby without its signal", setControl(16, uint32(control.ShutDownInRecovery)), nil, "standby.signal"},
		{"another cluster's WAL", setControl(0, 12345), nil, "system identifier"},
		{"no checkpoint record", func(t *testing.T, c *pgtest.Cluster) {
			path, _ := walFile(c, must(control.Read(c.Dir)).Checkpoint)
			if err := os.Remove(path); err != nil {
				t.Fatal(err)
			}
		}, nil, "cannot read the checkpoint"},
		{"damaged label", writeFile("backup_label", "nonsense\n"), nil, "backup_label"},
		{"recovery.conf", writeFile("recovery.conf", "standby_mode = on\n"), nil, "recovery.conf"},
		{"target without a signal file", nil, []string{"--target-name", "x"}, "recovery.signal"},
		{"two targets", nil, []string{"--target-name", "x", "--target-immediate"}, "target-immediate"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := crashed.CopyFor(t)
			if tc.spoil != nil {
				tc.spoil(t, c)
			}
			defer unchanged(t, c.Dir)()
			command(t, c.Dir, 2, []string{tc.say}, tc.args...)
		})
	}
}
