package checksum

import (
	"crypto/sha1"
	"encoding"
	"encoding/binary"
	"hash"
	"runtime"
	"sync/atomic"
)

// NewSHA1 returns a SHA-1 that is quicker than the library's when more goroutines are
// hashing than there are cores. Each round of SHA-1 has to wait for the last, and a
// processor runs the rounds of a second message in those waits.
func NewSHA1() hash.Hash {
	h := sha1.New()
	if state, ok := h.(resumable); ok && hasSHA1Pair() {
		return &pairedSHA1{resumable: state, done: make(chan struct{}, 1)}
	}
	return h
}

type resumable interface {
	hash.Hash
	encoding.BinaryAppender
	encoding.BinaryUnmarshaler
}

// The library saves a state as | magic | five words | a block's buffer | length |.
const (
	sha1Magic  = "sha\x01"
	sha1Length = len(sha1Magic) + sha1.Size + sha1.BlockSize
	// minPaired is the length from which a write looks for another.
	minPaired = 32 << 10
)

type pairedSHA1 struct {
	resumable
	saved []byte
	todo  []byte // of the current write
	done  chan struct{}
}

// offered is a write that any other may carry out along with its own.
var offered atomic.Pointer[pairedSHA1]

func (h *pairedSHA1) Write(p []byte) (int, error) {
	if h.todo = p; len(p) >= minPaired && h.align() {
		if other := offered.Swap(nil); other != nil {
			h.writeWith(other)
			other.done <- struct{}{}
		} else if offered.CompareAndSwap(nil, h) {
			runtime.Gosched() // which costs nothing if no goroutine is waiting for a core
			if !offered.CompareAndSwap(h, nil) {
				<-h.done
			}
		}
	}
	h.resumable.Write(h.todo)
	h.todo = nil
	return len(p), nil
}

// align hashes up to the end of a block, and reports whether it has saved the state.
func (h *pairedSHA1) align() bool {
	if !h.save() {
		return false
	}
	n := -binary.BigEndian.Uint64(h.saved[sha1Length:]) % sha1.BlockSize
	h.resumable.Write(h.todo[:n])
	h.todo = h.todo[n:]
	return n == 0 || h.save()
}

func (h *pairedSHA1) save() bool {
	var err error
	h.saved, err = h.AppendBinary(h.saved[:0])
	return err == nil && len(h.saved) == sha1Length+8 && string(h.saved[:len(sha1Magic)]) == sha1Magic
}

// lane is a state as the processor wants it: the words d, c, b, a, three zeros, and e.
type lane [8]uint32

var lanePlaces = [5]int{3, 2, 1, 0, 7}

// writeWith hashes as many whole blocks as both have.
func (h *pairedSHA1) writeWith(other *pairedSHA1) {
	var lanes [2]lane
	both, n := [2]*pairedSHA1{h, other}, min(len(h.todo), len(other.todo))&^(sha1.BlockSize-1)
	for i, one := range both {
		for word, place := range lanePlaces {
			lanes[i][place] = binary.BigEndian.Uint32(one.saved[len(sha1Magic)+4*word:])
		}
	}
	const uninterrupted = 256 << 10 // Go cannot preempt assembly
	for at := 0; at < n; at += uninterrupted {
		sha1Pair(&lanes, &h.todo[at], &other.todo[at], min(n-at, uninterrupted))
	}
	for i, one := range both {
		for word, place := range lanePlaces {
			binary.BigEndian.PutUint32(one.saved[len(sha1Magic)+4*word:], lanes[i][place])
		}
		length := one.saved[sha1Length:]
		binary.BigEndian.PutUint64(length, binary.BigEndian.Uint64(length)+uint64(n))
		if one.UnmarshalBinary(one.saved) == nil {
			one.todo = one.todo[n:]
		}
	}
}
