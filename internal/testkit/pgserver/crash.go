package pgserver

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A process is what the system says of one.
type process struct {
	pid, parent int
	stopped     bool
	dead        bool // not yet reaped, but holding nothing
}

// Crash ends the postmaster and all its descendants with SIGKILL and waits
// until they are gone. postmaster.pid stays behind, as after a power cut; the
// server's shared memory does not. It does nothing if no server is running.
func (c *Cluster) Crash() error {
	pid := c.PID()
	if pid == 0 {
		c.server = nil
		return nil
	}
	family := freeze(pid)
	files := sharedFiles(family)
	for _, pid := range slices.Backward(family) {
		_ = syscall.Kill(pid, syscall.SIGKILL) // fails only if it has gone
	}
	<-c.server.done
	c.server = nil
	gone := func(pid int) bool {
		p, ok := inspect(pid)
		return !ok || p.dead
	}
	if !waitAll(family, gone, 2*time.Minute) {
		return fmt.Errorf("a process of the server of %s outlived SIGKILL; it is one of %v", c.Dir, family)
	}
	for _, path := range files {
		_ = os.Remove(path) // several processes map each
	}
	var key, id int
	if _, err := fmt.Sscan(c.lockLine(pid, memoryLine), &key, &id); err == nil {
		_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil) // a server that was shutting down has removed it
	}
	return nil
}

// freeze stops a process and its descendants, parents first so that none can
// start another or react to a child's death, and returns them in that order.
// Each backend leads its own session, so no one signal reaches them all.
func freeze(root int) []int {
	still := func(pid int) bool {
		p, ok := inspect(pid)
		return !ok || p.stopped || p.dead
	}
	var family []int
	for generation := []int{root}; len(generation) > 0; generation = children(generation) {
		for _, pid := range generation {
			_ = syscall.Kill(pid, syscall.SIGSTOP) // fails only if it has gone
		}
		waitAll(generation, still, time.Second) // one inside vfork cannot stop
		family = append(family, generation...)
	}
	return family
}

func children(parents []int) []int {
	var pids []int
	for _, p := range processes() {
		if slices.Contains(parents, p.parent) {
			pids = append(pids, p.pid)
		}
	}
	return pids
}

// waitAll reports whether every process reached a state within the limit.
func waitAll(pids []int, reached func(int) bool, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for _, pid := range pids {
		for !reached(pid) {
			if time.Now().After(deadline) {
				return false
			}
			time.Sleep(time.Millisecond)
		}
	}
	return true
}
