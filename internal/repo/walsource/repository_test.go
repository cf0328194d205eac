package walsource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/wal"
)

// faultyArchive is an archive in memory, in which a test can make anything go wrong.
type faultyArchive struct {
	sync.Mutex
	root    string
	files   map[string]faultyFile // by the file's name, which may end in .partial
	listErr error
	opened  map[string]int
	onOpen  func(name string)
}

type faultyFile struct {
	data                     []byte
	problem, openErr, endErr error
}

func newArchive(segments ...int) *faultyArchive {
	a := &faultyArchive{root: "/archive", files: map[string]faultyFile{}, opened: map[string]int{}}
	for _, n := range segments {
		a.put(name(n), faultyFile{data: segment(n)})
	}
	return a
}

func (a *faultyArchive) put(name string, f faultyFile) {
	a.Lock()
	defer a.Unlock()
	a.files[name] = f
}

func (a *faultyArchive) remove(name string) {
	a.Lock()
	defer a.Unlock()
	delete(a.files, name)
}

func (a *faultyArchive) String() string { return a.root }

func (a *faultyArchive) List(_ context.Context, from string) (files []repo.WALFile, _ error) {
	a.Lock()
	defer a.Unlock()
	for _, object := range slices.Sorted(maps.Keys(a.files)) {
		if name, partial := strings.CutSuffix(object, ".partial"); isHistory(name) || name[positionAt:] >= from {
			files = append(files, repo.WALFile{Name: name, Object: object, Place: a.root + "/" + object, Partial: partial, Problem: a.files[object].problem})
		}
	}
	return files, a.listErr
}

func (a *faultyArchive) Open(_ context.Context, f repo.WALFile) (io.ReadCloser, error) {
	if a.onOpen != nil {
		a.onOpen(f.Object)
	}
	a.Lock()
	defer a.Unlock()
	a.opened[f.Object]++
	file, ok := a.files[f.Object]
	if !ok {
		return nil, fs.ErrNotExist
	} else if file.endErr == nil {
		file.endErr = io.EOF
	}
	return io.NopCloser(io.MultiReader(bytes.NewReader(file.data), iotest.ErrReader(file.endErr))), file.openErr
}

func (a *faultyArchive) source(t *testing.T, opts Options) Source {
	src := OpenRepository(a, size, start(2), opts)
	t.Cleanup(func() { src.Close() })
	return src
}

func wantDamage(t *testing.T, what string, err error) {
	t.Helper()
	_, mendable := errors.AsType[*FileError](err)
	_, damage := errors.AsType[*repo.DamageError](err)
	if !mendable || !damage || looksLikeEnd(err) {
		t.Errorf("%s: want damage, got %v", what, err)
	}
}

func TestARepositoryThatGrows(t *testing.T) {
	eachMode(t, func(t *testing.T, opts Options) {
		a := newArchive(1, 2, 3, 4)
		src := a.source(t, opts)
		for _, n := range []int{2, 3, 4, 1} {
			wantWhole(t, src, n)
		}
		wantAbsent(t, src, 5)
		for _, length := range []int{5000, 9000} {
			a.put(name(5)+".partial", faultyFile{data: records(5, length)})
			if data, partial, err := read(t, src, 5); err != nil || !partial || !bytes.Equal(data, records(5, length)) {
				t.Errorf("a partial segment: %d bytes, %v, %v", len(data), partial, err)
			}
		}
		a.put(name(5), faultyFile{data: segment(5)})
		wantWhole(t, src, 5)
		a.put(name(7), faultyFile{data: segment(7)})
		a.put(size.Name(2, start(9)), faultyFile{})
		wantLater(t, src, 4, 5, 7)
		a.put("00000002.history", faultyFile{data: []byte(history2)})
		if tli, err := Newest(t.Context(), src, 1); tli != 2 || err != nil {
			t.Errorf("the newest timeline is %d, %v", tli, err)
		}

		opts.Follow = true
		src = a.source(t, opts)
		a.put(name(8), faultyFile{data: segment(8)[:9000]})
		wantAbsent(t, src, 8)
		a.put(name(9), faultyFile{data: segment(9)})
		_, _, err := read(t, src, 8)
		wantDamage(t, "a short file with one after it", err)
	})
}

// Open itself must fail, so that no byte is handed out.
func TestARepositorysFailuresAreNeverAbsence(t *testing.T) {
	damage := repo.Damaged("it", "does not have its checksum")
	away := &blob.AccessError{Place: "it", Err: fmt.Errorf("%w, %w", io.ErrUnexpectedEOF, fs.ErrNotExist)}
	one, three := segment(1), segment(3)
	eachMode(t, func(t *testing.T, opts Options) {
		for what, f := range map[string]faultyFile{
			"a wrong checksum": {data: three, endErr: damage},
			"a cut stream":     {data: three[:9000], endErr: io.ErrUnexpectedEOF},
			"short":            {data: three[:9000]},
			"empty":            {},
			"long":             {data: append(slices.Clone(three), 0)},
			"a problem":        {data: three, problem: errors.New("an unknown form")},
			"listed, not kept": {openErr: fs.ErrNotExist},
			"no header":        {openErr: io.EOF},
			"gone":             {data: three},
			"away":             {openErr: away},
			"away midway":      {data: three[:9000], endErr: away},
		} {
			a := newArchive()
			a.put(name(2), faultyFile{data: one})
			a.put(name(3), f)
			a.put("00000002.history", f)
			src := a.source(t, opts)
			if wantLater(t, src, 2, 3); what == "gone" {
				a.remove(name(3))
				a.remove("00000002.history")
			}
			_, _, err := read(t, src, 2)
			must(t, err)
			for range 2 {
				_, err := src.Open(t.Context(), 1, start(3))
				_, unreachable := errors.AsType[*blob.AccessError](err)
				if _, mendable := errors.AsType[*FileError](err); !strings.HasPrefix(what, "away") {
					wantDamage(t, what, err)
				} else if !unreachable || mendable || looksLikeEnd(err) {
					t.Errorf("%s: %v", what, err)
				}
			}
			sound := f.problem == nil && f.openErr == nil && f.endErr == nil && what != "gone"
			if _, err := src.ReadFile(t.Context(), "00000002.history"); (err == nil) != sound || looksLikeEnd(err) {
				t.Errorf("%s, as a history file: %v", what, err)
			}
			a.listErr = away
			if _, err := src.Open(t.Context(), 1, start(4)); err == nil || looksLikeEnd(err) {
				t.Errorf("with no listing: %v", err)
			}
		}
	})
}

func TestTheSecondPassGivesOnlyCheckedBytes(t *testing.T) {
	const large = 4 * size
	a, content := newArchive(), slices.Concat(segment(4), segment(5), segment(6), segment(7))
	src := OpenRepository(a, large, 0, Options{Memory: int64(large) - 1})
	defer src.Close()
	a.put(large.Name(1, start(4)), faultyFile{data: content})
	a.put(large.Name(1, start(8))+".partial", faultyFile{data: content[:pieceSize+5]})
	for n, want := range map[int][]byte{4: content, 8: content[:pieceSize+5]} {
		if data, _, err := read(t, src, n); err != nil || !bytes.Equal(data, want) {
			t.Errorf("%d bytes, %v; want %d", len(data), err, len(want))
		}
	}
	wantAbsent(t, src, 12)
	segment, err := src.Open(t.Context(), 1, start(4))
	must(t, err)
	content[2*pieceSize+9] ^= 1
	data, err := io.ReadAll(segment.Content)
	if wantDamage(t, "changed", err); len(data) != 2*pieceSize {
		t.Errorf("it gave %d bytes", len(data))
	}
}

func TestARepositoryIsReadAheadOnce(t *testing.T) {
	const last, room = 30, 8
	a := newArchive()
	for n := 1; n <= last; n++ {
		a.put(name(n), faultyFile{data: bytes.Repeat([]byte{byte(n)}, int(size))})
	}
	a.root = "s3://bucket"
	// One CPU has five requests waiting at once, or the test hangs.
	var waiting sync.WaitGroup
	waiting.Add(5)
	a.onOpen = func(object string) {
		if object >= name(20) && object < name(25) {
			waiting.Done()
			waiting.Wait()
		}
	}
	src := a.source(t, Options{Jobs: 1, Memory: room * int64(size)}).(*repository)
	held, err := src.Open(t.Context(), 1, start(2))
	must(t, err)
	if len(src.memory.expansions) != 1 {
		t.Errorf("one look has fetched %d segments", len(src.memory.expansions))
	}
	order := []int{2}
	for n := 3; n <= last; n++ {
		order = append(order, n)
	}
	for _, n := range append(order, last, last-1) {
		if data, _, err := read(t, src, n); err != nil || bytes.Count(data, []byte{byte(n)}) != int(size) || len(src.memory.expansions) > room {
			t.Fatalf("segment %d: %v, with %d in memory", n, err, len(src.memory.expansions))
		}
	}
	if data, err := io.ReadAll(held.Content); err != nil || bytes.Count(data, []byte{2}) != int(size) {
		t.Errorf("an open segment's buffer was used again: %v", err)
	}
	for object, times := range a.opened {
		if times != 1 {
			t.Errorf("%s was fetched %d times", object, times)
		}
	}
}

func TestExamineARepository(t *testing.T) {
	engine, err := aio.New(aio.Config{})
	must(t, err)
	defer engine.Close()
	replayed := records(5, 20000)
	end := End{SystemID: 7, History: wal.History{{Timeline: 1}}, Start: start(4), LSN: start(5) + wal.LSN(len(replayed))}
	add := func(name string, f faultyFile) func(*faultyArchive) { return func(a *faultyArchive) { a.put(name, f) } }
	for _, c := range []struct {
		what   string
		change func(*faultyArchive)
		want   string
	}{
		{"nothing more", func(*faultyArchive) {}, ""},
		{"a partial segment has grown", add(name(5)+".partial", faultyFile{data: records(5, 20300)}), "continues"},
		{"WAL after a gap", add(name(9000), faultyFile{data: segment(9000)}), "continues"},
		{"a recycled segment", add(name(6), faultyFile{data: segment(2)}), ""},
		{"that with a wrong checksum", add(name(6), faultyFile{data: segment(2), endErr: repo.Damaged("it", "is altered")}), "fails"},
		{"a problem", add(name(6), faultyFile{problem: errors.New("unknown")}), "fails"},
		{"an old problem", add(name(4), faultyFile{problem: errors.New("unknown")}), ""},
		{"a later history", add("00000002.history", faultyFile{data: []byte(history2)}), "timeline"},
		{"a bad one", add("00000002.history", faultyFile{data: []byte("?")}), "fails timeline"},
		{"a later timeline's segment", add(size.Name(2, start(4)), faultyFile{}), "timeline"},
		{"no answer", func(a *faultyArchive) { a.listErr = errors.New("away") }, "fails"},
		{"unmounted", func(a *faultyArchive) { clear(a.files) }, "fails"},
	} {
		a := newArchive(4)
		a.put(name(5)+".partial", faultyFile{data: replayed})
		set := NewSet(engine, t.TempDir(), size)
		set.AddRepository(a, end.Start, Options{})
		ctx := t.Context()
		if !set.Archives(ctx, 1, start(4)) || set.Archives(ctx, 1, start(5)) || !set.Holds(ctx, 1, start(5)) || set.Holds(ctx, 1, start(6)) {
			t.Error("it is wrong about what it holds")
		}
		if wantWhole(t, set, 4); set.Origin(1, start(4)) != FromArchive || set.Miss("x") != "x is not in /archive" {
			t.Errorf("the origin is %d, and a miss %q", set.Origin(1, start(4)), set.Miss("x"))
		}
		c.change(a)
		e, err := set.Examine(ctx, end)
		got := when(e.Failures != nil, "fails ") + when(e.Continues != nil, "continues ") + when(len(e.Timelines) > 0, "timeline ") + e.EmptyFolder
		if err != nil || strings.TrimSpace(got) != c.want {
			t.Errorf("%s: %+v, %v; want %q", c.what, e, err, c.want)
		}
		must(t, set.Close())
	}
	for want, a := range map[string]*faultyArchive{"/archive": newArchive(), "": newArchive(1)} {
		set := NewSet(engine, t.TempDir(), size)
		set.AddRepository(a, end.Start, Options{})
		if e, err := set.Examine(t.Context(), end); err != nil || e.EmptyFolder != want {
			t.Errorf("want the empty archive %q: %+v, %v", want, e, err)
		}
	}
}
