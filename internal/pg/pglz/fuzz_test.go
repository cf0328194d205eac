package pglz

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// expand decodes a byte at a time, and reports whether all of src was well formed.
func expand(src []byte) (out []byte, ok bool) {
	for len(src) > 0 {
		control := src[0]
		src = src[1:]
		for bit := 0; bit < 8 && len(src) > 0; bit++ {
			if control>>bit&1 == 0 {
				out, src = append(out, src[0]), src[1:]
				continue
			}
			if len(src) < 2 || src[0]&15 == 15 && len(src) < 3 {
				return out, false
			}
			length, distance := int(src[0]&15)+3, int(src[0]>>4)<<8|int(src[1])
			if src = src[2:]; length == 18 {
				length, src = length+int(src[0]), src[1:]
			}
			if distance == 0 || distance > len(out) {
				return out, false
			}
			for range length {
				out = append(out, out[len(out)-distance])
			}
		}
	}
	return out, true
}

// stream returns well-formed data of so many items.
func stream(random *rand.Rand, items int) (src []byte) {
	control, size := 0, 0
	for i := range items {
		if i%8 == 0 {
			control, src = len(src), append(src, 0)
		}
		if size == 0 || random.IntN(2) == 0 {
			src, size = append(src, byte(random.Uint32())), size+1
			continue
		}
		length, distance := random.IntN(16), 1+random.IntN(min(size, 4095))>>random.IntN(12)
		src[control] |= 1 << (i % 8)
		src, size = append(src, byte(distance>>8<<4|length), byte(distance)), size+length+3
		if more := byte(random.Uint32()); length == 15 {
			src, size = append(src, more), size+int(more)
		}
	}
	return src
}

func FuzzDecompress(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		src := stream(random, 1+random.IntN(400))
		f.Add(bytes.Clone(src), uint16(random.IntN(5000)))
		src[random.IntN(len(src))] = byte(random.Uint32())
		f.Add(src[:1+random.IntN(len(src))], uint16(random.IntN(5000)))
	}
	f.Add(append([]byte{0xfe, 'a'}, bytes.Repeat([]byte{0x0f, 1, 0xff}, 7)...), uint16(0))
	f.Fuzz(func(t *testing.T, src []byte, claimed uint16) {
		want, wellFormed := expand(src)
		if len(want) > MaxRatio*len(src) {
			t.Fatalf("%d bytes stand for %d", len(src), len(want))
		}
		for _, size := range []int{len(want), len(want) + 1, int(claimed)} {
			got := make([]byte, size)
			switch err := Decompress(got, src); {
			case err == nil && (!wellFormed || !bytes.HasPrefix(want, got)):
				t.Fatalf("accepted as %d bytes, and wrong", size)
			case err != nil && wellFormed && size == len(want) && !endsWithControl(src, want):
				t.Fatal(err)
			}
		}
	})
}

// endsWithControl reports whether src's last byte announces items that never come.
func endsWithControl(src, whole []byte) bool {
	shorter, ok := expand(src[:len(src)-1])
	return ok && len(shorter) == len(whole)
}
