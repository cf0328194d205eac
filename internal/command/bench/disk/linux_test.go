//go:build linux

package disk

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func filled(t testing.TB, size int64) *File {
	f, err := Create(pgtest.DiskDir(t), false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	if err := f.Fill(t.Context(), size, 0); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestOnlyAColdLoadFillsThePageCache(t *testing.T) {
	f := filled(t, 2*LargestRead)
	var stat unix.Cachestat_t
	cached := func() error { return unix.Cachestat(uint(f.buffered.Fd()), &unix.CachestatRange{}, &stat, 0) }
	if err := cached(); err != nil || stat.Cache > 0 || !f.HasDirect() {
		pgtest.Lacks(t, "direct I/O in /var/tmp, and Linux 6.5 or later to tell what is cached")
	}
	for _, cache := range []Cache{Direct, Cold} {
		for _, driver := range []Driver{Threads, Async} {
			l := Load{cache, Random, 8192, 4, driver}
			if _, err := f.Measure(t.Context(), l, 0, 5*time.Millisecond); err != nil {
				t.Fatal(err)
			}
			if err := cached(); err != nil || (stat.Cache > 0) != (cache == Cold) {
				t.Errorf("%+v left %d pages cached: %v", l, stat.Cache, err)
			}
		}
	}
}

func TestPlainRead(t *testing.T) {
	f := filled(t, LargestRead)
	got, want := make([]byte, 8192), make([]byte, 8192)
	if _, err := f.buffered.ReadAt(want, 4096); err != nil {
		t.Fatal(err)
	}
	if err := plainRead(f.buffered, got, 4096); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read other bytes than the file has: %v", err)
	}
	if err := plainRead(f.buffered, got, f.Size()-4096); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("across the end: %v", err)
	}
	if err := plainRead(f.buffered, got, -1); !errors.Is(err, unix.EINVAL) {
		t.Errorf("before the start: %v", err)
	}
}

func TestFioReadsIntoOurPages(t *testing.T) {
	f := filled(t, LargestRead)
	if pgtest.Program(t, "fio"); !f.HasDirect() {
		pgtest.Lacks(t, "direct I/O in /var/tmp")
	}
	const place, size = 5 * 4096, 8192
	memory := f.memory.bytes[:place+2*size]
	clear(memory)
	if _, err := f.runFio(t.Context(), Load{Direct, Random, size, 1, Threads}, place, 0, 10*time.Millisecond); err != nil {
		t.Fatal(err)
	}
	content := make([]byte, f.Size())
	if _, err := f.buffered.ReadAt(content, 0); err != nil {
		t.Fatal(err)
	}
	if at := bytes.Index(content, memory[place:][:size]); at < 0 || at%size != 0 {
		t.Errorf("the place holds what the file has at %d", at)
	}
	clear(memory[place:][:size])
	if bytes.Count(memory, []byte{0}) != len(memory) {
		t.Error("fio wrote outside the place")
	}
}
