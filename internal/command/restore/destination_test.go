package restore

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/page"
)

// A file that is removed between two runs is there again, and not whole, if the second
// run ends while writing it.
func TestFileThatIsMadeAgainIsNotTakenForWhole(t *testing.T) {
	engine := repotest.Must(aio.New(aio.Config{}))
	defer engine.Close()
	content := strings.Repeat("x", page.Size)
	for _, name := range []string{"pg_xact/0000", "base/5/16384"} {
		dir := t.TempDir()
		path := filepath.Join(dir, name)
		lay := func(stored io.Reader) error {
			req := &Request{DataDir: dir, Options: Options{Engine: engine}}
			req.setDefaults()
			to := repotest.Must(openDestination(t.Context(), req))
			defer to.close()
			to.spaces = func() []backup.Tablespace { return nil }
			repotest.Must(0, to.begin(t.Context(), repo.Info{Label: "base"}))
			defer to.stopCommitting()
			files := fileset.Of(fileset.File{
				Entry: repo.Entry{Path: name, Size: page.Size, Mode: 0o600},
				Open:  func(context.Context) (io.ReadCloser, error) { return io.NopCloser(stored), nil },
			})
			set := repotest.Must(basefiles.New(basefiles.Config{
				Backup: &fileset.Backup{Files: files}, To: to, Engine: engine, Strategy: basefiles.BackupFirst, Jobs: 1, Progress: func(int64) {},
			}))
			defer set.Close()
			if err := set.Lay(t.Context()); err != nil {
				return err
			}
			return errors.Join(to.finishLaying(t.Context()), to.journal.commit(t.Context(), to.sync))
		}
		unreadable := iotest.ErrReader(fs.ErrInvalid)
		repotest.Must(0, lay(strings.NewReader(content)))
		repotest.Must(0, os.Remove(path))
		if lay(unreadable) == nil {
			t.Fatalf("%s was not read again", name)
		}
		repotest.Must(0, os.WriteFile(path, nil, 0o600)) // as a kill leaves it
		repotest.Must(0, lay(strings.NewReader(content)))
		if got := repotest.Must(os.ReadFile(path)); string(got) != content {
			t.Errorf("%s has %d bytes", name, len(got))
		}
		if err := lay(unreadable); err != nil {
			t.Errorf("%s was read again though it is whole: %v", name, err)
		}
	}
}
