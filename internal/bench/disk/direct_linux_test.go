package disk

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestOnlyAColdLoadFillsThePageCache(t *testing.T) {
	f, err := Create(t.TempDir(), false)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := f.Fill(t.Context(), 2*LargestRead, 0); err != nil {
		t.Fatal(err)
	}
	var stat unix.Cachestat_t
	cached := func() error { return unix.Cachestat(uint(f.buffered.Fd()), &unix.CachestatRange{}, &stat, 0) }
	if err := cached(); err != nil || stat.Cache > 0 || !f.HasDirect() {
		t.Skip("this file system has no direct I/O, or the kernel does not tell what is cached")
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
