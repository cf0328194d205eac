package aio

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

var pageSize = int64(os.Getpagesize())

// transfer is one blocking preadv or pwritev.
func transfer(kind Kind, fd int, iov []unix.Iovec, offset int64) (int, error) {
	if kind == Write {
		return vectored(unix.SYS_PWRITEV, fd, iov, offset, 0)
	}
	return vectored(unix.SYS_PREADV, fd, iov, offset, 0)
}

// readCached reads only what needs no waiting. Where the file system cannot do
// that, it reads in the plain way if the data is known to be in the page cache.
func readCached(fd int, iov []unix.Iovec, offset int64, known bool) (int, error) {
	n, err := vectored(unix.SYS_PREADV2, fd, iov, offset, unix.RWF_NOWAIT)
	if known && (err == unix.EOPNOTSUPP || err == unix.ENOSYS) {
		return transfer(Read, fd, iov, offset)
	}
	return n, err
}

func vectored(call uintptr, fd int, iov []unix.Iovec, offset int64, flags uintptr) (int, error) {
	// The offset goes in two words; a 64-bit kernel ignores the second.
	n, _, errno := unix.Syscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&iov[0])), uintptr(len(iov)),
		uintptr(offset), uintptr(offset>>32), flags)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// residency asks the kernel what it has cached, without starting any I/O.
func (f *File) residency(offset int64, length int) residency {
	cached, dirty, err := f.cachedPages(offset, length)
	switch {
	case err != nil:
		return mixed
	case cached == 0:
		return absent
	case cached >= pagesIn(offset, int64(length)):
		return resident
	}
	var stat unix.Stat_t
	if unix.Fstat(f.fd, &stat) == nil && cached >= pagesIn(offset, stat.Size-offset) {
		return resident // all that there is, up to the end of the file
	}
	if dirty {
		return mixed
	}
	return absent
}

func pagesIn(offset, length int64) int64 {
	return (offset+length+pageSize-1)/pageSize - offset/pageSize
}

// onOverlay reports whether f lies on overlayfs. Its pages then belong to the file
// below, where a mapping finds them and cachestat does not.
func (f *File) onOverlay() bool {
	if f.checkedLayers.Load() {
		return f.noCachestat.Load()
	}
	var fs unix.Statfs_t
	if unix.Fstatfs(f.fd, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC {
		f.noCachestat.Store(true)
	}
	f.checkedLayers.Store(true)
	return f.noCachestat.Load()
}

// cachedPages uses cachestat, or before Linux 6.5 and on overlayfs mincore, which
// is slower and cannot see dirty pages.
func (f *File) cachedPages(offset int64, length int) (cached int64, dirty bool, err error) {
	if !f.noCachestat.Load() {
		var stat unix.Cachestat_t
		err := unix.Cachestat(uint(f.fd), &unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}, &stat, 0)
		if err == nil && (stat.Cache > 0 || !f.onOverlay()) {
			return int64(stat.Cache), stat.Dirty+stat.Writeback > 0, nil
		}
		f.noCachestat.Store(true)
	}
	var states [LargestCombineLimit/Alignment + 1]byte
	pages, left := pagesIn(offset, int64(length)), offset-offset%pageSize
	size := uintptr(pages * pageSize)
	address, err := unix.MmapPtr(f.fd, left, nil, size, unix.PROT_NONE, unix.MAP_SHARED)
	if err != nil {
		return 0, false, err
	}
	defer unix.MunmapPtr(address, size)
	for done := int64(0); done < pages; done += int64(len(states)) {
		n := min(pages-done, int64(len(states)))
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(address)+uintptr(done*pageSize), uintptr(n*pageSize), uintptr(unsafe.Pointer(&states)))
		if errno != 0 {
			return 0, false, errno
		}
		for _, state := range states[:n] {
			cached += int64(state & 1)
		}
	}
	return cached, false, nil
}

func reopenDirect(f *File) (int, error) {
	// The name under /proc stays right when the file is renamed or removed.
	fd, err := f.reopen("/proc/self/fd/"+strconv.Itoa(f.fd), unix.O_DIRECT)
	if err == unix.ENOENT || err == unix.EACCES {
		return f.reopen(f.Name(), unix.O_DIRECT)
	}
	return fd, err
}

// adviseWillNeed starts reading a range into the page cache. It is only advice.
func adviseWillNeed(fd int, offset int64, length int) {
	_ = unix.Fadvise(fd, offset, int64(length), unix.FADV_WILLNEED)
}

// neededAdvice returns the largest request of a block device that has no read-ahead,
// and 0 for any other device.
func neededAdvice(device uint64) int {
	for _, queue := range []string{"queue", "../queue"} { // a partition uses its disk's
		setting := func(name string) (int, error) {
			text, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/%s/%s", unix.Major(device), unix.Minor(device), queue, name))
			return strconv.Atoi(strings.TrimSpace(string(text)))
		}
		if kB, err := setting("read_ahead_kb"); err == nil && kB > 0 {
			break
		} else if err == nil {
			kB, _ = setting("max_sectors_kb")
			return max(kB<<10, SmallestCombineLimit)
		}
	}
	return 0
}

func adviseNoReadAhead(fd int) { _ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) }

func adviseHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }

func allocate(fd int, offset, length int64) error {
	for {
		if err := unix.Fallocate(fd, 0, offset, length); err != unix.EINTR {
			return err
		}
	}
}
