package walg

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

type checked struct {
	Backup      string
	Recoverable time.Time `json:"recoverable_time"`
	TempBytes   int64     `json:"temp_bytes"`
}

func (c copied) check(t *testing.T, args ...string) (got checked, status int) {
	out := pgtest.Pgahead(t, append([]string{"restore", "--check", "--json", "--repo", c.dir}, args...)...)
	if must(0, json.Unmarshal([]byte(out.Stdout), &got)); out.Status > 1 {
		t.Errorf("%+v", out)
	}
	return got, out.Status
}

// TestCheckIsNeverWrong breaks each object in three ways. Outside the soak the seed picks
// a share of these.
func TestCheckIsNeverWrong(t *testing.T) {
	c := copyFixture(t)
	old := must(open(t, c.dir).Open(t.Context(), c.labels[0])).Tablespaces()[0].Path
	restored := func(t *testing.T, args ...string) repotest.Files {
		dir := pgtest.Dir(t)
		args = append([]string{"restore", "-D", dir + "/data", "--repo", c.dir, "--archive-mode=off", "--tablespace-mapping", old + "=" + dir + "/space"}, args...)
		if out := pgtest.Pgahead(t, args...); out.Status != 0 {
			t.Fatalf("%+v", out)
		}
		// These hold the time and the places.
		files := repotest.Tree(dir+"/data").Without("global/pg_control", "postgresql.auto.conf", "tablespace_map.old")
		maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasPrefix(name, "pg_wal/") })
		return files
	}
	sound, status := c.check(t)
	full, _ := c.check(t, "--backup", c.labels[0])
	if status != 0 || sound.TempBytes <= full.TempBytes {
		t.Fatalf("status %d; want the unpacked deltas to count: %+v, %+v", status, sound, full)
	}
	want, objects := restored(t), repotest.Tree(c.dir)
	segments := must(filepath.Glob(filepath.Join(c.dir, walFolder, "????????????????????????.*")))
	segments = slices.DeleteFunc(segments, func(name string) bool { return strings.Contains(name, ".backup") })
	turn := pgtest.Seed(t)
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		for _, harm := range slices.Sorted(maps.Keys(repotest.Harms)) {
			if turn++; objects[name] == repotest.Directory || turn%7 != 0 && !pgtest.Soak() {
				continue
			}
			t.Run(harm+" "+name, func(t *testing.T) {
				path := filepath.Join(c.dir, name)
				repotest.Alter(t, path, repotest.Harms[harm])
				got, status := c.check(t)
				if status != 0 {
					return
				}
				files := restored(t)
				// The loss of the newest segment or backup leaves no trace.
				_, gone := os.Stat(path)
				switch {
				case gone != nil && path == slices.Max(segments) && got.Recoverable.Before(sound.Recoverable):
				case gone != nil && strings.HasSuffix(name, sound.Backup+sentinelSuffix) && got.Recoverable.Equal(sound.Recoverable):
				case got.Backup != sound.Backup || !got.Recoverable.Equal(sound.Recoverable):
					t.Errorf("passed with %+v, and the sound one with %+v", got, sound)
				default:
					repotest.Same(t, files, want)
				}
			})
		}
	}
}

func TestSpans(t *testing.T) {
	c := copyFixture(t)
	list := func() (got struct {
		Spans []struct {
			End string `json:"end_lsn"`
		}
		Problem string `json:"wal_problem"`
	}) {
		must(0, json.Unmarshal([]byte(pgtest.Pgahead(t, "backups", "--json", "--repo", c.dir).Stdout), &got))
		return got
	}
	whole := must(filepath.Glob(filepath.Join(c.dir, walFolder, "000000010000000000000011.*")))[0]
	must(0, os.Rename(whole, strings.TrimSuffix(whole, filepath.Ext(whole))+".partial"+filepath.Ext(whole)))
	if got := list(); len(got.Spans) < 2 || got.Spans[0].End != "0/1200000" {
		t.Errorf("want a span to end in the partial segment: %+v", got)
	}
	setenv(t, "WALG_LIBSODIUM_KEY="+strings.Repeat("x", 32))
	if got := list(); len(got.Spans) != 0 || !strings.Contains(got.Problem, "WALG_LIBSODIUM_KEY") {
		t.Errorf("with a key that does not fit: %+v", got)
	}
}
