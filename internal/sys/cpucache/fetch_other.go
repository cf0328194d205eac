//go:build !(amd64 || arm64) || purego

package cpucache

import "unsafe"

func fetch(unsafe.Pointer) {}

func fetchAll([]byte) {}

func claim(unsafe.Pointer) {}
