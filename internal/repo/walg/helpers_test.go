package walg

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func must[T any](value T, err error) T { return repotest.Must(value, err) }

// TestMain keeps this machine's settings out.
func TestMain(m *testing.M) {
	home = func() string { return "" }
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "WALG_") || strings.HasPrefix(name, "WALE_") || strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Exit(m.Run())
}

func setenv(t *testing.T, variables ...string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

func open(t *testing.T, dir string) repo.Repository {
	return must(Recognise(t.Context(), repotest.Folder(t, dir), repo.Options{TempDir: t.TempDir()}))
}

// digests replaces each file's bytes with some of their hash.
func digests(files repotest.Files) repotest.Files {
	short := repotest.Files{}
	for path, content := range files {
		if short[path] = content; content != repotest.Directory {
			short[path] = fmt.Sprintf("%.8x", sha256.Sum256([]byte(content)))
		}
	}
	return short
}

// sameRecovery holds "pgahead restore" to the server's recovery of a backup in the
// directory theirs, whose tablespace is linked or in place.
func sameRecovery(t *testing.T, pg pgtest.Install, theirs, command string, info repo.Info, space backup.Tablespace, args ...string) {
	t.Helper()
	link := filepath.Join(theirs, "pg_tblspc", fmt.Sprint(space.OID))
	place, err := os.Readlink(link)
	if err != nil {
		place = pgtest.Dir(t) + "/far"
		must(0, os.Rename(link, place))
		pgtest.Give(t, place)
	}
	reference := pgtest.At(t, pg, theirs)
	reference.WriteFile(backup.MapFile, string(backup.FormatTablespaceMap([]backup.Tablespace{{OID: space.OID, Path: place}})))
	reference.WriteFile("recovery.signal", "")
	reference.Open("restore_command="+command, "archive_mode=off")

	ours := pgtest.Dir(t) + "/data"
	args = append([]string{"restore", "-D", ours, "--backup", info.Label, "--archive-mode=off", "--tablespace-mapping", space.Path + "=" + pgtest.Dir(t)}, args...)
	if out := pgtest.Pgahead(t, args...); out.Status != 0 {
		t.Fatalf("status %d\n%s%s", out.Status, out.Stdout, out.Stderr)
	}
	restored := pgtest.At(t, pg, ours)
	restored.Open()
	difftest.Same(t, ours, theirs)
	restored.Start()
	if got := restored.Value(lastState); got != wantedState {
		t.Errorf("got %s, want %s", got, wantedState)
	}
	restored.Crash()
}

func upload(t *testing.T, s3 *pgserver.S3, dir, prefix string) {
	for name, content := range repotest.Tree(dir) {
		if content != repotest.Directory {
			must(s3.Client.PutObject(t.Context(), pgserver.S3Bucket, prefix+"/"+name, strings.NewReader(content), int64(len(content)), minio.PutObjectOptions{}))
		}
	}
}
