package walsource

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/wal"
)

// BenchmarkSlowCommand fetches 2 GB through a command that takes 200 ms a segment.
func BenchmarkSlowCommand(b *testing.B) {
	const size, count = wal.SegmentSize(16 << 20), 128
	dir, data := b.TempDir(), bytes.Repeat([]byte{1}, int(size))
	must(b, os.Mkdir(filepath.Join(dir, "pg_wal"), 0o700))
	for n := range wal.LSN(count) {
		binary.LittleEndian.PutUint64(data[8:], uint64(n*wal.LSN(size)))
		must(b, os.WriteFile(filepath.Join(dir, size.Name(1, n*wal.LSN(size))), data, 0o600))
	}
	// ln shows the rate that the waiting allows, and cp adds the cost of the bytes.
	for _, program := range []string{"ln", "cp"} {
		b.Run(program, func(b *testing.B) {
			b.SetBytes(count * int64(size))
			for b.Loop() {
				src, err := OpenCommand("sleep 0.2; "+program+" %f %p", dir, size, Options{})
				must(b, err)
				for n := range wal.LSN(count) {
					_, err := src.Open(b.Context(), 1, n*wal.LSN(size))
					must(b, err)
				}
				must(b, src.Close())
			}
		})
	}
}
