package wal_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

// streamed serves a directory's files as streams, as for compressed segments.
type streamed struct{ wal.Source }

func (s streamed) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	segment, err := s.Source.Open(ctx, tli, start)
	if err == nil {
		segment.Content, err = os.Open(segment.Path)
	}
	return segment, err
}

func randomLog(random *rand.Rand) *testLog {
	l := newLog(1, origin)
	for l.Position() < origin+4<<20 {
		switch n := random.IntN(1000); {
		case n == 0:
			l.switchSegment()
		case n == 1:
			l.add(random.IntN(2 << 20))
		case n < 200:
			l.add(random.IntN(40000))
		default:
			l.add(random.IntN(300))
		}
	}
	return l
}

func TestRandomLogs(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
			l := randomLog(random)
			l.save(t, dir, 1, nil)
			config := aio.Config{
				Method:       []aio.Method{aio.Sync, aio.Worker, aio.Auto}[seed%3],
				CombineLimit: []int{1, 16, 32, 128}[seed%4] * 8192,
				Concurrency:  []int{0, aio.Synchronous, 3}[random.IntN(3)],
			}
			source := wal.Dir(dir, size)
			if seed%5 == 0 {
				source = streamed{source}
			}

			// Records stay whole for as long as Retain says.
			retain := random.IntN(1 << 20)
			r, _ := open(t, source, config, wal.Options{Retain: retain, CheckAhead: seed%7 < 4})
			var kept []wal.Record
			for i := range l.records {
				rec, err := r.Next(t.Context())
				if err != nil {
					t.Fatalf("record %d: %v", i, err)
				}
				for kept = append(kept, *rec); len(kept) > 0 && (rec.End-kept[0].End > wal.LSN(retain) || i == len(l.records)-1); kept = kept[1:] {
					if want := l.records[i+1-len(kept)]; kept[0].LSN != want.lsn || kept[0].End != want.end || !bytes.Equal(kept[0].Data, want.data) {
						t.Fatalf("the record at %s is wrong by the time of %s", want.lsn, rec.LSN)
					}
				}
			}
			expectEOF(t, r)

			for range 4 {
				start := origin + wal.LSN(random.Uint64N(uint64(l.Position()-origin)))
				r, _ = open(t, source, config, wal.Options{Start: start, Seek: true, CheckAhead: seed%7 < 4})
				first, _ := slices.BinarySearchFunc(l.records, start, func(w written, lsn wal.LSN) int { return int(w.lsn) - int(lsn) })
				expect(t, r, l.records[first:]...)
				expectEOF(t, r)
			}
		})
	}
}

func TestReadsAreCombined(t *testing.T) {
	dir, l := t.TempDir(), newLog(1, origin)
	l.fill(origin + 4<<20 - 2000)
	l.save(t, dir, 1, nil)
	for _, blocks := range []int{1, 16, 32, 128} {
		r, engine := open(t, wal.Dir(dir, size), aio.Config{CombineLimit: blocks * 8192}, wal.Options{})
		expect(t, r, l.records...)
		if got, want := engine.Stats().Reads, int64(4<<20/8192/blocks); got != want {
			t.Errorf("%d reads of %d blocks, want %d", got, blocks, want)
		}
	}
}

func TestDamageIsNotTheEnd(t *testing.T) {
	l := newLog(1, origin)
	l.fill(origin + 3<<20 + 100_000)
	l.add(30, 30, 30, 30)
	middle, nearEnd := l.records[1500], l.records[len(l.records)-3]
	second := size.Name(1, origin+1<<20)
	for _, tc := range []struct {
		name   string
		change func(data []byte)
		spoil  func(dir string) error
		end    wal.LSN // at most
		cause  wal.Cause
		reason string
	}{
		{"flipped bit", func(d []byte) { d[middle.lsn-origin+100] ^= 1 }, nil, middle.lsn, wal.CauseInvalid, "checksum"},
		{"huge length", func(d []byte) { binary.LittleEndian.PutUint32(d[middle.lsn-origin:], 1000<<20) }, nil, middle.lsn, wal.CauseInvalid, "does not continue"},
		{"zeroed length", func(d []byte) { clear(d[middle.lsn-origin:][:8]) }, nil, middle.lsn, wal.CauseZeros, "no record"},
		{"zeroed segment", func(d []byte) { clear(d[1<<20 : 2<<20]) }, nil, origin + 1<<20, wal.CauseZeros, "is empty"},
		{"flipped bit in the last page", func(d []byte) { d[nearEnd.lsn-origin+30] ^= 1 }, nil, nearEnd.lsn, wal.CauseInvalid, "checksum"},
		{"missing segment", nil, func(dir string) error { return os.Remove(filepath.Join(dir, second)) }, origin + 1<<20, wal.CauseMissing, "missing"},
		{"half a segment", nil, func(dir string) error { return os.Truncate(filepath.Join(dir, second), 1<<19) }, origin + 3<<19, wal.CauseShort, "cut short"},
		{"empty segment", nil, func(dir string) error { return os.Truncate(filepath.Join(dir, second), 0) }, origin + 1<<20, wal.CauseShort, "cut short"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir := t.TempDir()
			if l.save(t, dir, 1, tc.change); tc.spoil != nil {
				if err := tc.spoil(dir); err != nil {
					t.Fatal(err)
				}
			}
			r, _ := open(t, wal.Dir(dir, size), aio.Config{}, wal.Options{})
			err := readAll(r)
			damage, ok := errors.AsType[*wal.DamageError](err)
			if !ok || damage.End > tc.end || damage.End+1100 < tc.end || damage.Cause != tc.cause || !strings.Contains(damage.Reason, tc.reason) {
				t.Fatalf("got %v; want %q at %s", err, tc.reason, tc.end)
			}
			if damage.Beyond == 0 || damage.Last < l.Position() || damage.Last > l.Position()+8192 || damage.Beyond != int64(damage.Last-damage.Next) {
				t.Errorf("got %v; the log ends at %s", err, l.Position())
			}
		})
	}
}

func TestEnds(t *testing.T) {
	l := newLog(1, origin)
	l.add(100, 100, 100, 100, 50_000)
	hole, long := l.records[1], l.records[4]
	recycled := newLog(1, origin-16<<20)
	recycled.fill(origin - 14<<20 - 2000)
	_, old := recycled.Bytes()
	for _, tc := range []struct {
		name   string
		change func(data []byte)
		want   wal.Tail
	}{
		{"record cut off", func(d []byte) { clear(d[3*8192:]) }, wal.Tail{End: long.lsn, Resume: origin + 3*8192, Abandoned: long.lsn, Cause: wal.CauseZeros}},
		{"recycled pages", func(d []byte) { copy(d[2*8192:], old[2*8192:]) }, wal.Tail{End: long.lsn, Resume: origin + 2*8192, Abandoned: long.lsn, Cause: wal.CauseInvalid}},
		{"recycled bytes in the page", func(d []byte) { copy(d[long.lsn-origin:], old[long.lsn-origin:]) }, wal.Tail{End: long.lsn, Resume: long.lsn, Cause: wal.CauseInvalid}},
		{"insertion under way", func(d []byte) { clear(d[hole.lsn-origin : hole.end-origin]); clear(d[8192:]) }, wal.Tail{End: hole.lsn, Resume: hole.lsn, Cause: wal.CauseZeros}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir := t.TempDir()
			l.save(t, dir, 1, tc.change)
			if err := os.WriteFile(filepath.Join(dir, size.Name(1, origin+1<<20)), old[:size], 0o600); err != nil {
				t.Fatal(err)
			}
			r, _ := open(t, wal.Dir(dir, size), aio.Config{}, wal.Options{})
			err := readAll(r)
			got := r.Tail()
			if got.File, got.Reason = "", ""; err != io.EOF || got != tc.want {
				t.Errorf("got %v, %+v; want %+v", err, got, tc.want)
			}
		})
	}
}

func TestAnotherCluster(t *testing.T) {
	dir, l := t.TempDir(), newLog(1, origin)
	l.fill(origin + 100_000)
	l.save(t, dir, 1, nil)
	for _, start := range []wal.LSN{origin, l.records[50].lsn} {
		r, _ := open(t, wal.Dir(dir, size), aio.Config{}, wal.Options{Start: start, SystemID: 7})
		if err := readAll(r); !errors.Is(err, wal.ErrForeign) || !strings.Contains(err.Error(), "42") {
			t.Errorf("from %s: got %v", start, err)
		}
	}
	l.save(t, dir, 1, func(d []byte) { d[0] = 0x1F })
	r, _ := open(t, wal.Dir(dir, size), aio.Config{}, wal.Options{})
	if err := readAll(r); !errors.Is(err, wal.ErrForeign) || !strings.Contains(err.Error(), "D11F") {
		t.Errorf("a newer version: got %v", err)
	}
}

func TestTimelines(t *testing.T) {
	dir, parent := t.TempDir(), newLog(1, origin)
	parent.fill(origin + 1<<20 + 100_000)
	fork, shared := parent.Position(), slices.Clone(parent.records)
	_, data := parent.Bytes()
	child := newLog(2, origin)
	child.Writer = walfmt.NewWriter(walfmt.Log{Version: 18, SystemID: systemID, SegmentSize: uint32(size), Timeline: 2},
		origin+1<<20, data[1<<20:], shared[len(shared)-1].lsn)
	child.fill(origin + 2<<20 + 5000)
	parent.fill(origin + 4<<20)
	parent.save(t, dir, 1, nil)
	options := wal.Options{History: wal.History{{Timeline: 1}, {Timeline: 2, Start: fork}}}

	r, _ := open(t, wal.Dir(dir, size), aio.Config{}, options)
	expect(t, r, shared...)
	expectEOF(t, r)
	child.save(t, dir, 2, nil)
	recycled := origin + 3<<20
	if err := os.Rename(filepath.Join(dir, size.Name(1, recycled)), filepath.Join(dir, size.Name(2, recycled))); err != nil {
		t.Fatal(err)
	}
	expect(t, r, child.records...)
	expectEOF(t, r)
}

func TestWrongTimeline(t *testing.T) {
	dir, parent, child := t.TempDir(), newLog(1, origin), newLog(2, origin)
	parent.fill(origin + 5000)
	parent.save(t, dir, 1, nil)
	child.fill(origin + 1<<20 + 5000)
	child.switchSegment()
	child.save(t, dir, 2, nil)
	if err := os.WriteFile(filepath.Join(dir, size.Name(1, child.Position())), make([]byte, size), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name  string
		tli   wal.Timeline
		start wal.LSN
		want  error
		cause string
	}{
		{"a timeline that never was", 3, origin, wal.ErrTimeline, "missing"},
		{"the parent, in the segment where it was left", 1, child.records[100].lsn, wal.ErrTimeline, "zeros"},
		{"the parent, in a later segment", 1, child.records[len(child.records)-2].lsn, wal.ErrTimeline, "missing"},
		{"the parent, to its end", 1, origin, io.EOF, "zeros"},
		{"the end, beside a spare segment of the parent", 2, child.Position(), io.EOF, "missing"},
	} {
		for _, seek := range []bool{false, true} {
			r, _ := open(t, wal.Dir(dir, size), aio.Config{}, wal.Options{Start: c.start, Seek: seek, History: wal.History{{Timeline: c.tli}}})
			if err := readAll(r); !errors.Is(err, c.want) || fmt.Sprint(r.Tail().Cause) != c.cause {
				t.Errorf("%s, seeking %v: got %v with the cause %v", c.name, seek, err, r.Tail().Cause)
			}
		}
	}
}

func TestWrongSegmentSizeIsNotTheEnd(t *testing.T) {
	dir, l := t.TempDir(), newLog(1, origin)
	l.fill(origin + 9000)
	l.save(t, dir, 1, nil)
	e, err := aio.New(aio.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	r, err := wal.NewReader(e, wal.Dir(dir, 16<<20), wal.Options{Start: origin, Seek: true, SegmentSize: 16 << 20, History: wal.History{{Timeline: 1}}})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if _, err := r.Next(t.Context()); err == nil || !strings.Contains(err.Error(), "have 1 MB, not 16") {
		t.Errorf("got %v", err)
	}
}

func TestReadErrorIsNotTheEnd(t *testing.T) {
	dir, l := t.TempDir(), newLog(1, origin)
	l.fill(origin + 900_000)
	l.save(t, dir, 1, nil)
	r, _ := open(t, wal.Dir(dir, size), aio.Config{Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		if c.Kind == aio.Read && c.Offset >= 1<<19 {
			return 0, syscall.EIO
		}
		return next(c)
	}}, wal.Options{})
	if err := readAll(r); !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v", err)
	}
}

// A page grows byte by byte over recycled contents, with a read after each byte.
func TestGrowingPage(t *testing.T) {
	recycled := newLog(1, origin-16<<20)
	recycled.fill(origin - 15<<20)
	_, old := recycled.Bytes()
	l := newLog(1, origin)
	l.add(7700, 40, 0, 500, 33, 90)
	_, data := l.Bytes()
	for _, bounded := range []bool{false, true} {
		t.Run(fmt.Sprint("flushed position known: ", bounded), func(t *testing.T) {
			dir := t.TempDir()
			file, err := os.Create(filepath.Join(dir, size.Name(1, origin)))
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			written := 7600
			if _, err := file.Write(slices.Concat(data[:written], old[written:size])); err != nil {
				t.Fatal(err)
			}
			options, config := wal.Options{Follow: true}, aio.Config{CombineLimit: 32 << 10}
			if bounded {
				options.Flushed = func() wal.LSN { return origin + wal.LSN(written) }
				config.Intercept = func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
					if c.Kind == aio.Read && int(c.Offset)+c.Length > written {
						t.Errorf("read %d bytes at %d with %d flushed", c.Length, c.Offset, written)
					}
					return next(c)
				}
			}
			r, _ := open(t, wal.Dir(dir, size), config, options)
			due := l.records
			for written < len(data) {
				if _, err := file.WriteAt(data[written:written+1], int64(written)); err != nil {
					t.Fatal(err)
				}
				written++
				// A record is whole before its padding is.
				if len(due) > 0 && origin+wal.LSN(written) == due[0].end-wal.LSN(-len(walfmt.MainData(due[0].data))&7) {
					expect(t, r, due[0])
					due = due[1:]
				} else {
					expectEOF(t, r)
				}
			}
			if len(due) > 0 {
				t.Errorf("%d records never came", len(due))
			}
		})
	}
}

func TestFlushedIsReadInCombinedReads(t *testing.T) {
	dir, l := t.TempDir(), newLog(1, origin)
	l.fill(origin + 900_000)
	l.save(t, dir, 1, nil)
	flushed := l.records[100].end
	r, engine := open(t, wal.Dir(dir, size), aio.Config{CombineLimit: 1 << 20}, wal.Options{Flushed: func() wal.LSN { return flushed }})
	expect(t, r, l.records[:101]...)
	flushed = l.records[700].end
	expect(t, r, l.records[101:701]...)
	if reads := engine.Stats().Reads; reads != 2 {
		t.Errorf("%d reads, want 2", reads)
	}
	expectEOF(t, r)
}

func TestSegmentRecycledUnderTheReader(t *testing.T) {
	dir, l := t.TempDir(), newLog(1, origin)
	l.fill(origin + 3<<20)
	l.save(t, dir, 1, nil)
	r, _ := open(t, wal.Dir(dir, size), aio.Config{CombineLimit: 8192, Concurrency: 1}, wal.Options{})
	expect(t, r, l.records[:10]...)
	first := filepath.Join(dir, size.Name(1, origin))
	future := newLog(1, origin+16<<20)
	future.fill(origin + 17<<20)
	_, data := future.Bytes()
	if err := errors.Join(os.WriteFile(first, data[:size], 0o600), os.Rename(first, filepath.Join(dir, size.Name(1, origin+16<<20)))); err != nil {
		t.Fatal(err)
	}
	for _, want := range l.records[10:] {
		rec, err := r.Next(t.Context())
		if _, ok := errors.AsType[*wal.DamageError](err); ok {
			return
		} else if err != nil || !bytes.Equal(rec.Data, want.data) {
			t.Fatalf("at %s: wrong record or %v", want.lsn, err)
		}
	}
	t.Error("the loss went unnoticed")
}
