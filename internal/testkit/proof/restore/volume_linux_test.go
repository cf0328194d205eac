package restore

import (
	"os"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// A command that unpacks in pg_wal fails when the files fetched ahead fill the
// volume, which says nothing of the archive.
func TestSmallWALVolume(t *testing.T) {
	if os.Geteuid() != 0 {
		pgtest.Lacks(t, "root, to mount a volume")
	}
	eachStory(t, func(t *testing.T, s *story) {
		zipped := s.archiveUpTo(t, "j")
		shell(t, zipped, "gzip -1 0*")
		for _, size := range []string{"3m", "5m", "8m"} {
			parallel(t, size, func(t *testing.T) {
				volume := pgtest.Dir(t)
				must(t, syscall.Mount("tmpfs", volume, "tmpfs", 0, "size="+size))
				t.Cleanup(func() { must(t, syscall.Unmount(volume, syscall.MNT_DETACH)) })
				pgtest.Give(t, volume)
				ours := restored(t, s.base, "restore_command=cp "+zipped+"/%f.gz %p.gz && gunzip %p.gz")
				shell(t, ours.Dir, `mv pg_wal/* "$1"; rmdir pg_wal; ln -s "$1" pg_wal`, volume)

				out := attempt(t, ours, promote, "--fetches=8", "--json")
				must(t, syscall.Mount("", volume, "", syscall.MS_REMOUNT, "size=64m"))
				if out.Status != 0 {
					failedAs(t, out, "no_space")
					recoverIt(t, ours, promote)
				}
				serves(t, ours, upTo("j"))
			})
		}
	})
}
