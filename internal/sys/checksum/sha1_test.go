package checksum

import (
	"bytes"
	"crypto/sha1"
	"hash"
	"math/rand/v2"
	"sync"
	"testing"
)

func noise(seed uint64, n int) []byte {
	b := make([]byte, n)
	rand.NewChaCha8([32]byte{byte(seed)}).Read(b)
	return b
}

func TestSHA1FromManyGoroutines(t *testing.T) {
	var hashers sync.WaitGroup
	for seed := range uint64(16) {
		hashers.Go(func() {
			message, sizes, h := noise(seed, 2<<20+int(seed)), rand.New(rand.NewPCG(seed, 0)), NewSHA1()
			for rest := message; len(rest) > 0; {
				n, _ := h.Write(rest[:min(len(rest), sizes.IntN(8*minPaired))])
				rest = rest[n:]
			}
			if want := sha1.Sum(message); !bytes.Equal(h.Sum(nil), want[:]) {
				t.Errorf("seed %d: got %x, want %x", seed, h.Sum(nil), want)
			}
		})
	}
	hashers.Wait()
}

func TestSHA1InPairs(t *testing.T) {
	if !hasSHA1Pair() {
		t.Skip("this processor has no SHA instructions")
	}
	messages := [2][]byte{noise(1, 700_001), noise(2, 600_000)}
	var both [2]*pairedSHA1
	for i := range both {
		both[i] = NewSHA1().(*pairedSHA1)
		both[i].Write(messages[i][:5*i])
		if both[i].todo = messages[i][5*i:]; !both[i].align() {
			t.Fatal("the library's saved state has changed")
		}
	}
	if both[0].writeWith(both[1]); len(both[1].todo) >= sha1.BlockSize {
		t.Errorf("%d bytes were left", len(both[1].todo))
	}
	for i, h := range both {
		h.resumable.Write(h.todo)
		if want := sha1.Sum(messages[i]); !bytes.Equal(h.Sum(nil), want[:]) {
			t.Errorf("message %d: got %x, want %x", i, h.Sum(nil), want)
		}
	}
}

func BenchmarkSHA1(b *testing.B) {
	for name, start := range map[string]func() hash.Hash{"library": sha1.New, "paired": NewSHA1} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(128 << 10)
			b.SetParallelism(2)
			b.RunParallel(func(pb *testing.PB) {
				for h, piece := start(), noise(0, 128<<10); pb.Next(); {
					h.Write(piece)
				}
			})
		})
	}
}
