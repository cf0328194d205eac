package pgbackrest

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// A harm returns what is left of an object, or nil.
type harm func([]byte) []byte

func flipAt(at func(size int) int) harm {
	return func(b []byte) []byte {
		b[at(len(b))] ^= 0x10
		return b
	}
}

var harms = map[string]harm{
	"first byte flipped":  flipAt(func(int) int { return 0 }),
	"middle byte flipped": flipAt(func(size int) int { return size / 2 }),
	"last byte flipped":   flipAt(func(size int) int { return size - 1 }),
	"cut by two bytes":    func(b []byte) []byte { return b[:len(b)-2] },
	"emptied":             func(b []byte) []byte { return b[:0] },
	"removed":             func([]byte) []byte { return nil },
}

// apply does the harm until the test ends.
func (h harm) apply(t *testing.T, path string) {
	sound, err := os.ReadFile(path)
	must(t, err)
	t.Cleanup(func() { must(t, os.WriteFile(path, sound, 0o644)) })
	if left := h(slices.Clone(sound)); left == nil {
		must(t, os.Remove(path))
	} else {
		must(t, os.WriteFile(path, left, 0o644))
	}
}

func wantDamage(t *testing.T, err error, object string) {
	t.Helper()
	if damage, ok := errors.AsType[*repo.DamageError](err); !ok || damage.Object != object || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want damage to %s", err, object)
	}
}

func find(t *testing.T, b repo.Backup, path string) (*backupSet, *entry) {
	set := b.(*backupSet)
	i := slices.IndexFunc(set.entries, func(e entry) bool { return e.path == path })
	if i < 0 {
		t.Fatalf("no %s", path)
	}
	return set, &set.entries[i]
}

// testDamage harms the objects that hold a large file, a small one and the label.
func (s *site) testDamage(t *testing.T, labels []string, large string) {
	for i, label := range []string{labels[0], labels[len(labels)-1]} {
		b, err := s.open(t).Open(t.Context(), label)
		must(t, err)
		for _, path := range []string{large, "global/pg_control", "backup_label"}[:3-2*i] {
			set, e := find(t, b, path)
			object := set.extent(e).object
			inObject := func(path string) bool { _, e := find(t, b, path); return e.size > 0 && set.extent(e).object == object }
			for name, harm := range harms {
				t.Run(path+" "+name, func(t *testing.T) {
					harm.apply(t, set.store.Locate(object))
					_, err := walked(t.Context(), b, 1<<20, inObject, nil)
					wantDamage(t, err, set.store.Locate(object))
				})
			}
		}
	}
	b, err := s.open(t).Open(t.Context(), labels[0])
	must(t, err)
	sound, err := walked(t.Context(), b, 1<<20, everything, nil)
	must(t, err)

	t.Run("the walk goes on", func(t *testing.T) {
		set, e := find(t, b, "global/pg_control")
		place := set.store.Locate(set.extent(e).object)
		flipAt(func(int) int { return int(e.offset + e.stored/2) }).apply(t, place)
		var damage []*repo.DamageError
		got, err := walked(t.Context(), b, 1<<20, everything, func(d *repo.DamageError) { damage = append(damage, d) })
		must(t, err)
		if len(damage) != 1 || got[e.path] != "" {
			t.Fatalf("reported %v", damage)
		}
		wantError(t, damage[0], place, e.path)
		got[e.path] = sound[e.path]
		sameTree(t, got, sound)
	})
	t.Run("each checksum counts by itself", func(t *testing.T) {
		for _, path := range []string{large, "global/pg_control"} {
			set, e := find(t, b, path)
			for _, sum := range []*digest{&e.sum, &e.storedSum} {
				if *sum != (digest{}) {
					sum[0]++
					_, err := walked(t.Context(), b, 1<<20, func(p string) bool { return p == path }, nil)
					sum[0]--
					wantDamage(t, err, set.store.Locate(set.extent(e).object))
				}
			}
		}
	})
	t.Run("the older backup is named", func(t *testing.T) {
		b, err := s.open(t).Open(t.Context(), labels[len(labels)-1])
		must(t, err)
		if set, e := find(t, b, large); e.mapSize != 0 {
			r := set.openBlocks(t.Context(), e, nil).(*blockReader)
			r.Close()
			oldest := slices.MinFunc(r.supers, func(a, b superBlock) int { return int(a.reference) - int(b.reference) })
			older := set.store.Locate(set.superExtent(e, oldest).object)
			harms["emptied"].apply(t, older)
			_, err = walked(t.Context(), b, 1<<20, everything, nil)
			wantDamage(t, err, older)
		}
	})
	t.Run("a lost connection is not damage", func(t *testing.T) {
		lost := &blob.AccessError{Place: "somewhere", Err: io.ErrUnexpectedEOF}
		for _, path := range []string{large, "global/pg_control", "backup_label"} {
			set, _ := find(t, b, path)
			broken, store := *set, far(set.store)
			store.wrap = func(_ string, r io.Reader) io.Reader {
				return io.MultiReader(io.LimitReader(r, 30), iotest.ErrReader(lost))
			}
			broken.store = store
			_, err := walked(t.Context(), &broken, 1<<20, func(p string) bool { return p == path }, func(d *repo.DamageError) { t.Error(d) })
			if !errors.Is(err, lost) {
				t.Errorf("%s: got %v", path, err)
			}
		}
	})
	t.Run("an interrupted walk is not a finished one", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		err := b.Walk(ctx, repo.Visitor{
			Want: func(repo.Entry) (bool, error) { return true, nil },
			Read: func(context.Context, repo.Entry, io.Reader) error { cancel(); return nil },
		})
		if cancel(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func (s *site) testLists(t *testing.T, labels []string) {
	stanza := s.stanza.Repo + "/backup/main/"
	use := func(t *testing.T, warnings *[]string) error {
		r, err := openStore(t, folder(t, s.stanza.Repo), warnings)
		if err != nil {
			return err
		}
		_, backupErr := r.Open(t.Context(), labels[2])
		_, archiveErr := r.Archive(t.Context(), 0)
		return errors.Join(backupErr, archiveErr)
	}
	for _, list := range []string{stanza + "backup.info", stanza + labels[2] + "/backup.manifest", s.stanza.Repo + "/archive/main/archive.info"} {
		for name, harm := range harms {
			t.Run(filepath.Base(list)+" "+name, func(t *testing.T) {
				harm.apply(t, list)
				var warnings []string
				if must(t, use(t, &warnings)); len(warnings) != 1 || !strings.HasPrefix(warnings[0], list+" ") || !strings.Contains(warnings[0], "copy") {
					t.Errorf("warned %q", warnings)
				}
				if name != "removed" {
					harm.apply(t, list+".copy")
					wantDamage(t, use(t, nil), list)
				}
			})
		}
	}
	t.Run("another backup's manifest", func(t *testing.T) {
		other, err := os.ReadFile(stanza + labels[1] + "/backup.manifest")
		must(t, err)
		harm(func([]byte) []byte { return other }).apply(t, stanza+labels[2]+"/backup.manifest")
		harms["removed"].apply(t, stanza+labels[2]+"/backup.manifest.copy")
		wantError(t, use(t, nil), "another backup", labels[1])
	})
	t.Run("a later format", func(t *testing.T) {
		for _, name := range []string{"backup.info", "backup.info.copy"} {
			harm(func(b []byte) []byte { copy(b, "PGBR007_"); return b }).apply(t, stanza+name)
		}
		err := use(t, nil)
		if wantError(t, err, "format 7"); failure.KindOf(err) != failure.Unsupported {
			t.Errorf("of the kind %q", failure.KindOf(err))
		}
	})
	t.Run("a missing parent", func(t *testing.T) {
		must(t, os.Rename(stanza+labels[1], stanza+"aside"))
		defer os.Rename(stanza+"aside", stanza+labels[1])
		infos, err := s.open(t).Backups(t.Context())
		must(t, errors.Join(err, infos[0].Problem))
		wantDamage(t, infos[1].Problem, stanza+labels[1])
		wantDamage(t, infos[2].Problem, stanza+labels[1])
	})
	t.Run("a label that is not listed", func(t *testing.T) {
		_, err := s.open(t).Open(t.Context(), "../main/"+labels[0])
		wantError(t, err, "has no backup")
	})
}

func (s *site) testPassphrase(t *testing.T) {
	for pass, words := range map[string]string{"": "is encrypted", "sesame": "does not open"} {
		t.Setenv("PGBACKREST_REPO1_CIPHER_PASS", pass)
		_, err := Recognise(t.Context(), folder(t, s.stanza.Repo), repo.Options{})
		if wantError(t, err, words, "PGBACKREST_REPO1_CIPHER_PASS"); isDamage(err) || failure.KindOf(err) != failure.Configuration {
			t.Errorf("%v is of the wrong kind", err)
		}
	}
}

// What pgBackRest itself has noted, or could not do.
func TestFlawedBackups(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs PostgreSQL 15")
	}
	s := newSite(t, pgtest.Major(t, 15), oldProgram(t), "compress-type=lz4", "repo1-bundle=y")
	s.begin(t)
	s.Exec("create table t as select generate_series(1, 1000) n")
	table := s.Value("select pg_relation_filepath('t')")
	s.Stop()
	offline := s.backup(t, "full", "--no-online")
	flipAt(func(int) int { return 5000 }).apply(t, s.Path(table))
	s.Start()
	flawed := s.backup(t, "full")
	beta := s.backup(t, "full", "--repo1-block", "--beta")
	s.Stop()

	var warnings []string
	r, err := openStore(t, folder(t, s.stanza.Repo), &warnings)
	must(t, err)
	infos, err := r.Backups(t.Context())
	must(t, errors.Join(err, infos[1].Problem))
	wantError(t, infos[0].Problem, offline, "--no-online")
	if s.compare(t, r, flawed); len(warnings) != 1 || !strings.Contains(warnings[0], table) {
		t.Errorf("warned %q", warnings)
	}
	if strings.Contains(s.run(t, "version"), "2.45") {
		_, err = r.Open(t.Context(), beta)
		wantError(t, err, "beta", "2.45")
	}
	s.fetchWith(t, r)
}
