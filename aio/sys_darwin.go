package aio

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// transfer moves the first piece of memory; the caller continues with the rest.
func transfer(kind Kind, fd int, iov []unix.Iovec, offset int64) (int, error) {
	b := unsafe.Slice(iov[0].Base, iov[0].Len)
	if kind == Write {
		return unix.Pwrite(fd, b, offset)
	}
	return unix.Pread(fd, b, offset)
}

// readCached always misses: macOS has no read that declines to wait.
func readCached(int, []unix.Iovec, int64, bool) (int, error) { return 0, unix.EAGAIN }

// residency need not ask: with F_NOCACHE, macOS itself serves what it has cached.
func (f *File) residency(int64, int) residency { return absent }

func reopenDirect(f *File) (int, error) {
	fd, err := f.reopen(f.Name(), 0)
	if err != nil {
		return -1, err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_NOCACHE, 1); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func adviseWillNeed(int, int64, int) {}

func neededAdvice(uint64) int { return 0 }

func adviseNoReadAhead(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_RDAHEAD, 0) }

func adviseHugePages([]byte) {}

func allocate(int, int64, int64) error { return errors.ErrUnsupported }

// ring is never made on macOS.
type ring struct{}

func newRing(*Engine) (*ring, error) { return nil, errors.New("io_uring exists only on Linux") }

func (*ring) submit(ops []*Op) []*Op { return ops }
func (*ring) lead(*Op)               {}
func (*ring) sleep()                 {}
func (*ring) awake()                 {}
func (*ring) poll()                  {}
func (*ring) close() error           { return nil }
