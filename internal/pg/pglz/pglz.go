// Package pglz decompresses PostgreSQL's own LZ format, used for page images
// and TOAST values.
//
// A control byte announces eight items, lowest bit first. A clear bit is one
// literal byte. A set bit is a copy of earlier output:
//
//	byte 0: high 4 bits of the distance, then length - 3
//	byte 1: low 8 bits of the distance
//	byte 2: more length, present only if the length so far is 18
package pglz

import "errors"

// ErrCorrupt means that the input is not pglz data of the expected length.
var ErrCorrupt = errors.New("corrupt pglz data")

// MaxRatio bounds how many bytes one byte of input can stand for. Check a
// claimed length against it before allocating.
const MaxRatio = 91

// Decompress fills dst exactly from the whole of src.
func Decompress(dst, src []byte) error {
	in, out := 0, 0
	for in < len(src) && out < len(dst) {
		control := uint(src[in]) | 1<<8
		for in++; control > 1 && in < len(src) && out < len(dst); control >>= 1 {
			if control&1 == 0 {
				dst[out] = src[in]
				in, out = in+1, out+1
				continue
			}
			if in+2 > len(src) {
				return ErrCorrupt
			}
			length, distance := int(src[in]&0x0f)+3, int(src[in]&0xf0)<<4|int(src[in+1])
			if in += 2; length == 18 {
				if in == len(src) {
					return ErrCorrupt
				}
				length += int(src[in])
				in++
			}
			if distance == 0 || distance > out {
				return ErrCorrupt
			}
			// A copy may overlap its own output, which repeats a pattern.
			from, end := out-distance, min(out+length, len(dst))
			for out < end {
				out += copy(dst[out:end], dst[from:out])
			}
		}
	}
	if in != len(src) || out != len(dst) {
		return ErrCorrupt
	}
	return nil
}
