package bench

import (
	"os"
	"syscall"
	"time"
)

// Evict drops the clean pages of one open file from the page cache. Unlike
// [Cold] it syncs nothing, and works on a file that has no name.
func Evict(f *os.File) error { return evict(f) }

// OwnCPU returns the processor time that this process has used.
func OwnCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
