// Package lookahead is the part of a buffer pool that package readstream needs
// and nobody else gets. Its rules are easy to break, and they change with the
// stream's policy, so they are no part of the public API.
package lookahead

import "context"

// A Reader is one stream's way into a pool, for one file. It is for one
// goroutine at a time. The type parameters stand for bufpool's types.
type Reader[Block, Buffer any] interface {
	// Share returns how many buffers this reader should pin ahead just now, so
	// that the first to start does not leave the others to read a page at a time.
	Share() int

	// PinAhead is File.Pin for a page that is not needed yet. It fails with a
	// bare ErrExhausted while a quarter of the pool is still unpinned.
	PinAhead(Block) (b Buffer, hit bool, err error)

	// Prepare sets up a read of the first of blocks, which are in ascending order,
	// and of as many after it as one I/O can take. It returns how many of blocks it
	// has dealt with, at least one, and how many pages it will read, including any
	// between them.
	//
	// The read ends at the combine limit, at the end of a segment, before a page
	// that is there or on its way, and when buffers are scarce. If that leaves
	// nothing, read is nil, and a failure is left for Buffer.Wait to find.
	// Otherwise the caller must call Submit before it waits for anything.
	Prepare(blocks []Block) (read Read, covered, pages int)

	// Submit starts the prepared reads together. It returns how many of them the
	// calling goroutine had to do itself, as it does on a synchronous engine.
	Submit(context.Context) (blocked int)

	// Retire finishes a read and takes it back. What became of each page is for
	// Buffer.Wait to say.
	Retire(Read)

	// Discard is Buffer.Release for a page that will not be wanted again. The pool
	// forgets it, unless somebody else has it pinned or it has proved useful.
	Discard(Buffer)

	// Leave gives up the reader's share of the pool.
	Leave()
}

// A Read is one combined read in flight. It pins its buffers until it is
// finished, whether by its Reader or by somebody who waits for one of the pages.
type Read interface {
	// Poll finishes the read if that needs no waiting, and reports whether it is finished.
	Poll() bool
}

// Key is what bufpool.File.LookAhead asks for. Code outside this module cannot
// name it, and so cannot call that method.
type Key struct{ _ struct{} }
