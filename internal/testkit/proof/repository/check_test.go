package repository

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

func check(t *testing.T, status int, args ...string) summary {
	t.Helper()
	return run(t, status, append([]string{"restore", "--check"}, args...)...)
}

// TestCheckIsNeverWrong breaks each object of a repository in three ways. Outside the
// soak the seed picks one way for each.
func TestCheckIsNeverWrong(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	stanza, err := c.NewStanza(pgtest.Tool(t, "pgbackrest"), pgtest.Dir(t), "main", "compress-type=zst", "repo1-bundle=y", "repo1-block=y")
	must(t, err)
	c.Start()
	must(t, stanza.Create(ctx))
	c.Exec("create table marks (name text)", "create table big as select n, md5(n::text) from generate_series(1, 40000) n")
	for _, kind := range []string{"full", "incr"} {
		_, err = stanza.Backup(ctx, kind)
		must(t, err)
		c.Exec("update big set n = -n where n % 1000 = 0", "insert into marks values ('"+kind+"')")
		c.SwitchWAL()
	}
	c.Exec("insert into marks values ('last')")
	c.SwitchWAL()
	c.Crash()
	// The references, by the moment that they reach. The last segment may be gone without trace.
	references := map[time.Time]*cluster{}
	addReference := func(repository string) {
		dir := absent(t)
		must(t, stanza.Restore(ctx, dir, "--repo1-path="+repository))
		theirs := pgtest.At(t, c.Install, dir)
		theirs.Open()
		references[check(t, 0, "--repo", repository).Recoverable] = theirs
	}
	addReference(stanza.Repo)
	var objects []string
	must(t, fs.WalkDir(os.DirFS(stanza.Repo), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			objects = append(objects, name)
		}
		return err
	}))
	segments := slices.DeleteFunc(slices.Clone(objects), func(name string) bool {
		return !strings.HasPrefix(name, "archive/") || !strings.HasSuffix(name, ".zst")
	})
	shorter := copyOf(t, stanza.Repo)
	must(t, os.Remove(filepath.Join(shorter, slices.Max(segments))))
	addReference(shorter)
	bundles, err := filepath.Glob(filepath.Join(shorter, "backup/main/*I/bundle/*"))
	must(t, err)
	for _, bundle := range bundles {
		must(t, os.Remove(bundle))
	}
	if got := check(t, 1, "--repo", shorter); len(got.Findings) == 0 || len(got.Findings) > len(bundles) {
		t.Errorf("want a finding for each of %d bundles at most:\n%s", len(bundles), got.output)
	}

	random, failures := rand.New(rand.NewPCG(pgtest.Seed(t), 2)), 0
	for _, object := range objects {
		ways := []string{"flip", "cut", "remove"}
		if os.Getenv("PGAHEAD_SEEDS") == "" {
			ways = ways[random.IntN(3):][:1]
		}
		for _, way := range ways {
			repository := copyOf(t, stanza.Repo)
			path := filepath.Join(repository, object)
			switch size := treeSize(t, path); way {
			case "flip":
				flip(t, path, random.Int64N(size))
			case "cut":
				must(t, os.Truncate(path, random.Int64N(size)))
			case "remove":
				must(t, os.Remove(path))
			}
			var got summary
			out := pgtest.Pgahead(t, "restore", "--check", "--repo", repository, "--json")
			must(t, json.Unmarshal([]byte(out.Stdout), &got))
			t.Logf("%s %s: status %d", way, object, out.Status)
			if theirs := references[got.Recoverable]; out.Status == 0 && theirs != nil {
				dir := absent(t)
				restore(t, 0, dir, "--repo", repository)
				opensAs(t, dir, theirs)
				must(t, os.RemoveAll(dir))
			} else if failures++; out.Status != 1 || len(got.Findings) == 0 {
				t.Errorf("%s %s: %+v", way, object, out)
			}
			must(t, os.RemoveAll(repository))
		}
	}
	if failures < 4 {
		t.Errorf("only %d of %d objects mattered", failures, len(objects))
	}
}

func TestCheck(t *testing.T) {
	t.Parallel()
	for _, checksums := range []bool{true, false} {
		parallel(t, map[bool]string{true: "with checksums", false: "without"}[checksums], func(t *testing.T) { testCheck(t, checksums) })
	}
}

func testCheck(t *testing.T, checksums bool) {
	s := startSite(t, pgtest.Options{Full: !checksums, NoChecksums: !checksums})
	s.Exec("create table quiet as select generate_series(1, 1000) n", "create table big as select n, repeat('x', 400) pad from generate_series(1, 20000) n")
	quiet := s.FileOf("quiet")
	s.backUp("older")
	s.backUp("newer", "--no-manifest")
	s.Exec("vacuum big") // without checksums its records need the backup's pages
	for _, name := range []string{"a", "b", "c", "d", "the very last"} {
		s.SwitchWAL()
		s.mark(name)
	}
	s.finish()
	segments, err := filepath.Glob(filepath.Join(s.archive, "0000000100000000????????"))
	must(t, err)
	file := filepath.Join(pgtest.Dir(t), "pgahead.prom")
	gauge := func(name string) string {
		text, err := os.ReadFile(file)
		must(t, err)
		_, rest, _ := strings.Cut(string(text), "\npgahead_check_"+name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}

	sound := check(t, 0, s.flags("--max-age=1d", "--metrics-file", file)...)
	if !sound.Passed || sound.Backup != "newer" || time.Since(sound.Recoverable) > time.Hour || sound.TempBytes > sound.Bytes/5 || !slices.Contains(sound.Unchecked, quiet) || gauge("success") != "1" {
		t.Errorf("success is %s:\n%s", gauge("success"), sound.output)
	}
	if tight := check(t, 0, s.flags("--memory=2MB")...); !tight.Recoverable.Equal(sound.Recoverable) {
		t.Errorf("with little memory:\n%s", tight.output)
	}
	check(t, 1, s.flags("--max-age=1ms")...).says(t, `"stale"`)
	check(t, 2, s.flags("--metrics-file", filepath.Join(absent(t), "pgahead.prom"))...).says(t, "cannot write the metrics")
	if check(t, 2, "--repo", absent(t), "--metrics-file", file); gauge("success") != "0" {
		t.Error("a failure to check has left the last success standing")
	}

	backups := copyOf(t, s.backups)
	flip(t, filepath.Join(backups, "newer", quiet), page.Size+13) // in the header
	got := check(t, 1, "--repo", backups, "--archive", s.archive)
	if got.says(t, "block 1 of "+quiet); len(got.Safe) != 1 || got.Safe[0].Backup != "older" || !got.Recoverable.Equal(sound.Recoverable) {
		t.Errorf("want all to be safe with the older backup:\n%s", got.output)
	}

	archive := copyOf(t, s.archive)
	at := func(back int) string { return filepath.Join(archive, filepath.Base(segments[len(segments)-back])) }
	last, err := os.ReadFile(at(1))
	must(t, err)
	flags := []string{"--repo", s.backups, "--archive", archive}
	flip(t, at(1), int64(len(bytes.TrimRight(last, "\x00"))-1)) // in the record that ends the segment
	check(t, 1, flags...).says(t, "ends in a record that is damaged")
	flip(t, at(1), int64(bytes.Index(last, []byte("the very last"))))
	if got := check(t, 1, flags...); !got.Recoverable.Before(sound.Recoverable) || got.Recoverable.IsZero() {
		t.Errorf("want the commit before the last:\n%s", got.output)
	}
	must(t, os.Remove(at(5)))
	must(t, os.Truncate(at(3), 5000))
	check(t, 1, flags...).says(t, filepath.Base(at(5)), filepath.Base(at(3)))
}

func TestListOfBackups(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.backUp("first")
	s.mark("a")
	s.SwitchWAL()
	s.mark("lost")
	lost := s.Value("select pg_walfile_name(pg_current_wal_insert_lsn())")
	s.backUp("second", "--format=tar")
	s.mark("b")
	s.backUp("third")
	s.mark("c")
	s.finish()
	must(t, os.Remove(filepath.Join(s.archive, lost)))

	var got struct {
		Backups []struct {
			Label, Type string
			Bytes       int64
		}
		Spans []struct {
			Backup string
			To     time.Time
		}
	}
	flags := []string{"--repo", s.backups, "--archive", s.archive}
	must(t, json.Unmarshal([]byte(pgtest.Pgahead(t, append([]string{"backups", "--json"}, flags...)...).Stdout), &got))
	if len(got.Backups) != 3 || got.Backups[1].Label != "second" || got.Backups[1].Type != "full" || got.Backups[1].Bytes == 0 || len(got.Spans) != 2 {
		t.Fatalf("%+v", got)
	}
	for i, want := range []summary{check(t, 1, append(flags, "--backup=first")...), check(t, 0, append(flags, "--backup=second")...)} {
		if span := got.Spans[i]; span.Backup != want.Backup || !span.To.Equal(want.Recoverable) {
			t.Errorf("the span is %+v, and a check says:\n%s", span, want.output)
		}
	}
}
