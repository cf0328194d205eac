package bench

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// OwnCPU returns the processor time that this process has used.
func OwnCPU() time.Duration { return cpuTime(syscall.RUSAGE_SELF) }

// ChildrenCPU returns the processor time of all descendants that have ended.
func ChildrenCPU() time.Duration { return cpuTime(syscall.RUSAGE_CHILDREN) }

func cpuTime(who int) time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(who, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// WatchMemory follows a process's peak resident size, in bytes, until peak is
// called. The figure that wait returns will not do: it is never below the
// parent's own.
func WatchMemory(pid int) (peak func() float64) {
	stop, result := make(chan struct{}), make(chan float64)
	go func() {
		path, highest := fmt.Sprintf("/proc/%d/status", pid), math.NaN()
		for tick := time.Tick(10 * time.Millisecond); ; {
			if kB := procValue(path, "VmHWM:"); !math.IsNaN(kB) {
				highest = kB * 1024
			}
			select {
			case <-tick:
			case <-stop:
				result <- highest
				return
			}
		}
	}()
	return func() float64 {
		close(stop)
		return <-result
	}
}

// procValue returns the number after a label in a file under /proc, or NaN.
func procValue(path, label string) float64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), label)
	var value float64
	if _, err := fmt.Sscan(rest, &value); err != nil {
		return math.NaN()
	}
	return value
}

// ChildrenReadCalls returns the read calls of all descendants that have ended:
// Linux adds them to this process's count, and not to any of its threads'.
func ChildrenReadCalls() float64 {
	threads, _ := filepath.Glob("/proc/self/task/*/io")
	own := 0.0
	for _, path := range threads {
		if calls := procValue(path, "syscr:"); !math.IsNaN(calls) {
			own += calls
		}
	}
	return procValue("/proc/self/io", "syscr:") - own
}
