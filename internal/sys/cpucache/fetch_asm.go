//go:build (amd64 || arm64) && !purego

package cpucache

import "unsafe"

//go:noescape
func fetch(p unsafe.Pointer)

//go:noescape
func fetchAll(b []byte)

//go:noescape
func claim(p unsafe.Pointer)
