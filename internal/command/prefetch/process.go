package prefetch

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

// These functions read Linux's /proc. Elsewhere they find nothing.

func readProc(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

// title returns the words of a process's title, such as "postgres: main:
// startup recovering 000000010000000000000007".
func title(pid int) []string {
	return strings.Fields(strings.ReplaceAll(readProc(pid, "cmdline"), "\x00", " "))
}

func isStartup(pid, postmaster int) bool {
	if pid == 0 {
		return false
	}
	stat := readProc(pid, "stat") // pid (name) state parent ...
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) < 2 || fields[1] != strconv.Itoa(postmaster) {
		return false
	}
	words := title(pid)
	for i := 1; i < len(words); i++ {
		if words[i] == "startup" && strings.HasSuffix(words[i-1], ":") {
			return true
		}
	}
	return false
}

// findStartup returns the id of a postmaster's startup process, or 0.
func findStartup(postmaster int) int {
	candidates := strings.Fields(readProc(postmaster, fmt.Sprintf("task/%d/children", postmaster)))
	if len(candidates) == 0 {
		candidates, _ = filepath.Glob("/proc/[0-9]*") // the kernel does not list children
	}
	for _, name := range candidates {
		if pid, _ := strconv.Atoi(filepath.Base(name)); isStartup(pid, postmaster) {
			return pid
		}
	}
	return 0
}

// segmentInUse returns the segment that a startup process is replaying or
// waiting for. Its title names that, unless update_process_title is off.
func segmentInUse(pid int, size wal.SegmentSize) (wal.Timeline, wal.LSN, bool) {
	if pid == 0 {
		return 0, 0, false
	}
	for _, word := range title(pid) {
		if tli, start, ok := size.ParseName(word); ok {
			return tli, start, true
		}
	}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, fd := range descriptors {
		path, _ := os.Readlink(fd)
		if tli, start, ok := size.ParseName(filepath.Base(path)); ok {
			return tli, start, true
		}
	}
	return 0, 0, false
}
