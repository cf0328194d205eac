//go:build (amd64 || arm64) && !purego

package cpucache

//go:noescape
func fetch(p *byte)

//go:noescape
func fetchAll(b []byte)

//go:noescape
func claim(p *byte)
