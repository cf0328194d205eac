package aio

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A route is the descriptor that one transfer uses, held from acquire to release.
type route struct {
	fd            int
	direct, write bool
}

// routes is a file's second descriptor, for direct I/O, and who is using what.
//
// Direct and buffered writes to one file are never in flight together. The page
// cache works in folios of many blocks: one that a buffered write dirties while
// a direct write changes its neighbour cannot be invalidated, and would later
// be written back over the newer data.
type routes struct {
	mu             sync.Mutex
	drained        sync.Cond // directWrites has fallen to zero
	directFD       int       // -1 while closed
	directUsers    int
	directWrites   int
	bufferedWrites int
}

// acquire chooses the route of op's next transfer. An unaligned write has to
// wait for direct writes in flight; unless block is set, ok is false instead.
func (f *File) acquire(op *Op, aligned, block bool) (r route, ok bool) {
	r = route{fd: f.fd, write: op.Kind == Write}
	direct := aligned && op.wantsDirect()
	if !direct && !r.write {
		return r, true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.write {
		join := aligned && f.directWrites > 0 && !f.refusesDirect.Load()
		direct = (direct || join) && f.bufferedWrites == 0
	}
	if direct && f.openDirect() {
		r.fd, r.direct = f.directFD, true
		f.directUsers++
		if r.write {
			f.directWrites++
		}
	} else if r.write {
		if f.directWrites > 0 && !block {
			return r, false
		}
		f.bufferedWrites++
		if f.directWrites > 0 {
			f.awaitDirectWrites()
		}
	}
	return r, true
}

// awaitDirectWrites returns when none is in flight. The caller holds f.mu, and has
// counted its buffered write, so that no more start.
func (f *File) awaitDirectWrites() {
	f.mu.Unlock()
	f.engine.ring.sleep()
	defer f.engine.ring.awake()
	f.mu.Lock()
	for f.directWrites > 0 {
		f.drained.Wait()
	}
}

func (f *File) release(r route) {
	if !r.direct && !r.write {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !r.direct {
		f.bufferedWrites--
		return
	}
	f.directUsers--
	if r.write {
		if f.directWrites--; f.directWrites == 0 {
			f.drained.Broadcast()
		}
	}
}

// openDirect reports whether the direct descriptor is open or could be opened.
// The caller holds f.mu.
func (f *File) openDirect() bool {
	if f.directFD >= 0 {
		return true
	}
	if !f.engine.directs.add(f) {
		return false
	}
	fd, err := reopenDirect(f)
	if err != nil {
		f.engine.directs.remove(f)
		if err != unix.EMFILE && err != unix.ENFILE && err != unix.EINTR {
			f.refusesDirect.Store(true)
		}
		return false
	}
	f.directFD = fd
	return true
}

// closeDirect closes the direct descriptor, which is open and idle. The caller holds f.mu.
func (f *File) closeDirect() {
	// An error here would concern written data, and a sync through the first
	// descriptor reports that too.
	_ = unix.Close(f.directFD)
	f.directFD = -1
}

// A directSet bounds an engine's second descriptors, so that a caller who
// budgets one descriptor a file stays within the process's limit.
type directSet struct {
	mu    sync.Mutex
	files []*File // oldest first
	limit int
}

func directDescriptorLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return 16
	}
	return int(min(limit.Cur/16, 1024))
}

// add makes room for f, if need be at the cost of the oldest idle descriptor.
func (s *directSet) add(f *File) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; len(s.files) >= s.limit; i++ {
		if i == len(s.files) {
			return false
		}
		if old := s.files[i]; old.mu.TryLock() {
			if old.directUsers == 0 {
				old.closeDirect()
				s.files = slices.Delete(s.files, i, i+1)
			}
			old.mu.Unlock()
		}
	}
	s.files = append(s.files, f)
	return true
}

func (s *directSet) remove(f *File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = slices.DeleteFunc(s.files, func(g *File) bool { return g == f })
}
