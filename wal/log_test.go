package wal_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

const (
	size     wal.SegmentSize = 1 << 20
	origin   wal.LSN         = 1<<32 - 2<<20 // the log crosses a 4 GB boundary
	systemID                 = 42
)

// written is a record as it went into a log.
type written struct {
	lsn, end wal.LSN
	data     []byte
}

// testLog is synthetic WAL. Tests against real servers' WAL are with the tools that use it.
type testLog struct {
	*walfmt.Writer
	records []written
	random  *rand.ChaCha8
}

func newLog(tli uint32, start wal.LSN) *testLog {
	format := walfmt.Log{Version: 18, SystemID: systemID, SegmentSize: uint32(size), Timeline: tli}
	return &testLog{Writer: walfmt.NewWriter(format, start, nil, start-100), random: rand.NewChaCha8([32]byte{byte(tli)})}
}

func (l *testLog) add(lengths ...int) {
	for _, n := range lengths {
		data := make([]byte, n)
		_, _ = l.random.Read(data)
		lsn := l.Append(uint8(wal.LogicalMessage), 0, 0, walfmt.MainData(data))
		l.records = append(l.records, written{lsn, l.Position(), data})
	}
}

func (l *testLog) fill(to wal.LSN) {
	for l.Position() < to {
		l.add(1000)
	}
}

func (l *testLog) switchSegment() {
	lsn := l.Append(uint8(wal.XLOG), 0x40, 0, nil)
	l.Pad(int(size))
	l.records = append(l.records, written{lsn, l.Position(), nil})
}

// save writes the log's segments, padded with zeros, after change has seen its bytes.
func (l *testLog) save(t testing.TB, dir string, tli wal.Timeline, change func(data []byte)) {
	start, data := l.Bytes()
	data = append(bytes.Clone(data), make([]byte, -len(data)&int(size-1))...)
	if change != nil {
		change(data)
	}
	for ; len(data) > 0; start, data = start+wal.LSN(size), data[size:] {
		if err := os.WriteFile(filepath.Join(dir, size.Name(tli, start)), data[:size], 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func open(t testing.TB, source wal.Source, io aio.Config, opt wal.Options) (*wal.Reader, *aio.Engine) {
	engine, err := aio.New(io)
	if err != nil {
		t.Fatal(err)
	}
	if opt.SegmentSize = size; opt.History == nil {
		opt.History = wal.History{{Timeline: 1}}
	}
	if opt.Start == 0 {
		opt.Start = origin
	}
	r, err := wal.NewReader(engine, source, opt)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(r.Close(), engine.Close()); err != nil {
			t.Error(err)
		}
	})
	return r, engine
}

func expect(t testing.TB, r *wal.Reader, records ...written) {
	t.Helper()
	for i, want := range records {
		rec, err := r.Next(context.Background())
		if err != nil {
			t.Fatalf("record %d at %s: %v (%+v)", i, want.lsn, err, r.Tail())
		}
		if rec.LSN != want.lsn || rec.End != want.end || !bytes.Equal(rec.Data, want.data) || rec.Version != 18 {
			t.Fatalf("record %d is from %s to %s with %d bytes; want %s to %s with %d", i, rec.LSN, rec.End, len(rec.Data), want.lsn, want.end, len(want.data))
		}
	}
}

func expectEOF(t testing.TB, r *wal.Reader) {
	t.Helper()
	if rec, err := r.Next(context.Background()); err != io.EOF {
		t.Fatalf("got %+v, %v; want the end", rec, err)
	}
}

// readAll returns the error at which reading stops.
func readAll(r *wal.Reader) error {
	for {
		if _, err := r.Next(context.Background()); err != nil {
			return err
		}
	}
}
