package pgbackrest

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func readWAL(t *testing.T, a repo.Archive, f repo.WALFile) ([]byte, error) {
	r, err := a.Open(t.Context(), f)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// compareWAL compares each file of the site's cluster with what archive-get gives.
func (s *site) compareWAL(t *testing.T, systemID uint64) []repo.WALFile {
	t.Helper()
	a, err := s.open(t).Archive(t.Context(), systemID)
	must(t, err)
	files, err := a.List(t.Context(), "")
	must(t, err)
	if len(files) < 2 {
		t.Fatalf("only %v", files)
	}
	to := pgtest.Dir(t) + "/fetched"
	for _, f := range files {
		got, err := readWAL(t, a, f)
		must(t, err)
		name := f.Name
		if f.Partial {
			name += ".partial"
		}
		s.run(t, "archive-get", name, to)
		want, err := os.ReadFile(to)
		must(t, err)
		if !bytes.Equal(got, want) {
			t.Errorf("%s differs", f.Place)
		}
	}
	return files
}

func (s *site) testArchive(t *testing.T) {
	files := s.compareWAL(t, 0)
	a, err := s.open(t).Archive(t.Context(), 0)
	must(t, err)
	last := files[len(files)-1]
	forms := func(t *testing.T) []repo.WALFile {
		found, err := a.List(t.Context(), last.Name[8:])
		must(t, err)
		return found
	}
	stored, err := os.ReadFile(last.Place)
	must(t, err)
	add := func(t *testing.T, suffix string) string {
		path := filepath.Join(filepath.Dir(last.Place), last.Name+suffix)
		must(t, os.WriteFile(path, stored, 0o644))
		t.Cleanup(func() { os.Remove(path) })
		return path
	}
	otherSum := "-" + strings.Repeat("1", 40) + ".zst"

	t.Run("a file in transit is not listed", func(t *testing.T) {
		add(t, otherSum+".pgbackrest.tmp")
		if got := forms(t); !slices.Equal(got, []repo.WALFile{last}) {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("two hashes", func(t *testing.T) {
		rival := add(t, otherSum)
		for _, f := range forms(t)[:2] {
			_, err := readWAL(t, a, f)
			wantError(t, err, rival, last.Place, "different contents")
		}
	})
	t.Run("the hash in the name is checked", func(t *testing.T) {
		path := add(t, ".partial"+otherSum)
		got := forms(t)
		if len(got) != 2 || got[0] != last || !got[1].Partial {
			t.Fatalf("got %+v", got)
		}
		_, err := readWAL(t, a, got[1])
		wantDamage(t, err, path)
	})
	t.Run("an unknown form is not an absence", func(t *testing.T) {
		wantError(t, func() error { add(t, ".zip"); return forms(t)[1].Problem }(), last.Name+".zip")
	})
	for name, harm := range harms {
		t.Run(name, func(t *testing.T) {
			harm.apply(t, last.Place)
			_, err := readWAL(t, a, last)
			wantDamage(t, err, last.Place)
		})
	}
	t.Run("another cluster", func(t *testing.T) {
		_, err := s.open(t).Archive(t.Context(), 42)
		wantError(t, err, "never held", "42")
	})
}

// testRestoreCommand runs the command as the server would, however the repository was found.
func (s *site) testRestoreCommand(t *testing.T) {
	for name, env := range map[string][]string{
		"by --repo":        {"PGBACKREST_REPO1_CIPHER_PASS=" + passphrase},
		"by configuration": {"PGBACKREST_CONFIG=" + s.stanza.Config},
		"by variables":     {"PGBACKREST_REPO3_CIPHER_PASS=" + passphrase, "PGBACKREST_REPO3_PATH=" + s.stanza.Repo},
	} {
		t.Run(name, func(t *testing.T) {
			setenv(t, env...)
			r, _, err := Configured(t.Context(), engine(t), repo.Options{})
			if name == "by --repo" {
				r, err = Recognise(t.Context(), folder(t, s.stanza.Repo), repo.Options{})
			}
			must(t, err)
			s.fetchWith(t, r, slices.DeleteFunc(env, func(v string) bool { return !strings.Contains(v, "_PASS=") })...)
		})
	}
}

// fetchWith compares what a repository's restore_command fetches with its own reading.
func (s *site) fetchWith(t *testing.T, r repo.Repository, secrets ...string) {
	t.Helper()
	a, err := r.Archive(t.Context(), 0)
	must(t, err)
	files, err := a.List(t.Context(), "")
	must(t, err)
	want, err := readWAL(t, a, files[0])
	must(t, err)
	for _, secret := range append(secrets, "="+passphrase) {
		if _, text, _ := strings.Cut(secret, "="); strings.Contains(r.RestoreCommand()+r.String(), text) || strings.Contains(r.RestoreCommand(), "sesame") {
			t.Fatalf("a secret is in %s", r.RestoreCommand())
		}
	}
	dir := pgtest.Dir(t) + "/an other"
	must(t, os.Mkdir(dir, 0o700))
	must(t, pgserver.CopyTree(t.Context(), s.Path("global"), dir+"/global"))
	pgtest.Give(t, dir)
	cmd := pgserver.Command(t.Context(), "/bin/sh", "-c", strings.NewReplacer("%%", "%", "%f", files[0].Name, "%p", "fetched").Replace(r.RestoreCommand()))
	cmd.Dir, cmd.Env = dir, append(secrets, "PATH="+filepath.Dir(s.program)+":/usr/bin:/bin")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	if got, err := os.ReadFile(dir + "/fetched"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s fetched other bytes (%v)", cmd, err)
	}
}

// One stanza lives through a promotion, a change of format, a new key and a new cluster.
func TestLongLife(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes several servers")
	}
	pg := pgtest.Major(t, 17)
	s := newSite(t, pg, pgtest.Tool(t, "pgbackrest"), append([]string{"repo1-bundle=y", "compress-type=lz4"}, encrypted...)...)
	s.begin(t)
	first := s.backup(t, "full")
	early, err := s.open(t).Archive(t.Context(), 0)
	must(t, err)
	s.run(t, "stanza-upgrade", "--repo1-format=6") // which makes a new key for WAL
	must(t, s.stanza.Configure("compress-type=gz"))

	// A standby that is promoted in mid-segment archives a partial one.
	s.Exec("create table t as select 1 n")
	s.Crash()
	s.WriteFile("standby.signal", "")
	s.Start()
	s.Exec("select pg_promote()", "insert into t values (2)", "checkpoint")
	second := s.backup(t, "full")
	s.Stop()
	systemID, err := strconv.ParseUint(s.ControlData()["Database system identifier"], 10, 64)
	must(t, err)
	files := s.compareWAL(t, 0)
	for what, is := range map[string]func(repo.WALFile) bool{
		"partial": func(f repo.WALFile) bool { return f.Partial },
		"history": func(f repo.WALFile) bool { return f.Name == "00000002.history" && f.Unchecked },
		"lz4":     func(f repo.WALFile) bool { return strings.HasSuffix(f.Object, ".lz4") },
		"gz":      func(f repo.WALFile) bool { return strings.HasSuffix(f.Object, ".gz") },
	} {
		if !slices.ContainsFunc(files, is) {
			t.Errorf("no %s file in %+v", what, files)
		}
	}
	if _, err := readWAL(t, early, files[len(files)-1]); err != nil {
		t.Errorf("an archive that was open before the new key: %v", err)
	}
	if later, err := early.List(t.Context(), "FFFFFFFF00000000"); err != nil || len(later) != 1 || later[0].Name != "00000002.history" {
		t.Errorf("past the end there is %+v, %v", later, err)
	}

	old := s.Cluster
	s.Cluster = smallCluster(t, pgtest.Major(t, 18))
	must(t, s.stanza.Adopt(s.Cluster.Cluster))
	s.run(t, "stanza-upgrade", "--no-online")
	s.Start()
	third := s.backup(t, "full")
	s.Stop()
	s.compareInfo(t)
	for _, label := range []string{first, second, third} {
		s.compare(t, s.open(t), label)
	}
	if newer := s.compareWAL(t, 0); !strings.HasPrefix(newer[0].Object, "18-2/") {
		t.Errorf("the newest cluster has %+v", newer)
	}
	must(t, s.stanza.Adopt(old.Cluster))
	if again := s.compareWAL(t, systemID); !slices.Equal(again, files) {
		t.Errorf("the older cluster has %+v, want %+v", again, files)
	}
}
