// Package aio does vectored, asynchronous reads, writes and syncs of files.
//
// An [Engine] opens a [File] and carries out an [Op] on it by one of three
// methods: in the calling goroutine with advice to the kernel, on a pool of
// workers, or through io_uring. The result is the same under each:
//
//   - An operation moves all of its bytes or fails. Short transfers are
//     continued, and one longer than the combine limit is split.
//   - Any offset, length and memory will do. Direct I/O is used where all three
//     are multiples of [Alignment] and the file system allows it.
//   - Operations in flight together happen in no particular order. A sync covers
//     the writes that were waited for before it was submitted. Once one has
//     failed, so does every later sync of that File.
//   - An Op and its buffers belong to the engine from Submit until Wait returns.
//     Cancelling a context keeps I/O from starting; it never takes a buffer back
//     from the kernel, so every submitted Op must be waited for.
//
// Engines and files are safe for concurrent use. An operation allocates nothing
// unless it fails or is intercepted.
package aio
