// Package uring is the little of Linux's io_uring that package aio needs:
// readv and writev on one ring. It is empty on other systems.
//
// A ring is two circular queues in memory shared with the kernel:
//
//	             head (kernel)      tail (Stage)
//	submissions  |-- 64-byte entries --|           Submit enters the kernel
//	             head (Next)        tail (kernel)
//	completions  |-- 16-byte entries --|           Watch sleeps until there are some
//
// The ring has no setup flag that ties it to a thread, because goroutines move,
// and registers no buffers, because they would count against the memlock limit.
// The kernel cancels the requests of a thread that ends, so a caller must be
// ready to repeat one that fails with ECANCELED or EFAULT.
package uring
