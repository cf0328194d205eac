package waltool_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// The archive has a promotion in mid-segment, and both timelines written on.
func TestVerify(t *testing.T) {
	pg := pgtest.Newest(t)
	primary := pgtest.New(t, pg, pgtest.Options{})
	archive := primary.Archive()
	primary.Start()
	standby := primary.Backup("--write-recovery-conf")
	standby.Start()
	fill(primary)
	standby.WaitUntil("select pg_last_wal_replay_lsn() >= '" + flushed(primary) + "'")
	standby.Exec("select pg_promote()")
	for _, c := range []*pgtest.Cluster{primary, standby} {
		for range 5 {
			fill(c)
		}
		c.Exec("select pg_switch_wal()", "insert into filler select * from filler limit 100")
		c.SwitchWAL()
		c.Crash()
	}
	stranger := pgtest.New(t, pg, pgtest.Options{Fresh: true})
	foreign, err := os.ReadFile(segments(t, stranger.Path("pg_wal"), 1)[0])
	must(t, err)

	sound := result[waltool.Verdict](t, 0, "verify", archive)
	if s := sound.Stretches; len(s) != 2 || fmt.Sprint(s[0].Timelines, s[1].Timelines) != "[1 2] [1]" ||
		s[0].Records != int64(len(dump(t, archive))) || !s[0].LastCommit.After(s[0].FirstCommit) {
		t.Fatalf("the sound archive has %+v", sound)
	}
	run(t, 0, "verify", primary.Dir)
	run(t, 0, "verify", standby.Dir)

	// Each damage returns the kind of problem that it is.
	type damage func(path string) string
	change := func(f func([]byte) []byte) damage {
		return func(path string) string { rewrite(t, path, f); return "damage" }
	}
	remove := func(path string) string { must(t, os.Remove(path)); return "gap" }
	flip := change(func(b []byte) []byte { b[50_000] ^= 1; return b })
	damages := map[string]damage{
		"removed": remove, "flipped": flip,
		"empty":       change(func([]byte) []byte { return nil }),
		"half":        change(func(b []byte) []byte { return b[:len(b)/2] }),
		"zeroed":      change(func(b []byte) []byte { return make([]byte, len(b)) }),
		"zeroed page": change(func(b []byte) []byte { clear(b[8192:16384]); return b }),
		"foreign":     change(func([]byte) []byte { return foreign }),
		"cut gzip": func(path string) string {
			must(t, exec.Command("gzip", "-1", path).Run())
			return change(func(b []byte) []byte { return b[:len(b)/2] })(path + ".gz")
		},
	}
	check := func(what, dir string, want []string, args ...string) {
		pgtest.Give(t, dir)
		var got []string
		v := result[waltool.Verdict](t, 1, append([]string{"verify", dir}, args...)...)
		for _, p := range v.Problems {
			got = append(got, p.Kind+" "+strings.TrimSuffix(p.File, ".gz"))
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s: got %+v, want %q", what, v.Problems, want)
		}
		must(t, os.RemoveAll(dir))
	}
	for what, harm := range damages {
		for _, args := range [][]string{nil, {"--memory", "1MB"}} {
			dir := copyDir(t, archive)
			old, current := segments(t, dir, 1), segments(t, dir, 2)
			victims := []string{old[len(old)-4], current[2], current[4]}
			if what != "removed" {
				victims = append(victims, current[5], current[len(current)-1])
			}
			var want []string
			for _, path := range victims {
				want = append(want, harm(path)+" "+filepath.Base(path))
			}
			pgtest.Give(t, dir)
			if out := run(t, 1, append([]string{"stats", dir}, args...)...); !strings.Contains(out.Stderr, filepath.Base(current[2])) {
				t.Errorf("%s: stats says %s", what, out.Stderr)
			}
			check(what, dir, want, args...)
		}
	}

	dir := copyDir(t, archive)
	current := segments(t, dir, 2)
	flip(current[1])
	remove(current[2])
	remove(current[3])
	check("a gap after damage", dir, []string{"damage " + filepath.Base(current[1]), "gap " + filepath.Base(current[2])})

	dir = copyDir(t, archive)
	first := segments(t, dir, 2)[0]
	check("the segment of the fork", dir, []string{remove(first) + " " + filepath.Base(first)})

	dir = copyDir(t, archive)
	remove(dir + "/00000002.history")
	check("no history", dir, []string{"history 00000002.history"})

	dir = copyDir(t, archive)
	old := segments(t, dir, 1)
	remove(old[len(old)-3])
	pgtest.Give(t, dir)
	run(t, 0, "verify", dir, "--timeline", "2")
	if text := run(t, 1, "verify", dir, "--timeline", "1").Stdout; !strings.Contains(text, "gap: "+filepath.Base(old[len(old)-3])) {
		t.Error(text)
	}
}
