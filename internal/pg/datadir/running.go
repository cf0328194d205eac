package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/sys/machine"
)

// orphanGrace is how long the backends of a server that has just been killed
// get to notice it.
const orphanGrace = time.Second

// ErrRunning matches the error for a directory that a server, what is left of
// one, or another pgahead is using.
var ErrRunning = errors.New("running")

// CheckStopped returns an error that matches ErrRunning if the directory is in
// use. It changes nothing. A postmaster.pid that is empty, was left by a crash
// or was copied from another directory does not count.
func (d *Dir) CheckStopped() error {
	guard, err := d.guard(unix.LOCK_SH)
	if err != nil {
		return err
	}
	guarded := guard != nil
	unguard(guard)
	_, err = d.checkServer(guarded)
	return err
}

// Postmaster returns the process id of the directory's running postmaster, or 0,
// and whether it says that it accepts connections. It takes no lock.
func (d *Dir) Postmaster() (pid int, ready bool) {
	data, _ := readSmall(d.Join(PIDFile))
	if claim := parsePIDFile(string(data)); claim.pid > 0 && d.mayHold(claim.pid, false) {
		return claim.pid, claim.ready
	}
	return 0, false
}

// checkServer looks for a server and returns the stale postmaster.pid, or nil
// if there is none. Guarded says that no other pgahead holds the directory.
func (d *Dir) checkServer(guarded bool) (stale []byte, err error) {
	data, err := readSmall(d.Join(PIDFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unreadable(err)
	}
	claim := parsePIDFile(string(data))
	pid := claim.pid
	// A pgahead does not work from within the directory, so where the guard
	// is missing its being alive must be enough.
	if standalone := pid < 0; pid != 0 && d.mayHold(max(pid, -pid), standalone && !guarded) {
		return nil, fmt.Errorf("a server is %w in %s (process %d); stop it first", ErrRunning, d.Path, max(pid, -pid))
	}
	for deadline := time.Now().Add(orphanGrace); ; time.Sleep(20 * time.Millisecond) {
		if err := d.checkOrphans(claim.segment); err == nil {
			return data, nil
		} else if time.Now().After(deadline) {
			return nil, err
		}
	}
}

// pidClaim is what postmaster.pid says.
type pidClaim struct {
	pid     int  // negative for a single-user server or a pgahead; 0 if unknown
	segment int  // the id of its System V shared memory, or -1
	ready   bool // it accepts connections
}

func parsePIDFile(text string) pidClaim {
	const pidLine, memoryLine, statusLine = 0, 6, 7
	lines := append(strings.Split(text, "\n"), make([]string, statusLine)...)
	claim := pidClaim{ready: strings.TrimSpace(lines[statusLine]) == "ready"}
	if n, err := strconv.ParseInt(strings.TrimSpace(lines[pidLine]), 10, 32); err == nil {
		claim.pid = int(n)
	}
	var key uint64
	if _, err := fmt.Sscan(lines[memoryLine], &key, &claim.segment); err != nil {
		claim.segment = -1
	}
	return claim
}

// mayHold reports whether pid may be the process that wrote postmaster.pid, and
// not one that has got its number since or serves another directory.
func (d *Dir) mayHold(pid int, anywhere bool) bool {
	switch err := unix.Kill(pid, 0); {
	case errors.Is(err, unix.ESRCH):
		return false
	case errors.Is(err, unix.EPERM):
		owner, _ := d.Owner() // a server runs as the owner
		return os.Geteuid() != owner
	}
	here, known := d.isWorkplaceOf(pid)
	return here || !known || anywhere
}

// isWorkplaceOf reports whether the directory is a process's working directory,
// as it is for every process of a server. Only /proc can tell.
func (d *Dir) isWorkplaceOf(pid int) (here, known bool) {
	process := "/proc/" + strconv.Itoa(pid)
	cwd, err := os.Stat(process + "/cwd")
	if errors.Is(err, fs.ErrNotExist) {
		_, err := os.Stat(process) // a zombie has an entry but no directory
		return false, err == nil
	}
	return err == nil && os.SameFile(cwd, d.info), err == nil
}

func (d *Dir) checkOrphans(segment int) error {
	if n := d.attached(segment); n > 0 {
		return fmt.Errorf("backends of a dead server are still %w in %s (%d attached to shared memory segment %d); end them first",
			ErrRunning, d.Path, n, segment)
	}
	// This finds a server whose postmaster.pid has been removed, or holds the
	// numbers of a container's namespaces.
	for _, pid := range machine.Processes() {
		process := "/proc/" + strconv.Itoa(pid)
		if cwd, err := os.Stat(process + "/cwd"); err == nil && os.SameFile(cwd, d.info) {
			name, _ := os.ReadFile(process + "/comm")
			if string(name) == "postgres\n" || string(name) == "postmaster\n" {
				return fmt.Errorf("a server process is %w in %s (process %d); stop it first", ErrRunning, d.Path, pid)
			}
		}
	}
	return nil
}
