package recoverybench

import (
	"math"
	"path/filepath"
	"syscall"
	"time"

	"github.com/pgahead/pgahead/internal/bench"
)

// childrenCPU returns the CPU time of all descendants that have ended.
func childrenCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// childrenReadCalls returns the read calls of all descendants that have ended:
// Linux adds them to this process's count, and not to any of its threads'.
func childrenReadCalls() float64 {
	threads, _ := filepath.Glob("/proc/self/task/*/io")
	own := 0.0
	for _, path := range threads {
		if calls := bench.ProcValue(path, "syscr:"); !math.IsNaN(calls) {
			own += calls
		}
	}
	return bench.ProcValue("/proc/self/io", "syscr:") - own
}
