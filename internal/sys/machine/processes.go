package machine

import (
	"os"
	"strconv"
	"strings"
)

// Processes returns the ids that /proc lists, or none where there is no /proc. It leaves out
// the kernel's threads if it can tell them, since as a rule they are most.
func Processes() (pids []int) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	kernel := kernelThreads()
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && !kernel[name] {
			pids = append(pids, pid)
		}
	}
	return pids
}

// kernelThreads are the children of process 2, unless that is a container's own.
func kernelThreads() map[string]bool {
	if stat, _ := os.ReadFile("/proc/2/stat"); !strings.HasPrefix(string(stat), "2 (kthreadd) S 0 0 0 ") {
		return nil
	}
	children, _ := os.ReadFile("/proc/2/task/2/children")
	threads := map[string]bool{}
	for pid := range strings.FieldsSeq(string(children)) {
		threads[pid] = true
	}
	return threads
}
