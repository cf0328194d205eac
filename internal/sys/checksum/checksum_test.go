package checksum

import (
	"math/rand/v2"
	"testing"
)

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.NewChaCha8([32]byte{1}).Read(b)
	return b
}

// The reference itself is held to real servers by the tests of package verify.
func TestKernelAgreesWithReference(t *testing.T) {
	t.Log("kernel:", Kernel())
	data := randomBytes(PageSize + 2000)
	for offset := range 2000 { // and so at every alignment
		p, block := (*[PageSize]byte)(data[offset:]), uint32(offset)*2654435761
		if fold(p) != foldGo(p) || Page(p, block) != Reference(p, block) {
			t.Fatalf("offset %d: the kernel gives %08X and the reference %08X", offset, fold(p), foldGo(p))
		}
	}
}

func TestEveryByteCountsButTheChecksumField(t *testing.T) {
	p := (*[PageSize]byte)(randomBytes(PageSize))
	before := fold(p)
	for i := range p {
		p[i] ^= 0x10
		if changed := fold(p) != before; changed == (i == 8 || i == 9) {
			t.Errorf("byte %d: changed = %v", i, changed)
		}
		p[i] ^= 0x10
	}
}

func BenchmarkChecksum(b *testing.B) {
	p := (*[PageSize]byte)(randomBytes(PageSize))
	for _, c := range []struct {
		name string
		sum  func(*[PageSize]byte, uint32) uint16
	}{{"reference", Reference}, {Kernel(), Page}} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(PageSize)
			for b.Loop() {
				c.sum(p, 7)
			}
		})
	}
}
