//go:build !purego

package checksum

// Every arm64 CPU that Go runs on has NEON.
const kernel = "neon"

//go:noescape
func fold(p *[PageSize]byte) uint32
