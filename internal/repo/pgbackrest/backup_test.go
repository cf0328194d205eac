package pgbackrest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// Small super blocks give small files maps with every feature.
var inBlocks = []string{"repo1-bundle=y", "repo1-block=y", "repo1-block-size-super=32KiB", "repo1-block-size-super-full=64KiB", "repo1-bundle-limit=200KiB"}

// scribble changes files that the server ignores in all the ways that a block map can tell.
func (s *site) scribble(t *testing.T, round int) {
	random := rand.New(rand.NewPCG(1, uint64(round)))
	noise := func(p []byte) {
		for i := range p {
			p[i] = byte(random.Uint32() % 128)
		}
	}
	for i, size := range []int{40_000, 50_000, 60_000, 100_001, 150_000, 400_000, 1_500_000} {
		name := fmt.Sprint("extra", i)
		data, err := os.ReadFile(s.Path(name))
		if err != nil {
			data = make([]byte, size)
			noise(data)
		}
		for range random.IntN(8) {
			at := random.IntN(len(data))
			noise(data[at:min(len(data), at+1+random.IntN(size/6))])
		}
		switch random.IntN(4) {
		case 0:
			data = data[:len(data)*9/10]
		case 1:
			data = data[:(len(data)*9/10)&^8191]
		case 2:
			data = append(data, data[:len(data)/7]...)
		}
		s.WriteFile(name, string(data))
	}
}

// furnish gives a stopped cluster links and awkward names.
func (s *site) furnish(t *testing.T) {
	elsewhere := pgtest.Dir(t)
	for _, name := range []string{"pg_wal", "pg_hba.conf", "pg_xact"} {
		must(t, os.Mkdir(elsewhere+"/for-"+name, 0o700))
		must(t, os.Rename(s.Path(name), elsewhere+"/for-"+name+"/"+name))
		must(t, os.Symlink(elsewhere+"/for-"+name+"/"+name, s.Path(name)))
	}
	pgtest.Give(t, elsewhere)
	s.WriteFile(`a=1 "b"={}\ [é]`+"\t\r", "odd")
	s.WriteFile("empty", "")
	must(t, os.MkdirAll(s.Path("hollow", "inside"), 0o750))
	must(t, os.Chmod(s.Path("empty"), 0o640))
}

// The test of one repository of every feature, which its subtests share.
func TestRepository(t *testing.T) {
	s := newSite(t, pgtest.Newest(t), pgtest.Tool(t, "pgbackrest"), slices.Concat(inBlocks, encrypted, []string{"compress-type=zst"})...)
	s.furnish(t)
	s.begin(t)
	space := pgtest.Dir(t)
	s.Exec("create tablespace far location '"+space+"'", "create table t tablespace far as select n, md5(n::text) from generate_series(1, 8000) n",
		"create unlogged table u as select 1 n")
	var labels []string
	for round, kind := range []string{"full", "diff", "incr"} {
		s.Exec(fmt.Sprintf("update t set md5 = 'x' where n %% 2500 = %d", round))
		s.scribble(t, round)
		labels = append(labels, s.backup(t, kind))
	}
	oid, err := strconv.Atoi(s.Value("select oid from pg_tablespace where spcname = 'far'"))
	must(t, err)
	table := s.Value("select pg_relation_filepath('t')")
	s.Stop()
	newest := labels[2]

	t.Run("the files are those that pgBackRest restores", func(t *testing.T) {
		for _, label := range labels {
			s.compare(t, s.open(t), label)
		}
	})
	t.Run("the list is pgBackRest's", func(t *testing.T) { s.compareInfo(t) })
	t.Run("tablespaces", func(t *testing.T) {
		b, err := s.open(t).Open(t.Context(), newest)
		must(t, err)
		if got, want := b.Tablespaces(), []backup.Tablespace{{OID: wal.OID(oid), Path: space}}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
	t.Run("one table costs its own bytes", func(t *testing.T) {
		store := folder(t, s.stanza.Repo)
		r, err := openStore(t, store, nil)
		must(t, err)
		b, err := r.Open(t.Context(), labels[0])
		must(t, err)
		before := store.BytesRead()
		got, err := walked(t.Context(), b, 1<<20, func(path string) bool { return path == table }, nil)
		must(t, err)
		object, err := os.Stat(filepath.Join(s.stanza.Repo, "backup/main", labels[0], table+".pgbi"))
		must(t, err)
		if read := store.BytesRead() - before; len(got) != 1 || read != object.Size() {
			t.Errorf("read %d bytes for %v, want %d", read, got, object.Size())
		}
	})
	t.Run("a remote store gets few requests", func(t *testing.T) {
		store := far(folder(t, s.stanza.Repo))
		r, err := openStore(t, store, nil)
		must(t, err)
		b, err := r.Open(t.Context(), newest)
		must(t, err)
		store.opens.Store(0)
		got, err := walked(t.Context(), b, 1<<20, everything, nil)
		must(t, err)
		sameTree(t, got, s.restored(t, newest))
		if n := store.opens.Load(); n > 25 || len(got) < 250 {
			t.Errorf("%d requests for %d entries", n, len(got))
		}
	})
	t.Run("damage", func(t *testing.T) { s.testDamage(t, labels, table) })
	t.Run("lists", func(t *testing.T) { s.testLists(t, labels) })
	t.Run("passphrase", s.testPassphrase)
	t.Run("places", func(t *testing.T) { s.testPlaces(t, newest) })
	t.Run("archive", s.testArchive)
	t.Run("restore_command", s.testRestoreCommand)
}

func (s *site) compareInfo(t *testing.T) {
	var stanzas []struct {
		DB []struct {
			ID       int
			SystemID uint64      `json:"system-id"`
			Version  wal.Version `json:",string"`
		}
		Backup []struct {
			Label, Type, Prior string
			Archive            struct{ Start string }
			LSN                struct{ Start, Stop wal.LSN }
			Timestamp          struct{ Start, Stop int64 }
			Database           struct{ ID int }
			Info               struct {
				Size       int64
				Repository struct{ Delta int64 }
			}
		}
	}
	must(t, json.Unmarshal([]byte(s.run(t, "info", "--output=json")), &stanzas))
	var want []repo.Info
	for _, b := range stanzas[0].Backup {
		db := stanzas[0].DB[b.Database.ID-1]
		timeline, _, _ := wal.SegmentSize(1 << 20).ParseName(b.Archive.Start)
		want = append(want, repo.Info{
			Label: b.Label, Type: map[byte]repo.Type{'F': repo.Full, 'D': repo.Differential, 'I': repo.Incremental}[b.Label[len(b.Label)-1]],
			Parent: b.Prior, SystemID: db.SystemID, Version: db.Version, Timeline: timeline, Start: b.LSN.Start, End: b.LSN.Stop,
			Began: time.Unix(b.Timestamp.Start, 0), Ended: time.Unix(b.Timestamp.Stop, 0), Bytes: b.Info.Size, StoredBytes: b.Info.Repository.Delta,
			Superseded: db.SystemID != stanzas[0].DB[len(stanzas[0].DB)-1].SystemID,
		})
	}
	got, err := s.open(t).Backups(t.Context())
	must(t, err)
	if len(want) == 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

type form struct {
	compression, layout string
	encrypted           bool
	format              int
	debian              bool // the distribution's older pgBackRest, with PostgreSQL 15
}

var layouts = map[string][]string{"files": nil, "hardlinks": {"repo1-hardlink=y"}, "bundles": {"repo1-bundle=y"}, "blocks": inBlocks}

// forms returns a few that cover each choice once, or with PGAHEAD_SOAK all.
func forms() []form {
	if !pgtest.Soak() {
		return []form{{"gz", "blocks", true, 6, false}, {"lz4", "files", false, 5, false}, {"bz2", "bundles", true, 5, true}, {"none", "blocks", false, 5, false}}
	}
	all := []form{{"lz4", "hardlinks", false, 5, false}}
	for _, compression := range []string{"none", "gz", "lz4", "zst", "bz2"} {
		for _, layout := range []string{"files", "bundles", "blocks"} {
			all = append(all, form{compression, layout, false, 5, false}, form{compression, layout, true, 6, false})
			if layout != "blocks" {
				all = append(all, form{compression, layout, layout == "files", 5, true})
			}
		}
	}
	return all
}

// leaveUnfinished leaves a full backup that the next one resumes.
func (s *site) leaveUnfinished(t *testing.T) {
	s.scribble(t, 1000)
	must(t, os.Remove(filepath.Join(s.stanza.Repo, "backup/main", s.backup(t, "full"), manifestFile)))
}

func oldProgram(t *testing.T) string {
	program, err := exec.LookPath("pgbackrest")
	must(t, err)
	return program
}

func TestForms(t *testing.T) {
	if testing.Short() {
		t.Skip("each form needs its own repository")
	}
	majors := pgtest.Majors(t)
	for i, f := range forms() {
		pg, program, create := majors[i%len(majors)], pgtest.Tool(t, "pgbackrest"), []string{fmt.Sprint("--repo1-format=", f.format)}
		if f.debian {
			pg, program, create = pgtest.Major(t, 15), oldProgram(t), nil
		}
		t.Run(fmt.Sprint(f, " ", pg), func(t *testing.T) {
			settings := append([]string{"compress-type=" + f.compression}, layouts[f.layout]...)
			if f.encrypted {
				settings = append(settings, encrypted...)
			}
			s := newSite(t, pg, program, settings...)
			s.begin(t, create...)
			var labels []string
			kinds := []string{"full", "incr"}
			if pgtest.Soak() {
				if s.leaveUnfinished(t); f.layout == "blocks" {
					kinds = append(kinds, "incr", "diff", "incr", "incr", "incr")
				}
			}
			for round, kind := range kinds {
				s.scribble(t, 10*i+round)
				labels = append(labels, s.backup(t, kind, "--archive-copy"))
			}
			s.Stop()
			s.compare(t, s.open(t), labels[len(labels)-1])
			s.compareInfo(t)
			s.compareWAL(t, 0)
			s.testDamage(t, labels, "extra6")
		})
	}
}
