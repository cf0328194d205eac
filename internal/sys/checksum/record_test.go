package checksum

import (
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRecordOfEveryLength(t *testing.T) {
	noise := make([]byte, 2000)
	rand.NewChaCha8([32]byte{}).Read(noise)
	for start := range 8 {
		for end := start + 24; end <= len(noise); end++ {
			record := noise[start:end]
			if got, want := Record(record), crc32.Checksum(slices.Concat(record[24:], record[:20]), castagnoli); got != want {
				t.Fatalf("%d bytes at %d: got %08X, want %08X", len(record), start, got, want)
			}
		}
	}
}
