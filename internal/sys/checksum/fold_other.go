//go:build purego || !(amd64 || arm64)

package checksum

const kernel = "go"

func fold(p *[PageSize]byte) uint32 { return foldGo(p) }
