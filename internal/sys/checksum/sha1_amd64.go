//go:build !purego

package checksum

import (
	"sync"

	"golang.org/x/sys/cpu"
)

// A processor with AVX2 has the leaf of CPUID that tells.
var hasSHA1Pair = sync.OnceValue(func() bool { return cpu.X86.HasAVX2 && hasSHA() })

func hasSHA() bool

// sha1Pair hashes length bytes of each message, a positive number of whole blocks.
//
//go:noescape
func sha1Pair(lanes *[2]lane, first, second *byte, length int)
