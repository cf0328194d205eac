package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/pg/control"
)

// Lock keeps servers and other pgaheads out of a directory.
//
// Servers are kept out by a postmaster.pid with a negative process id, as a
// single-user server writes it. A server takes a process that it may not signal
// for dead, so the lock holds only if this process runs as the directory's owner.
// Other pgaheads are kept out by flock on the directory, which has no race and
// works across containers.
type Lock struct {
	dir      *Dir
	guard    *os.File // nil where the file system has no flock
	stale    []byte   // the postmaster.pid that was replaced, or nil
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
	current, err := control.Read(d.Path)
	if err != nil {
		return nil, errors.Join(err, l.Undo())
	}
	d.Control = current
	return l, nil
}

func (l *Lock) claim() error {
	d := l.dir
	content := fmt.Appendf(nil, "%d\n%s\n%d\n", -os.Getpid(), d.Path, time.Now().Unix())
	for attempt := 0; ; attempt++ {
		stale, err := d.checkServer(l.guard != nil)
		if err != nil {
			return err
		}
		if stale != nil {
			l.stale = stale
		}
		err = d.publish(content, stale)
		if err == nil {
			return nil
		} else if !errors.Is(err, fs.ErrExist) || attempt == 10 {
			return fmt.Errorf("cannot lock %s: %w", d.Path, unreadable(err))
		}
	}
}

// publish makes postmaster.pid appear whole, because an empty one left by a
// crash would stop the server from starting. It fails with fs.ErrExist unless
// there is no such file or it still holds old.
func (d *Dir) publish(content, old []byte) error {
	path := d.Join(PIDFile)
	temp := path + ".pgahead"
	os.Remove(temp)
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, d.FileMode())
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	_, err = f.Write(content)
	if err == nil && os.Geteuid() == 0 {
		err = f.Chown(d.Owner())
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if now, err := readSmall(path); err == nil && old != nil && string(now) == string(old) {
		os.Remove(path)
	}
	return os.Link(temp, path)
}

// Release gives the directory up. It does nothing after Release or Undo.
func (l *Lock) Release() error {
	l.stale = nil
	return l.Undo()
}

// Undo is Release for a run that was refused and so must change nothing: it
// puts back the stale postmaster.pid that Lock replaced.
func (l *Lock) Undo() error {
	if l.released {
		return nil
	}
	l.released = true
	defer unguard(l.guard)
	if err := os.Remove(l.dir.Join(PIDFile)); err != nil || l.stale == nil {
		return err
	}
	return l.dir.publish(l.stale, nil)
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
