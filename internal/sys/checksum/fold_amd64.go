//go:build !purego

package checksum

import "golang.org/x/sys/cpu"

var kernel = func() string {
	if cpu.X86.HasAVX2 {
		return "avx2"
	}
	return "go"
}()

func fold(p *[PageSize]byte) uint32 {
	if cpu.X86.HasAVX2 {
		return foldAVX2(p)
	}
	return foldGo(p)
}

//go:noescape
func foldAVX2(p *[PageSize]byte) uint32
