package repository

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// TestObstacles meets what the machine puts in a restore's way, and follows the advice.
func TestObstacles(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		pgtest.Lacks(t, "root, to mount a volume and change its user")
	}
	s, space := newSite(t), pgtest.Dir(t)
	s.Exec("create tablespace other location '"+space+"'", "create table big tablespace other as select n, repeat('x', 900) from generate_series(1, 3000) n")
	s.backUp("base", "--format=tar")
	s.mark("a")
	s.finish()
	mapped := func(place string, more ...string) []string {
		return s.flags(append(more, "--tablespace-mapping", space+"="+place)...)
	}

	t.Run("a repository that only root may read", func(t *testing.T) {
		private := filepath.Join(pgtest.Dir(t), "private")
		must(t, os.Mkdir(private, 0o700))
		cmd := pgtest.Command(t, "restore", "-D", absent(t), "--repo", filepath.Join(private, "backups"))
		cmd.SysProcAttr = nil
		if out := pgtest.Capture(t, cmd); out.Status != 2 || !strings.Contains(out.Stderr, "Started as root, pgahead works as") {
			t.Errorf("%+v", out)
		}
	})
	t.Run("a standby with no primary", func(t *testing.T) {
		out := pgtest.Pgahead(t, append([]string{"restore", "-D", absent(t)}, mapped(absent(t), "--standby")...)...)
		if out.Status != 0 || !strings.Contains(out.Stdout, "set primary_conninfo") {
			t.Errorf("%+v", out)
		}
	})
	t.Run("a small volume", func(t *testing.T) {
		volume := pgtest.Dir(t)
		if err := syscall.Mount("tmpfs", volume, "tmpfs", 0, "size=2m"); err != nil {
			pgtest.Lacks(t, "to mount a volume: "+err.Error())
		}
		t.Cleanup(func() { must(t, syscall.Unmount(volume, syscall.MNT_DETACH)) })
		dir, small := absent(t), filepath.Join(volume, "small")
		restore(t, 1, small, mapped(absent(t), "--dry-run")...).says(t, small+" has only 2 MB free")
		restore(t, 1, dir, mapped(small, "--dry-run")...).says(t, small+" has only 2 MB free")
		restore(t, 3, dir, mapped(small)...).says(t, "no_space", "Make room")

		// Now it holds the tablespace, though not the whole cluster.
		must(t, syscall.Mount("tmpfs", volume, "tmpfs", syscall.MS_REMOUNT, "size=7500k"))
		restore(t, 0, dir, mapped(small)...)
		restore(t, 0, absent(t), mapped(filepath.Join(volume, "second"), "--dry-run")...)
		if c := serves(t, s.Install, dir, "a"); c.Value("select count(*) from big") != "3000" {
			t.Error("the tablespace lacks rows")
		}
	})
}
