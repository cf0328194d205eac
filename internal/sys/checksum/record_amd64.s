//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// Most records are a few words long, so a branch for each odd byte would cost more
// than the sum. The body's first 1 to 8 bytes therefore go in as one word: zeros before
// them leave a CRC of zero as it is, and the starting value of all ones is xored into
// them, and what they do not cover of it into the result.
//
// func recordSSE42(record *byte, length int) uint32
TEXT ·recordSSE42(SB), NOSPLIT, $0-20
	MOVQ record+0(FP), SI
	MOVQ length+8(FP), DX
	LEAQ (SI)(DX*1), DI
	DECQ DX
	ANDQ $7, DX                             // the odd bytes, less one
	LEAQ const_recordHeader+1(SI)(DX*1), BX // their end

	LEAQ   (DX*8), CX
	MOVL   $0x00ffffff, R8
	SHRQ   CX, R8
	XORQ   $56, CX
	MOVQ   -8(BX), R9
	SHRQ   CX, R9
	MOVL   $0xffffffff, R10
	XORQ   R10, R9
	SHLQ   CX, R9
	XORL   AX, AX
	CRC32Q R9, AX
	XORL   R8, AX
	JMP    test

word:
	CRC32Q (BX), AX
	ADDQ   $8, BX

test:
	CMPQ BX, DI
	JB   word

	CRC32Q (SI), AX
	CRC32Q 8(SI), AX
	CRC32L 16(SI), AX
	NOTL   AX
	MOVL   AX, ret+16(FP)
	RET
