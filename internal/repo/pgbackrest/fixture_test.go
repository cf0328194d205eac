package pgbackrest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// The machine's own configuration must not reach the tests.
func TestMain(m *testing.M) {
	longFile = 100 << 10
	defaultConfigPath, oldConfigFile, defaultRepoPath = "/nonexistent/pgbackrest", "/nonexistent/pgbackrest.conf", "/nonexistent/repo"
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, variablePrefix) || strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	m.Run()
}

const passphrase = "open #sesame = 'x'"

var encrypted = []string{"repo1-cipher-type=aes-256-cbc", "repo1-cipher-pass=" + passphrase}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks that err has all the words, and not the passphrase.
func wantError(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), "sesame") || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		t.Fatalf("got the error %v, want one with %q", err, words)
	}
}

func setenv(t *testing.T, pairs ...string) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

func engine(t testing.TB) *aio.Engine {
	e, err := aio.New(aio.Config{})
	must(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

func folder(t testing.TB, path string) blob.Store {
	t.Helper()
	store, err := blob.OpenFolder(engine(t), path)
	must(t, err)
	return store
}

// A site is a running cluster whose backups the real pgBackRest takes.
type site struct {
	*pgtest.Cluster
	stanza  *pgserver.Stanza
	program string
}

func smallCluster(t *testing.T, pg pgtest.Install) *pgtest.Cluster {
	dir := filepath.Join(pgtest.Dir(t), "data")
	must(t, pgserver.CopyTree(t.Context(), pgtest.SmallTemplate(t, pg), dir))
	return pgtest.At(t, pg, dir)
}

// newSite leaves the server stopped. The repository's path needs quoting.
func newSite(t *testing.T, pg pgtest.Install, program string, settings ...string) *site {
	s := &site{Cluster: smallCluster(t, pg), program: program}
	home := pgtest.Dir(t)
	root := home + "/it's 100%f $HOME"
	var err error
	s.stanza, err = s.NewStanza(program, home, "main", append([]string{"repo1-path=" + root}, settings...)...)
	must(t, err)
	s.stanza.Repo = root
	return s
}

func (s *site) begin(t *testing.T, args ...string) {
	s.Start()
	must(t, s.stanza.Create(t.Context(), args...))
}

func (s *site) backup(t *testing.T, kind string, args ...string) string {
	t.Helper()
	label, err := s.stanza.Backup(t.Context(), kind, args...)
	must(t, err)
	return label
}

func (s *site) run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := s.stanza.Run(t.Context(), args...)
	must(t, err)
	return out
}

// openStore opens a repository as with --repo, with the passphrase in its variable.
func openStore(t *testing.T, store blob.Store, warnings *[]string) (repo.Repository, error) {
	t.Setenv("PGBACKREST_REPO1_CIPHER_PASS", passphrase)
	return Recognise(t.Context(), store, repo.Options{Warn: func(message string) {
		if warnings == nil {
			t.Errorf("unexpected warning: %s", message)
		} else {
			*warnings = append(*warnings, message)
		}
	}})
}

func (s *site) open(t *testing.T) repo.Repository {
	t.Helper()
	r, err := openStore(t, folder(t, s.stanza.Repo), nil)
	must(t, err)
	return r
}

// A tree describes entries by their paths.
type tree map[string]string

func summary(mode fs.FileMode, content []byte) string {
	return fmt.Sprintf("%v %d bytes %x", mode, len(content), sha256.Sum256(content))
}

// restored returns what pgBackRest restores, before its settings for recovery.
func (s *site) restored(t *testing.T, label string) tree {
	t.Helper()
	home := pgtest.Dir(t)
	defer os.RemoveAll(home)
	must(t, s.stanza.Restore(t.Context(), home+"/data", "--set="+label, "--type=preserve", "--tablespace-map-all="+home+"/spaces"))
	undoSafeguard(t, home+"/data")
	found := tree{}
	var add func(root, prefix string)
	add = func(root, prefix string) {
		must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, d fs.DirEntry, err error) error {
			must(t, err)
			info, err := d.Info()
			must(t, err)
			var content []byte
			switch {
			case name == ".":
				return nil
			case d.Type() == fs.ModeSymlink && filepath.Dir(name) == "pg_tblspc":
				add(root+"/"+name, name+"/")
				return nil
			case !d.IsDir():
				content, err = os.ReadFile(root + "/" + name)
			}
			found[prefix+name] = summary(info.Mode(), content)
			return err
		}))
	}
	add(home+"/data", "")
	// --type=preserve leaves this file out, where any other type would add to it.
	content, err := os.ReadFile(s.Path("postgresql.auto.conf"))
	must(t, err)
	found["postgresql.auto.conf"] = summary(0o600, content)
	return found
}

// undoSafeguard puts the checkpoint back into pg_control. Newer releases spoil it, so
// that the server does not start if backup_label is removed.
func undoSafeguard(t *testing.T, dir string) {
	c, err := control.Read(dir)
	must(t, err)
	if c.Checkpoint != 0xDEAD {
		return
	}
	text, err := os.ReadFile(dir + "/" + backup.LabelFile)
	must(t, err)
	label, err := backup.ParseLabel(text)
	must(t, err)
	c.Checkpoint = label.Checkpoint
	must(t, os.WriteFile(dir+"/"+control.Path, c.Encode(), 0))
}

// walked returns the entries for which want holds, read in pieces of one size.
func walked(ctx context.Context, b repo.Backup, piece int, want func(string) bool, damaged func(*repo.DamageError)) (tree, error) {
	const jobs = 3
	var mu sync.Mutex
	var reading atomic.Int32
	found := tree{}
	return found, b.Walk(ctx, repo.Visitor{
		Jobs: jobs, Damaged: damaged,
		Want: func(e repo.Entry) (bool, error) {
			if e.Mode.IsDir() && want(e.Path) {
				found[e.Path] = summary(e.Mode, nil)
			}
			return want(e.Path), nil
		},
		Read: func(_ context.Context, e repo.Entry, r io.Reader) error {
			defer reading.Add(-1)
			if reading.Add(1) > jobs {
				return fmt.Errorf("more than %d calls at once", jobs)
			}
			content := make([]byte, e.Size+1)
			for at := 0; ; {
				n, err := r.Read(content[at:min(len(content), at+piece)])
				if at += n; err == io.EOF {
					mu.Lock()
					defer mu.Unlock()
					found[e.Path] += summary(e.Mode, content[:at])
					return nil
				} else if err != nil {
					return err
				} else if at > int(e.Size) {
					return fmt.Errorf("%s is longer than %d bytes", e.Path, e.Size)
				}
			}
		},
	})
}

func everything(string) bool { return true }

func sameTree(t *testing.T, got, want tree) {
	t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if got[path] != want[path] {
			t.Errorf("%q: got %q, want %q", path, got[path], want[path])
		}
	}
}

// compare walks a backup in two halves, as a restore does, and compares it with pgBackRest's restore.
func (s *site) compare(t *testing.T, r repo.Repository, label string) {
	t.Helper()
	want := s.restored(t, label)
	b, err := r.Open(t.Context(), label)
	must(t, err)
	defer b.Close()
	small := func(path string) bool { return strings.Trim(filepath.Base(path), "0123456789.") != "" }
	got, err := walked(t.Context(), b, 1000, small, nil)
	must(t, err)
	rest, err := walked(t.Context(), b, 1<<20, func(path string) bool { return !small(path) }, nil)
	must(t, err)
	maps.Copy(got, rest)
	sameTree(t, got, want)
}

// A farStore is a folder that claims to be remote, counts requests and can fail them.
type farStore struct {
	blob.Store
	opens *atomic.Int64
	wrap  func(place string, r io.Reader) io.Reader
}

func far(store blob.Store) farStore          { return farStore{Store: store, opens: new(atomic.Int64)} }
func (f farStore) Remote() bool              { return true }
func (f farStore) Sub(dir string) blob.Store { return farStore{f.Store.Sub(dir), f.opens, f.wrap} }

func (f farStore) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	f.opens.Add(1)
	r, err := f.Store.Open(ctx, name, offset, length)
	if err != nil || f.wrap == nil {
		return r, err
	}
	return readCloser{f.wrap(f.Locate(name), r), func() { r.Close() }}, nil
}
