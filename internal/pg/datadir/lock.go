package datadir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/pg/control"
)

// ErrLockLost matches the error for a lock whose postmaster.pid has been
// removed or replaced.
var ErrLockLost = errors.New("lost the lock")

// watchInterval is how often Watch looks at postmaster.pid.
const watchInterval = 5 * time.Millisecond

// processStart goes into postmaster.pid. Patroni takes the file for stale
// unless that time is within seconds of the start of the process that it names.
var processStart = time.Now()

// Lock keeps servers and other pgaheads out of a directory. It has four parts,
// and none of them holds anything up once this process has died.
//
//   - A postmaster.pid with a negative process id, as a single-user server writes
//     it. pg_ctl and Patroni then neither start a server nor signal this process.
//   - Where Debian's tools manage the directory, the id of a [standIn] instead.
//   - The [segment] of shared memory that a server would use. It stops a server
//     even if that finds postmaster.pid gone, or takes it for stale.
//   - flock on the directory, for other pgaheads. It has no race and works across
//     containers.
//
// A nil Lock, as a dry run has, is never lost.
type Lock struct {
	dir   *Dir
	guard *os.File // nil where the file system has no flock
	stale []byte   // the postmaster.pid that was replaced, or nil

	segment *segment
	standIn *standIn
	file    *os.File // our postmaster.pid
	content []byte

	mu       sync.Mutex
	lost     error
	released bool
}

// Lock takes the directory, or fails as CheckStopped does. It reads d.Control
// again, since a server may have changed it after Open.
func (d *Dir) Lock() (*Lock, error) {
	guard, err := d.guard(unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	l := &Lock{dir: d, guard: guard}
	if err := l.claim(); err != nil {
		unguard(guard)
		return nil, err
	}
	current, err := control.ReadFile(d.ControlFile())
	if err != nil {
		return nil, errors.Join(err, l.Undo())
	}
	d.Control = current
	return l, nil
}

func (l *Lock) claim() error {
	d := l.dir
	for attempt := 0; ; attempt++ {
		stale, err := d.checkServer(l.guard != nil)
		if err != nil {
			return err
		}
		if stale != nil {
			l.stale = stale
		}
		if l.segment, err = d.holdSegment(); err != nil {
			return err
		}
		if l.file, err = d.publish(l.describe, stale); err == nil {
			return nil
		}
		l.segment.release()
		l.standIn.end()
		if !errors.Is(err, fs.ErrExist) || attempt == 10 {
			return fmt.Errorf("cannot lock %s: %w", d.Path, unreadable(err))
		}
	}
}

// describe returns the content for f, which is to become our postmaster.pid.
func (l *Lock) describe(f *os.File) []byte {
	pid, start := pidLine(-os.Getpid(), 0), processStart
	if l.standIn = l.dir.startStandIn(f); l.standIn != nil {
		pid, start = pidLine(l.standIn.Process.Pid, pidWidth), time.Now()
	}
	// The empty lines are a server's port, socket directory and address.
	l.content = fmt.Appendf(nil, "%s\n%s\n%d\n\n\n\n%s\n", pid, l.dir.Path, start.Unix(), l.segment)
	return l.content
}

func pidLine(pid, width int) string { return fmt.Sprintf("%-*d", width, pid) }

// publish makes postmaster.pid appear whole, because an empty one left by a
// crash would stop the server from starting. It fails with fs.ErrExist unless
// there is no such file or it still holds old.
func (d *Dir) publish(content func(*os.File) []byte, old []byte) (*os.File, error) {
	path := d.Join(PIDFile)
	temp := path + ".pgahead"
	os.Remove(temp)
	f, err := os.OpenFile(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, d.FileMode())
	if err != nil {
		return nil, err
	}
	defer os.Remove(temp)
	_, err = f.WriteAt(content(f), 0)
	if err == nil && os.Geteuid() == 0 {
		err = f.Chown(d.Owner())
	}
	if err = errors.Join(err, f.Sync()); err == nil {
		if now, err := readSmall(path); err == nil && old != nil && bytes.Equal(now, old) {
			os.Remove(path)
		}
		err = os.Link(temp, path)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Verify returns an error that matches ErrLockLost unless postmaster.pid is
// still ours. It opens no file, and a lock that was lost stays lost.
func (l *Lock) Verify() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.verify()
}

func (l *Lock) verify() error {
	if l.lost != nil {
		return l.lost
	}
	if what := l.change(); what != "" {
		l.lost = fmt.Errorf("%w on %s: its %s %s, so a server may be starting there. "+
			"Stop any such server and whatever started it, then run pgahead again", ErrLockLost, l.dir.Path, PIDFile, what)
	}
	return l.lost
}

// change says what has become of our postmaster.pid, or "" if nothing has.
func (l *Lock) change() string {
	if l.released {
		return "was given up"
	}
	now, err := os.Lstat(l.dir.Join(PIDFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "was removed by another program"
	}
	ours, statErr := l.file.Stat()
	content := make([]byte, len(l.content)+1)
	n, readErr := l.file.ReadAt(content, 0)
	if readErr == io.EOF {
		readErr = nil
	}
	switch err := errors.Join(err, statErr, readErr); {
	case err != nil:
		return fmt.Sprintf("cannot be checked (%v)", err)
	case !os.SameFile(now, ours) || !bytes.Equal(content[:n], l.content):
		return "was replaced by another program"
	}
	return ""
}

// Watch returns a context that ends, with the error of Verify as its cause,
// soon after the lock is lost. Release and Undo do not end it.
func (l *Lock) Watch(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if l != nil {
		go l.watch(ctx, cancel)
	}
	return ctx, func() { cancel(nil) }
}

// watch polls, since no notification tells of a change made from another host.
func (l *Lock) watch(ctx context.Context, cancel context.CancelCauseFunc) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for held := true; held && ctx.Err() == nil; <-ticker.C {
		l.mu.Lock()
		if held = !l.released; held && l.verify() != nil {
			cancel(l.lost)
		}
		l.mu.Unlock()
	}
}

// Release gives the directory up. It leaves a postmaster.pid that is not ours,
// and reports that loss unless Verify or Watch has. It does nothing after
// Release or Undo.
func (l *Lock) Release() error { return l.release(nil) }

// Undo is Release for a run that was refused and so must change nothing: it
// puts back the stale postmaster.pid that Lock replaced.
func (l *Lock) Undo() error { return l.release(l.stale) }

func (l *Lock) release(stale []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return nil
	}
	defer func() {
		l.released = true
		l.standIn.end()
		l.file.Close()
		unguard(l.guard)
	}()
	// The segment goes first: whoever sees postmaster.pid go may start a server at once.
	l.segment.release()
	if l.lost != nil {
		return nil
	}
	if err := l.verify(); err != nil {
		return err
	}
	if err := os.Remove(l.dir.Join(PIDFile)); err != nil || stale == nil {
		return err
	}
	f, err := l.dir.publish(func(*os.File) []byte { return stale }, nil)
	if errors.Is(err, fs.ErrExist) {
		return nil // a server has been quicker
	} else if err != nil {
		return err
	}
	return f.Close()
}

// guard takes flock on the directory. It returns nil where there is no flock.
func (d *Dir) guard(how int) (*os.File, error) {
	f, err := os.Open(d.Path)
	if err != nil {
		return nil, unreadable(err)
	}
	// CheckStopped holds the guard for an instant, which must not fail a Lock.
	for range 5 {
		if err = unix.Flock(int(f.Fd()), how|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	if err == nil {
		return f, nil
	}
	f.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another pgahead is %w in %s; wait for it to finish", ErrRunning, d.Path)
	}
	return nil, nil
}

func unguard(f *os.File) {
	if f != nil {
		// Closing is not enough while a child between fork and exec shares f.
		unix.Flock(int(f.Fd()), unix.LOCK_UN)
		f.Close()
	}
}
