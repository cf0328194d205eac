package checksum

import "hash"

// Behind returns a hash that works on a copy of one write, on another core, while its
// caller makes the next. That is worth the copy for a long stream, which may be the only one.
func Behind(h hash.Hash) hash.Hash { return &behind{Hash: h} }

const (
	minBehind = 64 << 10
	maxBehind = 1 << 20
)

// copies bounds the memory of all such hashes. One that finds none to spare does the work itself.
var copies = func() chan []byte {
	free := make(chan []byte, 4)
	for range cap(free) {
		free <- nil
	}
	return free
}()

type behind struct {
	hash.Hash
	done chan struct{} // nil if no write is under way
}

func (b *behind) wait() {
	if b.done != nil {
		<-b.done
		b.done = nil
	}
}

func (b *behind) Write(p []byte) (int, error) {
	if b.wait(); len(p) < minBehind || len(p) > maxBehind {
		return b.Hash.Write(p)
	}
	select {
	case own := <-copies:
		own, done := append(own[:0], p...), make(chan struct{})
		b.done = done
		go func() {
			b.Hash.Write(own)
			copies <- own
			close(done)
		}()
		return len(p), nil
	default:
		return b.Hash.Write(p)
	}
}

func (b *behind) Sum(to []byte) []byte {
	b.wait()
	return b.Hash.Sum(to)
}

func (b *behind) Reset() {
	b.wait()
	b.Hash.Reset()
}
