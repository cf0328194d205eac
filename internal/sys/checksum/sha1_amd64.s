//go:build !purego

#include "textflag.h"

// func hasSHA() bool
TEXT ·hasSHA(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $29, BX
	SETCS ret+0(FP)
	RET

// Each message has seven registers: X0 and X7 hold the words a to d, the next two take
// turns at e, and the last four hold sixteen words of the schedule.

// FETCH reads four words of each block.
#define FETCH(at, w, v) \
	MOVOU  at(SI), w; \
	MOVOU  at(DI), v; \
	PSHUFB X14, w;    \
	PSHUFB X14, v

// EXTEND puts the schedule's next four words in place of its oldest.
#define EXTEND(w0, w1, w2, w3) \
	SHA1MSG1 w1, w0; \
	PXOR     w2, w0; \
	SHA1MSG2 w3, w0

// ROUNDS does four rounds with the function f.
#define ROUNDS(f, abcd, e, next, w) \
	SHA1NEXTE w, e;       \
	MOVO      abcd, next; \
	SHA1RNDS4 $f, e, abcd

#define ROUNDS0(f) ROUNDS(f, X0, X1, X2, X3); ROUNDS(f, X7, X8, X9, X10)
#define ROUNDS1(f) ROUNDS(f, X0, X2, X1, X4); ROUNDS(f, X7, X9, X8, X11)
#define ROUNDS2(f) ROUNDS(f, X0, X1, X2, X5); ROUNDS(f, X7, X8, X9, X12)
#define ROUNDS3(f) ROUNDS(f, X0, X2, X1, X6); ROUNDS(f, X7, X9, X8, X13)

// SIXTEEN does sixteen rounds of both messages, from the second sixteen on.
#define SIXTEEN(f0, f1, f2, f3) \
	EXTEND(X3, X4, X5, X6); EXTEND(X10, X11, X12, X13); ROUNDS0(f0); \
	EXTEND(X4, X5, X6, X3); EXTEND(X11, X12, X13, X10); ROUNDS1(f1); \
	EXTEND(X5, X6, X3, X4); EXTEND(X12, X13, X10, X11); ROUNDS2(f2); \
	EXTEND(X6, X3, X4, X5); EXTEND(X13, X10, X11, X12); ROUNDS3(f3)

// ADDLAST adds the state from before the block, and stores the new one.
#define ADDLAST(at, abcd, e) \
	MOVOU     at(AX), X3;      \
	MOVOU     (at+16)(AX), X4; \
	PADDD     X3, abcd;        \
	SHA1NEXTE X4, e;           \
	MOVOU     abcd, at(AX);    \
	MOVOU     e, (at+16)(AX)

// func sha1Pair(lanes *[2]lane, first, second *byte, length int)
TEXT ·sha1Pair(SB), NOSPLIT, $0-32
	MOVQ   lanes+0(FP), AX
	MOVQ   first+8(FP), SI
	MOVQ   second+16(FP), DI
	MOVQ   length+24(FP), CX
	MOVQ   $0x08090a0b0c0d0e0f, DX // X14 reverses sixteen bytes
	MOVQ   DX, X14
	MOVQ   $0x0001020304050607, DX
	PINSRQ $1, DX, X14
	MOVOU  0(AX), X0
	MOVOU  16(AX), X1
	MOVOU  32(AX), X7
	MOVOU  48(AX), X8

block:
	FETCH(0, X3, X10)
	FETCH(16, X4, X11)
	FETCH(32, X5, X12)
	FETCH(48, X6, X13)

	// The first e is not derived from an earlier a.
	PADDD     X3, X1
	PADDD     X10, X8
	MOVO      X0, X2
	MOVO      X7, X9
	SHA1RNDS4 $0, X1, X0
	SHA1RNDS4 $0, X8, X7
	ROUNDS1(0)
	ROUNDS2(0)
	ROUNDS3(0)
	SIXTEEN(0, 1, 1, 1)
	SIXTEEN(1, 1, 2, 2)
	SIXTEEN(2, 2, 2, 3)
	SIXTEEN(3, 3, 3, 3)
	ADDLAST(0, X0, X1)
	ADDLAST(32, X7, X8)

	ADDQ $64, SI
	ADDQ $64, DI
	SUBQ $64, CX
	JA   block
	RET
