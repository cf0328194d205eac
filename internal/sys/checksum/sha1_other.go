//go:build !amd64 || purego

package checksum

func hasSHA1Pair() bool { return false }

func sha1Pair(*[2]lane, *byte, *byte, int) { panic("checksum: this processor cannot pair hashes") }
