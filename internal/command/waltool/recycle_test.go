package waltool_test

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

func TestACrashWhileRecycling(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "wal_keep_size=1GB")
	for i := range 8 {
		if fill(c); i == 3 {
			c.Exec("checkpoint")
		}
	}
	c.Crash()
	files := segments(t, c.Path("pg_wal"), 1)
	redo := slices.Index(files, c.Path("pg_wal/"+c.ControlData()["Latest checkpoint's REDO WAL file"]))
	must(t, os.Rename(files[redo-1], c.Path("pg_wal/0000000100000000000000F0")))
	must(t, os.Remove(files[redo-3]))
	for _, args := range [][]string{{"verify", c.Dir}, {"verify", c.Path("pg_wal")}, {"stats", c.Dir}, {"dump", c.Dir}} {
		run(t, 0, args...)
	}
	gaps := func(what string, want int, args ...string) {
		t.Helper()
		problems := result[waltool.Verdict](t, 1, append([]string{"verify"}, args...)...).Problems
		if n := len(slices.DeleteFunc(slices.Clone(problems), func(p waltool.Problem) bool { return p.Kind != "gap" })); n != want {
			t.Errorf("%s: got %+v, want %d gaps", what, problems, want)
		}
	}
	var first wal.LSN
	_, first, _ = segmentSize.ParseName(filepath.Base(files[0]))
	gaps("from an earlier start", 2, c.Dir, "--start", first.String())

	archive := pgtest.Dir(t)
	for _, path := range segments(t, c.Path("pg_wal"), 1)[:redo] {
		must(t, os.Link(path, filepath.Join(archive, filepath.Base(path))))
	}
	gaps("an archive", 2, archive)

	must(t, os.Remove(files[redo+2]))
	gaps("after the redo point", 1, c.Dir)
	must(t, os.Remove(files[redo]))
	gaps("at the redo point", 2, c.Dir)
}

const segmentSize wal.SegmentSize = 1 << 20

// putSegment writes, under the name of the n-th segment, a record and a switch
// that belong to the segment of.
func putSegment(t *testing.T, dir string, n, of int) {
	start := wal.LSN(of) * wal.LSN(segmentSize)
	w := walfmt.NewWriter(walfmt.Log{Version: 18, SystemID: 42, SegmentSize: uint32(segmentSize), Timeline: 1}, start, nil, start-100)
	w.Append(uint8(wal.XLOG), 0x40, 0, nil)
	_, data := w.Bytes()
	putFile(t, dir, n, data, int64(segmentSize))
}

func putFile(t *testing.T, dir string, n int, data []byte, size int64) {
	path := filepath.Join(dir, segmentSize.Name(1, wal.LSN(n)*wal.LSN(segmentSize)))
	must(t, os.WriteFile(path, data, 0o644))
	must(t, os.Truncate(path, size))
}

// Reads and allocated bytes stand for the work: each look at a file allocates.
func TestWorkGrowsInStepWithTheFiles(t *testing.T) {
	for what, put := range map[string]func(dir string, i, n int){
		"empty":    func(dir string, i, _ int) { putFile(t, dir, i, nil, 0) },
		"zeroed":   func(dir string, i, _ int) { putFile(t, dir, i, nil, int64(segmentSize)) },
		"recycled": func(dir string, i, _ int) { putSegment(t, dir, i, 1) },
		"gaps, then recycled": func(dir string, i, n int) {
			if i > n/2 {
				putSegment(t, dir, i, 1)
			} else if i%2 == 1 {
				putSegment(t, dir, i, i)
			}
		},
	} {
		for _, name := range []string{"pg_wal", "archive"} {
			work := func(n int) (reads, bytes uint64) {
				dir := filepath.Join(t.TempDir(), name)
				must(t, os.Mkdir(dir, 0o755))
				putSegment(t, dir, 1, 1)
				for i := 2; i <= n; i++ {
					put(dir, i, n)
				}
				return measureWork(t, dir)
			}
			fewReads, fewBytes := work(50)
			if reads, bytes := work(200); reads > 5*fewReads || bytes > 5*fewBytes {
				t.Errorf("%s in %s: four times the files take %d reads for %d, and %d bytes for %d", what, name, reads, fewReads, bytes, fewBytes)
			}
		}
	}
}

func measureWork(t *testing.T, dir string) (reads, bytes uint64) {
	var calls atomic.Uint64
	engine, err := aio.New(aio.Config{CombineLimit: 1 << 20, Direct: aio.DirectOff, Intercept: func(call aio.Call, next func(aio.Call) (int, error)) (int, error) {
		calls.Add(1)
		return next(call)
	}, Concurrency: aio.Synchronous})
	must(t, err)
	defer engine.Close()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	log, err := waltool.Open(t.Context(), dir, waltool.Options{Engine: engine})
	must(t, err)
	defer log.Close()
	_, err = log.Verify(t.Context())
	must(t, err)
	if _, err = log.Stats(t.Context(), waltool.Filter{}); !waltool.IsDamage(err) {
		must(t, err)
	}
	runtime.ReadMemStats(&after)
	return calls.Load(), after.TotalAlloc - before.TotalAlloc
}

func TestGapsWithinOneRecord(t *testing.T) {
	dir, start := pgtest.Dir(t), wal.LSN(segmentSize)
	w := walfmt.NewWriter(walfmt.Log{Version: 18, SystemID: 42, SegmentSize: uint32(segmentSize), Timeline: 1}, start, nil, start-100)
	w.Append(uint8(wal.LogicalMessage), 0, 0, walfmt.MainData(make([]byte, 7<<20)))
	w.Append(uint8(wal.XLOG), 0x40, 0, nil)
	_, data := w.Bytes()
	for i, part := range slices.Collect(slices.Chunk(data, int(segmentSize))) {
		if i != 1 && i != 5 {
			putFile(t, dir, i+1, part, int64(segmentSize))
		}
	}
	if text := run(t, 1, "verify", dir).Stdout; strings.Count(text, "gap:") != 2 || !strings.Contains(text, "06: the segment is missing") {
		t.Error(text)
	}
}
