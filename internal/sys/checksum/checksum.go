// Package checksum computes PostgreSQL's page checksum, with vector
// instructions where the CPU has them, and the CRCs of its WAL records and small
// state files.
//
// A page is 64 rows of 32 little-endian words, with its own checksum field
// read as zero. Each column is hashed apart from the others, then two rows of
// zeros stir the last words in, and the columns are folded into one word.
//
//	         lane 0   lane 1         lane 31
//	row 0   | word   | word   | ... | word   |
//	  ...       |        |              |        lane = mix(lane ^ word)
//	row 63  | word   | word   | ... | word   |
//	            +--------+---- xor -----+------> fold
package checksum

import "encoding/binary"

const (
	// PageSize is the length of a page.
	PageSize = 8192

	lanes   = 32
	rowSize = lanes * 4
	prime   = 16777619
)

// seeds are the lanes' starting values, which are part of the on-disk format.
var seeds = [lanes]uint32{
	0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
	0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
	0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
	0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756,
}

// Page returns the checksum of p at a block number. It only reads p.
func Page(p *[PageSize]byte, block uint32) uint16 { return finish(fold(p), block) }

// Reference is Page in plain Go, whatever the CPU.
func Reference(p *[PageSize]byte, block uint32) uint16 { return finish(foldGo(p), block) }

// Kernel names the code that Page runs on this CPU: "avx2", "neon" or "go".
func Kernel() string { return kernel }

func finish(folded, block uint32) uint16 { return uint16((folded^block)%65535 + 1) }

func mix(v uint32) uint32 { return v*prime ^ v>>17 }

func foldGo(p *[PageSize]byte) uint32 {
	first := [rowSize]byte(p[:])
	first[8], first[9] = 0, 0
	state := seeds
	mixRow(&state, &first)
	for at := rowSize; at < PageSize; at += rowSize {
		mixRow(&state, (*[rowSize]byte)(p[at:]))
	}
	var folded uint32
	for _, lane := range state {
		folded ^= mix(mix(lane))
	}
	return folded
}

func mixRow(state *[lanes]uint32, row *[rowSize]byte) {
	for i := range lanes {
		state[i] = mix(state[i] ^ binary.LittleEndian.Uint32(row[i*4:i*4+4]))
	}
}
