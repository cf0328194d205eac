package wal_test

import (
	"io"
	"runtime"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/wal"
)

func TestALongRecordIsHeldOnce(t *testing.T) {
	const long = 12 << 20
	dir, log := t.TempDir(), newLog(1, origin)
	log.add(100, long, long, 100, long)
	log.save(t, dir, 1, nil)
	for _, opt := range []wal.Options{{}, {Retain: 4 << 20, RetainOnlyBlocks: true}} {
		r, _ := open(t, wal.Dir(dir, size), aio.Config{}, opt)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for _, want := range log.records {
			expect(t, r, want)
			if held := r.LongBytes(); held < len(want.data)&^0xFFF || held > long+100 {
				t.Errorf("%+v: %d bytes are held at %s", opt, held, want.lsn)
			}
		}
		expectEOF(t, r)
		runtime.ReadMemStats(&after)
		// Under the race detector an arena is on the heap too.
		if n := after.TotalAlloc - before.TotalAlloc; n > 3*long+long/2 || r.LongBytes() > 0 {
			t.Errorf("%+v: %d bytes were allocated, and %d are still held", opt, n, r.LongBytes())
		}
	}
}

func TestALongRecordIsRetained(t *testing.T) {
	dir, log := t.TempDir(), newLog(1, origin)
	log.add(2<<20, 2<<20, 2<<20, 2<<20)
	log.save(t, dir, 1, nil)
	r, _ := open(t, wal.Dir(dir, size), aio.Config{}, wal.Options{Retain: 3 << 20})
	first, err := r.Next(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	data := first.Data
	if expect(t, r, log.records[1:3]...); string(data) != string(log.records[0].data) {
		t.Error("the first record has changed")
	}
	if expect(t, r, log.records[3]); r.LongBytes() > 7<<20 {
		t.Errorf("%d bytes are held", r.LongBytes())
	}
}

func TestABrokenLongRecordIsNotHeld(t *testing.T) {
	for what, harm := range map[string]func([]byte){
		"cut off": func(data []byte) { clear(data[2<<20:]) },
		"flipped": func(data []byte) { data[2<<20+100] ^= 1 },
	} {
		dir, log := t.TempDir(), newLog(1, origin)
		log.add(100, 3<<20)
		log.save(t, dir, 1, harm)
		r, _ := open(t, wal.Dir(dir, size), aio.Config{}, wal.Options{Retain: 1 << 20})
		if err := readAll(r); err != io.EOF || r.Tail().End != log.records[0].end || r.LongBytes() > 0 {
			t.Errorf("%s: %v at %+v, with %d bytes held", what, err, r.Tail(), r.LongBytes())
		}
	}
}
