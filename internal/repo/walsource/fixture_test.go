package walsource

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

const size wal.SegmentSize = 1 << 20

func start(n int) wal.LSN { return wal.LSN(n) * wal.LSN(size) }
func name(n int) string   { return size.Name(1, start(n)) }

// records returns the first length bytes of segment n, or a few more.
func records(n, length int) []byte {
	w := walfmt.NewWriter(walfmt.Log{Version: 18, SystemID: 7, SegmentSize: uint32(size), Timeline: 1}, start(n), nil, 0)
	random := rand.New(rand.NewPCG(uint64(n), 0))
	for w.Position() < start(n)+wal.LSN(length) {
		w.Append(uint8(wal.XLOG), 0x20, 0, walfmt.MainData(fmt.Appendf(nil, "%0200d", random.Uint64())))
	}
	_, data := w.Bytes()
	return data
}

func segment(n int) []byte { return records(n, int(size))[:size] }

func pad(data []byte) []byte { return append(data, make([]byte, int(size)-len(data))...) }

// compress runs a real compressor.
func compress(t *testing.T, data []byte, program ...string) []byte {
	t.Helper()
	cmd := exec.Command(pgtest.Program(t, program[0]), append(program[1:], "-c")...)
	cmd.Stdin = bytes.NewReader(data)
	out, err := cmd.Output()
	must(t, err)
	return out
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, dir, name string, data []byte) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
}

func openDir(t *testing.T, dir string, opts Options) Source {
	t.Helper()
	engine, err := aio.New(aio.Config{})
	must(t, err)
	src, err := OpenDir(engine, dir, size, opts)
	must(t, err)
	t.Cleanup(func() { src.Close(); engine.Close() })
	return src
}

// read returns the bytes of segment n as a reader would get them.
func read(t *testing.T, src Source, n int) (data []byte, partial bool, err error) {
	s, err := src.Open(t.Context(), 1, start(n))
	switch {
	case err != nil:
	case s.Content == nil:
		data, err = os.ReadFile(s.Path)
	default:
		defer s.Content.Close()
		data, err = io.ReadAll(s.Content)
	}
	return data, s.Partial, err
}

func wantWhole(t *testing.T, src Source, n int) {
	t.Helper()
	if data, partial, err := read(t, src, n); err != nil || partial || !bytes.Equal(data, segment(n)) {
		t.Fatalf("segment %d: %d bytes, partial %v, %v", n, len(data), partial, err)
	}
}

func wantAbsent(t *testing.T, src Source, n int) {
	t.Helper()
	if _, _, err := read(t, src, n); !isAbsent(err) {
		t.Fatalf("segment %d should be absent: %v", n, err)
	}
}

func wantLater(t *testing.T, src Source, n int, want ...int) {
	t.Helper()
	later, err := src.Later(t.Context(), 1, start(n))
	var got []int
	for _, lsn := range later {
		got = append(got, int(lsn/start(1)))
	}
	if err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("after segment %d: got %v, %v; want %v", n, got, err, want)
	}
}
