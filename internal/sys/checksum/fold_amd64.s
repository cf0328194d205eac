//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// Y0 to Y3 hold the 32 lanes with the current row already xored in, and Y8 the
// prime. Each lane is one chain of multiplies, so latency is the limit: STEP
// merges the next row with the shifted value while the multiply is under way.
#define STEP(lanes, spare, next) \
	VPSRLD  $17, lanes, spare; \
	VPMULLD Y8, lanes, lanes;  \
	VPXOR   next, spare, spare; \
	VPXOR   spare, lanes, lanes

// func foldAVX2(p *[PageSize]byte) uint32
TEXT ·foldAVX2(SB), NOSPLIT, $0-12
	MOVQ         p+0(FP), SI
	LEAQ         const_PageSize(SI), DI
	MOVL         $const_prime, AX
	VMOVD        AX, X8
	VPBROADCASTD X8, Y8
	VPXOR        Y9, Y9, Y9

	// The first row holds the checksum field, in its fifth 16-bit word.
	VMOVDQU  (SI), Y0
	VPBLENDW $0x10, X9, X0, X4
	VPBLENDD $0x0f, Y4, Y0, Y0
	VMOVDQU  32(SI), Y1
	VMOVDQU  64(SI), Y2
	VMOVDQU  96(SI), Y3
	LEAQ     ·seeds(SB), AX
	VPXOR    (AX), Y0, Y0
	VPXOR    32(AX), Y1, Y1
	VPXOR    64(AX), Y2, Y2
	VPXOR    96(AX), Y3, Y3
	ADDQ     $const_rowSize, SI

row:
	STEP(Y0, Y4, (SI))
	STEP(Y1, Y5, 32(SI))
	STEP(Y2, Y6, 64(SI))
	STEP(Y3, Y7, 96(SI))
	ADDQ $const_rowSize, SI
	CMPQ SI, DI
	JNE  row

	// One step finishes the last row and two are the rows of zeros.
	MOVL $3, CX

stir:
	STEP(Y0, Y4, Y9)
	STEP(Y1, Y5, Y9)
	STEP(Y2, Y6, Y9)
	STEP(Y3, Y7, Y9)
	DECL CX
	JNZ  stir

	VPXOR        Y1, Y0, Y0
	VPXOR        Y3, Y2, Y2
	VPXOR        Y2, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPXOR        X1, X0, X0
	VPSRLDQ      $8, X0, X1
	VPXOR        X1, X0, X0
	VPSRLDQ      $4, X0, X1
	VPXOR        X1, X0, X0
	VMOVD        X0, AX
	MOVL         AX, ret+8(FP)
	VZEROUPPER
	RET
