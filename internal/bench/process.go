package bench

import (
	"fmt"
	"math"
	"os"
	"strings"
	"time"
)

// WatchMemory follows a process's peak resident size, in bytes, until peak is
// called. The figure that wait returns will not do: it is never below the
// parent's own.
func WatchMemory(pid int) (peak func() float64) {
	stop, result := make(chan struct{}), make(chan float64)
	go func() {
		path, highest := fmt.Sprintf("/proc/%d/status", pid), math.NaN()
		for tick := time.Tick(10 * time.Millisecond); ; {
			if kB := ProcValue(path, "VmHWM:"); !math.IsNaN(kB) {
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

// ProcValue returns the number after a label in a file under /proc, or NaN.
func ProcValue(path, label string) float64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), label)
	var value float64
	if _, err := fmt.Sscan(rest, &value); err != nil {
		return math.NaN()
	}
	return value
}
