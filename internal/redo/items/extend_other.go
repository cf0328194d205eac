//go:build !amd64 || purego

package items

func extendWide(_ []byte, from, _ int) (passed, below int) { return 0, from }
