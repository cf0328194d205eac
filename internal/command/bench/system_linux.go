package bench

import (
	"fmt"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

// syncAll syncs the file system that holds f.
func syncAll(f *os.File) error { return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))) }

func evict(f *os.File) error {
	return os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}

func hardware() (cpu string, memoryBytes int64) {
	text, _ := os.ReadFile("/proc/cpuinfo")
	if m := regexp.MustCompile(`(?m)^model name\s*: (.*)`).FindSubmatch(text); m != nil {
		cpu = string(m[1])
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		memoryBytes = int64(info.Totalram) * int64(info.Unit)
	}
	return cpu, memoryBytes
}

// fileSystem returns the type of the file system that holds dir, or "".
func fileSystem(dir string) string {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil {
		return ""
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	pattern := fmt.Sprintf(`(?m)^\d+ \d+ %d:%d .* - (\S+)`, unix.Major(stat.Dev), unix.Minor(stat.Dev))
	if m := regexp.MustCompile(pattern).FindSubmatch(mounts); m != nil {
		return string(m[1])
	}
	return ""
}
