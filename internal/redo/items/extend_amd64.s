//go:build !purego

#include "textflag.h"

#define SPREAD(value, X, Y) MOVQ value, AX; VMOVD AX, X; VPBROADCASTD X, Y

// A line pointer is | length: 15 | state: 2 | offset: 15 |.
TEXT ·extendAVX2(SB), NOSPLIT, $0-56
	MOVQ lines_base+0(FP), SI
	MOVQ lines_len+8(FP), CX
	ANDQ $-32, CX
	MOVQ to+32(FP), DX
	SUBQ from+24(FP), DX
	SPREAD(from+24(FP), X8, Y8) // where the last item starts
	SPREAD(DX, X9, Y9)          // how far items move
	SPREAD($7, X10, Y10)
	SPREAD($0x7fff, X11, Y11)
	SPREAD($0x18000, X12, Y12)
	VPXOR Y13, Y13, Y13
	XORQ  DX, DX

next:
	VMOVDQU  (SI)(DX*1), Y0
	VPSRLD   $17, Y0, Y1
	VPADDD   Y10, Y1, Y1
	VPANDN   Y1, Y10, Y1 // aligned lengths
	VPCMPEQD Y13, Y1, Y2 // has no item

	// Their running sums.
	VPSLLDQ    $4, Y1, Y3
	VPADDD     Y3, Y1, Y1
	VPSLLDQ    $8, Y1, Y3
	VPADDD     Y3, Y1, Y1
	VPSHUFD    $0xFF, Y1, Y3
	VPERM2I128 $0x08, Y3, Y3, Y3
	VPADDD     Y3, Y1, Y1

	// Each must be in use, and have no item or one in its place.
	VPAND     Y11, Y0, Y3
	VPADDD    Y1, Y3, Y3
	VPCMPEQD  Y8, Y3, Y3
	VPOR      Y2, Y3, Y3
	VPAND     Y12, Y0, Y4
	VPCMPEQD  Y13, Y4, Y4
	VPANDN    Y3, Y4, Y3
	VPMOVMSKB Y3, AX
	CMPL      AX, $-1
	JNE       done

	VPANDN  Y9, Y2, Y2
	VPADDD  Y2, Y0, Y0
	VMOVDQU Y0, (SI)(DX*1)
	VPERMD  Y1, Y10, Y1
	VPSUBD  Y1, Y8, Y8
	ADDQ    $32, DX
	CMPQ    DX, CX
	JB      next

done:
	VMOVD   X8, AX
	MOVLQSX AX, AX
	MOVQ    DX, passed+40(FP)
	MOVQ    AX, below+48(FP)
	VZEROUPPER
	RET
