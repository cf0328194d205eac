package checksum

import (
	"bytes"
	"crypto/sha1"
	"math/rand/v2"
	"sync"
	"testing"
)

// More hashes run than there are copies, and each caller overwrites its buffer at once.
func TestBehind(t *testing.T) {
	var all sync.WaitGroup
	for seed := range byte(6) {
		all.Go(func() {
			noise, got, want := rand.NewChaCha8([32]byte{seed}), Behind(NewSHA1()), sha1.New()
			buffer := make([]byte, maxBehind+1)
			for i, n := range []int{minBehind, 0, maxBehind, 77, maxBehind + 1, 300_001, minBehind - 1, 100_000} {
				noise.Read(buffer[:n])
				want.Write(buffer[:n])
				got.Write(buffer[:n])
				if clear(buffer); i == 0 {
					got.Reset()
					want.Reset()
				}
			}
			if !bytes.Equal(got.Sum(nil), want.Sum(nil)) {
				t.Errorf("the sum of stream %d is wrong", seed)
			}
		})
	}
	all.Wait()
}
