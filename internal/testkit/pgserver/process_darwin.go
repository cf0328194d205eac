package pgserver

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Process states, from sys/proc.h.
const (
	stateStopped = 4
	stateZombie  = 5
)

// endWithParent does nothing: macOS has no such signal.
func endWithParent(*syscall.SysProcAttr) {}

func describe(k *unix.KinfoProc) process {
	return process{
		pid: int(k.Proc.P_pid), parent: int(k.Eproc.Ppid),
		stopped: k.Proc.P_stat == stateStopped, dead: k.Proc.P_stat == stateZombie,
	}
}

func inspect(pid int) (process, bool) {
	k, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return process{}, false
	}
	return describe(k), true
}

func processes() []process {
	table, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	all := make([]process, len(table))
	for i := range table {
		all[i] = describe(&table[i])
	}
	return all
}

// sharedFiles finds nothing: macOS does not show shared memory as files.
func sharedFiles([]int) []string { return nil }
