//go:build !(amd64 || arm64) || purego

package cpucache

func fetch(*byte) {}

func fetchAll([]byte) {}

func claim(*byte) {}
