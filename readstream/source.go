package readstream

import "github.com/pgahead/pgahead/bufpool"

// Block is a page's number in its file.
type Block = bufpool.Block

// A Source names the next block that the consumer will want, with a value to be
// handed back beside its page, or returns false if it has none. It is called
// from [Stream.Next], some way ahead of the consumer. It may use the pool and
// other streams, but of its own stream only Pause.
type Source[T any] func() (block Block, data T, ok bool)

// Range is a Source of the blocks from first up to, and not including, end.
func Range(first, end Block) Source[struct{}] {
	return func() (Block, struct{}, bool) {
		if first >= end {
			return 0, struct{}{}, false
		}
		first++
		return first - 1, struct{}{}, true
	}
}

// List is a Source of the given blocks. The value with each is its index. The
// slice is not copied.
func List(blocks []Block) Source[int] {
	next := 0
	return func() (Block, int, bool) {
		if next == len(blocks) {
			return 0, 0, false
		}
		next++
		return blocks[next-1], next - 1, true
	}
}
