package verify_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/verify"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, c *pgtest.Cluster, config aio.Config) verify.Result {
	t.Helper()
	engine, err := aio.New(config)
	must(t, err)
	defer engine.Close()
	result, err := verify.Run(t.Context(), verify.Options{DataDir: c.Dir, Engine: engine})
	must(t, err)
	return result
}

// A place is a file and a block in it.
type place struct {
	file  string
	block uint32
}

func expect(t *testing.T, what string, got []verify.Problem, want ...place) {
	t.Helper()
	if len(got) != len(want) || slices.ContainsFunc(got, func(p verify.Problem) bool { return !slices.Contains(want, place{p.File, p.Block}) }) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// table makes a table of about 90 pages and returns its file.
func table(c *pgtest.Cluster, name, options string) string {
	c.Exec("create table " + name + " " + options + " as select generate_series(1, 20000) n")
	return c.FileOf(name)
}

// flip changes a byte that only a checksum guards.
func flip(c *pgtest.Cluster, p place) place {
	c.Flip(p.file, int64(p.block)*page.Size+5000)
	return p
}

func TestAgreesWithPgChecksums(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartFull(t, pg)
		c.Exec("create tablespace far location '" + pgtest.Dir(t) + "'")
		near, far := table(c, "near", ""), table(c, "far", "tablespace far")
		c.Exec("vacuum near", "create unlogged table u (n int primary key)")
		index := c.FileOf("u_pkey")
		c.Stop()
		c.Resize(near, 100*page.Size)

		r, theirs := run(t, c, aio.Config{}), c.Run("pg_checksums", "--check")
		if ours := regexp.MustCompile(fmt.Sprintf(`Files scanned: +%d\nBlocks scanned: +%d\n`, r.Files, r.Pages)); !ours.MatchString(theirs) {
			t.Errorf("we have %s and pg_checksums %s", ours, theirs)
		}
		if r.State != verify.Stopped || !r.Checksums || r.EmptyPages == 0 || len(r.Problems)+len(r.Pending)+len(r.Skipped) > 0 {
			t.Errorf("a sound cluster gives %+v", r)
		}

		var want []place
		for _, p := range []place{{near, 0}, {near, 31}, {near, 32}, {near + "_vm", 0}, {near + "_fsm", 2}, {far, 88}, {index, 0}, {index + "_init", 0}, {"global/1262", 0}} {
			want = append(want, flip(c, p))
		}
		_, err := c.Cluster.Run(t.Context(), "pg_checksums", "--check")
		if err == nil || strings.Count(err.Error(), "checksum verification failed") != len(want) {
			t.Errorf("pg_checksums: %v", err)
		}
		c.Patch(near, 5*page.Size, make([]byte, 512)) // which pg_checksums takes for an empty page
		r = run(t, c, aio.Config{})
		expect(t, "problems", r.Problems, append(want, place{near, 5})...)
		expect(t, "pending", r.Pending)
	})
}

func TestEveryConfigurationGivesOneResult(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Full: true})
	want := []place{flip(c, place{"base/1/1255", 0}), flip(c, place{"base/5/1255", 33})}
	pages := run(t, c, aio.Config{}).Pages
	for i, config := range []aio.Config{
		{Method: aio.Sync}, {Method: aio.Worker, Direct: aio.DirectOn}, {Direct: aio.DirectOn, CombineLimit: 1 << 20},
		{Direct: aio.DirectOff, CombineLimit: 8 << 10}, {Concurrency: aio.Synchronous, CombineLimit: 24 << 10},
	} {
		engine, err := aio.New(config)
		must(t, err)
		r, err := verify.Run(t.Context(), verify.Options{DataDir: c.Dir, Engine: engine, Jobs: i + 1, Memory: int64(i%3) << 19})
		must(t, errors.Join(err, engine.Close()))
		expect(t, fmt.Sprintf("%+v", config), r.Problems, want...)
		if r.Pages != pages {
			t.Errorf("%+v: %d pages in place of %d", config, r.Pages, pages)
		}
	}
}

func TestHeadersWithoutChecksums(t *testing.T) {
	const file = "base/5/1255"
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Full: true, NoChecksums: true})
	for block, offset := range []int64{10, 13, 15, 17, 18} {
		c.Flip(file, int64(block)*page.Size+offset)
	}
	c.Patch(file, 5*page.Size, make([]byte, 512))
	c.Patch(file, 6*page.Size, make([]byte, page.Size))
	r := run(t, c, aio.Config{})
	expect(t, "problems", r.Problems, place{file, 0}, place{file, 1}, place{file, 2}, place{file, 3}, place{file, 4}, place{file, 5}, place{file, 6})
	if r.Checksums {
		t.Error("the cluster has no checksums")
	}
}

func TestLengthsAndSegments(t *testing.T) {
	const segment = 1 << 17
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Full: true})
	p := (*page.Page)(c.ReadFile("base/5/1255"))
	p.SetChecksum(segment)
	c.WriteFile("base/5/900", string(make([]byte, page.Size+100)))
	c.WriteFile("base/5/901", string(make([]byte, 2*page.Size)))
	c.WriteFile("base/5/901.1", string(p[:])+string(p[:]))
	c.WriteFile("base/5/902.1", string(p[:]))
	c.WriteFile("base/5/1255.1", "") // as truncation leaves them
	c.WriteFile("base/5/1255.2", "")
	want := []place{{"base/5/900", 1}, {"base/5/901", 2}, {"base/5/901.1", 1}, {"base/5/902", 0}}
	if !testing.Short() {
		c.WriteFile("base/5/903", "")
		c.Resize("base/5/903", (segment+1)*page.Size)
		want = append(want, place{"base/5/903", segment})
	}
	r := run(t, c, aio.Config{})
	expect(t, "problems", r.Problems, want...)
	if len(r.Problems) > 2 && r.Problems[2].ForkBlock != segment+1 {
		t.Error(r.Problems[2])
	}
}

func TestReadErrorsCostOnlyTheirPage(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Full: true})
	after := flip(c, place{"base/5/1255", 8})
	r := run(t, c, aio.Config{Intercept: func(call aio.Call, next func(aio.Call) (int, error)) (int, error) {
		const bad = 7*page.Size + 512
		switch {
		case call.Kind == aio.Open && call.Path == c.Path("base/5/1249"):
			return 0, &fs.PathError{Op: "open", Path: call.Path, Err: syscall.EACCES}
		case call.Kind == aio.Read && call.Path == c.Path("base/5/1255") && call.Offset <= bad && bad < call.Offset+int64(call.Length):
			return 0, syscall.EIO
		}
		return next(call)
	}})
	expect(t, "problems", r.Problems, place{"base/5/1249", 0}, place{"base/5/1255", 7}, after)
}

func TestCancelAndRefusal(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Full: true})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := verify.Run(ctx, verify.Options{DataDir: c.Dir, Progress: func(int64, int64) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	must(t, os.Remove(c.Path("PG_VERSION")))
	if _, err := verify.Run(t.Context(), verify.Options{DataDir: c.Dir}); !errors.Is(err, verify.ErrRefused) {
		t.Errorf("no data directory: %v", err)
	}
}
