package aio

import "golang.org/x/sys/unix"

// NoReadAhead advises the kernel to load no more of f into the page cache than
// each read asks for.
func (f *File) NoReadAhead() { _ = unix.Fadvise(f.fd, 0, 0, unix.FADV_RANDOM) }
