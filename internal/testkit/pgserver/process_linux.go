package pgserver

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"syscall"
)

// endWithParent asks for an immediate shutdown should this process die.
func endWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGQUIT }

func inspect(pid int) (process, bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return process{}, false
	}
	// The fields follow the program's name, which may hold anything.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 2 {
		return process{}, false
	}
	parent, _ := strconv.Atoi(string(fields[1]))
	state := fields[0][0]
	return process{pid: pid, parent: parent, stopped: state == 'T', dead: state == 'Z' || state == 'X'}, true
}

func processes() []process {
	entries, _ := os.ReadDir("/proc")
	var all []process
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil {
			if p, ok := inspect(pid); ok {
				all = append(all, p)
			}
		}
	}
	return all
}

var sharedFilePattern = regexp.MustCompile(`(?m)/dev/shm/PostgreSQL\.\d+$`)

// sharedFiles lists the dynamic shared memory that processes have mapped.
func sharedFiles(pids []int) []string {
	var paths []string
	for _, pid := range pids {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		paths = append(paths, sharedFilePattern.FindAllString(string(maps), -1)...)
	}
	return paths
}
