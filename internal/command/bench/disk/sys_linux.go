package disk

import (
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

func openDirect(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
}

// plainRead fills buffer as a C program would, without telling Go's scheduler.
// If told, the scheduler wakes up to hand on the processor during each read of
// over 20 µs, which costs a fast virtual disk a quarter of its rate.
func plainRead(f *os.File, buffer []byte, offset int64) error {
	for len(buffer) > 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, f.Fd(), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), uintptr(offset), 0, 0)
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return os.NewSyscallError("pread", errno)
		case n == 0:
			return io.ErrUnexpectedEOF
		default:
			buffer, offset = buffer[n:], offset+int64(n)
		}
	}
	return nil
}

// memoryFile returns a file that is nothing but memory.
func memoryFile(size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate("buffers", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "buffers")
	if err := f.Truncate(size); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
