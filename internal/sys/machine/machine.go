// Package machine says how much memory this process may use, and what else is running.
package machine

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// Memory is the machine's memory in bytes, or the limit of this process's
// cgroup if that is lower.
func Memory() int64 { return cgroupLimit(os.DirFS("/"), physicalMemory()) }

// DefaultMemory is what a job may use unless told otherwise: a quarter of Memory,
// or of what the process can still reserve if that is less.
func DefaultMemory() int64 { return max(min(Memory(), findRoom(os.DirFS("/")).bytes)/4, leastMemory) }

// leastMemory is what every job can work in.
const leastMemory = 1 << 20

// assumedMemory stands in where the system does not answer.
const assumedMemory = 1 << 30

// cgroupLimit lowers limit to that of the process's cgroup and of each of its
// ancestors. In a container the mount's root is the container's own cgroup, so
// the deeper paths do not exist and the walk finds the limit at the top.
func cgroupLimit(root fs.FS, limit int64) int64 {
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		var mount, file string
		switch {
		case len(fields) < 3:
			continue
		case fields[1] == "":
			mount, file = "sys/fs/cgroup", "memory.max"
		case strings.Contains(","+fields[1]+",", ",memory,"):
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		default:
			continue
		}
		for group := path.Clean("/" + fields[2]); ; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join(mount, group, file))
			if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && n > 0 {
				limit = min(limit, n)
			}
			if group == "/" {
				break
			}
		}
	}
	return limit
}
