//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// V0 to V7 hold the 32 lanes with the current row already xored in, V16 to V23
// the next row, and V31 the prime.

// MULTIPLY is MUL Vn.4S, Vn.4S, V31.4S, which the assembler does not know.
#define MULTIPLY(n) WORD $(0x4EA09C00 | 31<<16 | n<<5 | n)

// STEP merges the next row with the shifted value while the multiply is under way.
#define STEP(n, lanes, next) \
	VUSHR $17, lanes.S4, V24.S4;      \
	MULTIPLY(n);                      \
	VEOR  next.B16, V24.B16, V24.B16; \
	VEOR  V24.B16, lanes.B16, lanes.B16

#define ROW \
	STEP(0, V0, V16); STEP(1, V1, V17); STEP(2, V2, V18); STEP(3, V3, V19); \
	STEP(4, V4, V20); STEP(5, V5, V21); STEP(6, V6, V22); STEP(7, V7, V23)

#define LOAD \
	VLD1.P 64(R0), [V16.S4, V17.S4, V18.S4, V19.S4]; \
	VLD1.P 64(R0), [V20.S4, V21.S4, V22.S4, V23.S4]

// func fold(p *[PageSize]byte) uint32
TEXT ·fold(SB), NOSPLIT, $0-12
	MOVD p+0(FP), R0
	MOVW $const_prime, R1
	VDUP R1, V31.S4

	// The first row holds the checksum field, in its fifth 16-bit word.
	MOVD   $·seeds(SB), R1
	VLD1.P 64(R1), [V0.S4, V1.S4, V2.S4, V3.S4]
	VLD1   (R1), [V4.S4, V5.S4, V6.S4, V7.S4]
	LOAD
	VMOV   ZR, V16.H[4]
	VEOR   V16.B16, V0.B16, V0.B16
	VEOR   V17.B16, V1.B16, V1.B16
	VEOR   V18.B16, V2.B16, V2.B16
	VEOR   V19.B16, V3.B16, V3.B16
	VEOR   V20.B16, V4.B16, V4.B16
	VEOR   V21.B16, V5.B16, V5.B16
	VEOR   V22.B16, V6.B16, V6.B16
	VEOR   V23.B16, V7.B16, V7.B16
	MOVD   $(const_PageSize/const_rowSize-1), R2

row:
	LOAD
	ROW
	SUB  $1, R2
	CBNZ R2, row

	// One step finishes the last row and two are the rows of zeros.
	VMOVI $0, V16.B16
	MOVD  $3, R2

stir:
	STEP(0, V0, V16); STEP(1, V1, V16); STEP(2, V2, V16); STEP(3, V3, V16)
	STEP(4, V4, V16); STEP(5, V5, V16); STEP(6, V6, V16); STEP(7, V7, V16)
	SUB  $1, R2
	CBNZ R2, stir

	VEOR V1.B16, V0.B16, V0.B16
	VEOR V3.B16, V2.B16, V2.B16
	VEOR V5.B16, V4.B16, V4.B16
	VEOR V7.B16, V6.B16, V6.B16
	VEOR V2.B16, V0.B16, V0.B16
	VEOR V6.B16, V4.B16, V4.B16
	VEOR V4.B16, V0.B16, V0.B16
	VMOV V0.D[0], R1
	VMOV V0.D[1], R2
	EOR  R2, R1
	EOR  R1>>32, R1
	MOVW R1, ret+8(FP)
	RET
