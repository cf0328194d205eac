// Package cpucache asks the processor for memory ahead of its use. Replay reads
// what a device or another core has just written, and would otherwise wait for
// each cache line in turn. Nothing here changes any result.
package cpucache

import "unsafe"

// Fetch starts loading the cache line in which *p begins.
func Fetch[T any](p *T) { fetch((*byte)(unsafe.Pointer(p))) }

// FetchAll starts loading the lines of b.
func FetchAll(b []byte) { fetchAll(b) }

// Claim is Fetch for a line that is to be written, and that another core may hold.
func Claim[T any](p *T) { claim((*byte)(unsafe.Pointer(p))) }
