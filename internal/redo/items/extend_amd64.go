//go:build !purego

package items

import "golang.org/x/sys/cpu"

// extendWide is extendRun for as many whole groups of eight pointers as it applies to.
func extendWide(lines []byte, from, to int) (passed, below int) {
	if len(lines) < 32 || !cpu.X86.HasAVX2 {
		return 0, from
	}
	return extendAVX2(lines, from, to)
}

//go:noescape
func extendAVX2(lines []byte, from, to int) (passed, below int)
