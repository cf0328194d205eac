package bench

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// syncAll syncs the file system that holds f, with all the others.
func syncAll(*os.File) error { return os.NewSyscallError("sync", unix.Sync()) }

// evict invalidates a mapping of the file, for want of fadvise.
func evict(f *os.File) error {
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	mapping, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	return os.NewSyscallError("msync", errors.Join(unix.Msync(mapping, unix.MS_INVALIDATE), unix.Munmap(mapping)))
}

func hardware() (cpu string, memoryBytes int64) {
	cpu, _ = unix.Sysctl("machdep.cpu.brand_string")
	memory, _ := unix.SysctlUint64("hw.memsize")
	return cpu, int64(memory)
}

// fileSystem returns the type of the file system that holds dir, or "".
func fileSystem(dir string) string {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return ""
	}
	return unix.ByteSliceToString(fs.Fstypename[:])
}
