package uring

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Opcode is a kind of request.
type Opcode uint8

// The opcodes, with the kernel's numbers.
const (
	Nop Opcode = iota
	Readv
	Writev
)

// A Request is one system call to be made asynchronously.
type Request struct {
	Op     Opcode
	FD     int
	Offset int64
	// Vectors and the memory that they describe must not be on a stack, and the
	// caller must keep them reachable until the completion.
	Vectors []unix.Iovec
	Async   bool   // start on a kernel thread, without trying inline first
	Tag     uint64 // comes back in the Completion
}

// Result returns what the system call would have.
func (c Completion) Result() (int, error) {
	if c.result < 0 {
		return 0, unix.Errno(-c.result)
	}
	return int(c.result), nil
}

// A Ring is an io_uring instance. One goroutine at a time may use Stage and
// Submit, and one at a time Await and Next. Close excludes them, and Mute.
type Ring struct {
	fd            int
	rings, shared []byte // the two mappings

	// Go's poller knows the ring through an epoll instance of its own, in which it
	// can be muted. The file holds that descriptor.
	epoll int
	file  *os.File

	sqHead, sqTail, cqHead, cqTail *atomic.Uint32
	submissions                    []submission
	completions                    []Completion
	refused                        []uint64
}

// New makes a ring on which batch requests can be staged at a time, and depth
// be in flight. The caller keeps to both. Its error gives the likely cause.
func New(batch, depth int) (*Ring, error) {
	p := params{flags: setupCQSize, cqEntries: uint32(max(depth, batch))}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(batch), uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, explain(errno)
	}
	r := &Ring{fd: int(fd)}
	err := r.attach(&p)
	if err == nil {
		err = r.probe()
	}
	if err == nil {
		err = r.joinPoller()
	}
	if err != nil {
		r.Close()
		return nil, explain(err)
	}
	return r, nil
}

func (r *Ring) joinPoller() (err error) {
	if r.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	// A file that is non-blocking when it is made joins the poller.
	err = unix.SetNonblock(r.epoll, true)
	r.file = os.NewFile(uintptr(r.epoll), "io_uring")
	if err == nil {
		err = r.file.SetReadDeadline(time.Time{}) // fails if the poller refused it
	}
	if err == nil {
		err = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, r.fd, &unix.EpollEvent{Events: unix.EPOLLIN})
	}
	return err
}

func (r *Ring) attach(p *params) (err error) {
	const needed = featSingleMmap | featReadWritePosition
	if p.features&needed != needed {
		return unix.EINVAL
	}
	const access, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	size := max(p.sq.array+4*p.sqEntries, p.cq.entries+p.cqEntries*uint32(unsafe.Sizeof(Completion{})))
	if r.rings, err = unix.Mmap(r.fd, offsetRings, int(size), access, flags); err != nil {
		return err
	}
	if r.shared, err = unix.Mmap(r.fd, offsetEntries, int(p.sqEntries)*int(unsafe.Sizeof(submission{})), access, flags); err != nil {
		return err
	}
	word := func(offset uint32) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.rings[offset])) }
	r.sqHead, r.sqTail, r.cqHead, r.cqTail = word(p.sq.head), word(p.sq.tail), word(p.cq.head), word(p.cq.tail)
	r.submissions = unsafe.Slice((*submission)(unsafe.Pointer(&r.shared[0])), p.sqEntries)
	r.completions = unsafe.Slice((*Completion)(unsafe.Pointer(&r.rings[p.cq.entries])), p.cqEntries)
	for i := range p.sqEntries { // position i of the queue always means entry i
		word(p.sq.array + 4*i).Store(i)
	}
	return nil
}

// probe makes sure that the ring can be entered: a filter may allow it to be
// set up and no more.
func (r *Ring) probe() error {
	r.Stage(Request{Op: Nop})
	if err := r.enter(); err != nil {
		return err
	}
	if _, ok := r.Next(); !ok {
		return errors.New("an empty request did not complete")
	}
	return nil
}

// explain adds the likely cause to a failure to start.
func explain(err error) error {
	var cause string
	switch err {
	case unix.EPERM, unix.EACCES:
		cause = "a seccomp filter or security policy blocks it, as most container runtimes do by default"
		if s, _ := os.ReadFile("/proc/sys/kernel/io_uring_disabled"); len(s) > 0 && s[0] != '0' {
			cause = fmt.Sprintf("the sysctl kernel.io_uring_disabled is %c", s[0])
		}
	case unix.ENOSYS:
		cause = "the kernel lacks it, or a seccomp filter hides it"
	case unix.ENOMEM:
		cause = "the memlock limit (ulimit -l) is too low, or memory is short"
	case unix.EINVAL:
		cause = "it needs Linux 5.6 or later"
	case unix.EMFILE, unix.ENFILE:
		cause = "the limit on open files (ulimit -n) is reached"
	default:
		return fmt.Errorf("io_uring cannot start: %w", err)
	}
	return fmt.Errorf("io_uring cannot start: %s (%w)", cause, err)
}

// Stage queues a request for the next Submit.
func (r *Ring) Stage(q Request) {
	tail := r.sqTail.Load()
	if int(tail-r.sqHead.Load()) == len(r.submissions) {
		panic("uring: more requests staged than the batch size")
	}
	s := submission{opcode: q.Op, fd: int32(q.FD), offset: uint64(q.Offset), length: uint32(len(q.Vectors)), tag: q.Tag}
	if len(q.Vectors) > 0 {
		s.address = uint64(uintptr(unsafe.Pointer(&q.Vectors[0])))
	}
	if q.Async {
		s.flags = sqeAsync
	}
	r.submissions[tail&uint32(len(r.submissions)-1)] = s
	r.sqTail.Store(tail + 1)
}

// Submit gives the staged requests to the kernel. It returns the tags of any
// that the kernel would not take, for want of memory for instance; they will
// never complete. The slice is valid until the next Submit.
func (r *Ring) Submit() (refused []uint64) {
	r.refused = r.refused[:0]
	if r.enter() != nil {
		head := r.sqHead.Load()
		for i := head; i != r.sqTail.Load(); i++ {
			r.refused = append(r.refused, r.submissions[i&uint32(len(r.submissions)-1)].tag)
		}
		r.sqTail.Store(head)
	}
	return r.refused
}

// enter goes on until the queue's own indexes say that all has been taken.
func (r *Ring) enter() error {
	for {
		staged := r.sqTail.Load() - r.sqHead.Load()
		if staged == 0 {
			return nil
		}
		n, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(staged), 0, 0, 0, 0)
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return errno
		case n == 0:
			return unix.EAGAIN
		}
	}
}

// Await blocks the thread until there is a completion, or a signal comes. Nobody
// else may call Next meanwhile, or it could wait for one that has been taken.
func (r *Ring) Await() error {
	const getEvents = 1
	if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), 0, 1, getEvents, 0, 0); errno != 0 && errno != unix.EINTR {
		return errno
	}
	return nil
}

// Next takes a completion if there is one. It makes no system call.
func (r *Ring) Next() (c Completion, ok bool) {
	if r.rings == nil {
		return c, false
	}
	head := r.cqHead.Load()
	if head == r.cqTail.Load() {
		return c, false
	}
	c = r.completions[head&uint32(len(r.completions)-1)]
	r.cqHead.Store(head + 1)
	return c, true
}

// Watch calls drain, which must take every completion, at once and whenever more
// may have come, until Unwatch. It sleeps in Go's poller and so holds no thread.
func (r *Ring) Watch(drain func()) {
	if conn, err := r.file.SyscallConn(); err == nil {
		// This ends only with the error that Unwatch causes.
		_ = conn.Read(func(uintptr) bool { drain(); return false })
	}
}

// Mute says whether completions are kept from Watch, so that they wake no thread. Watch
// may never hear of those that came while it was muted.
func (r *Ring) Mute(muted bool) {
	event := unix.EpollEvent{Events: unix.EPOLLIN}
	if muted {
		event.Events = 0
	}
	// Changing an entry allocates nothing, and fails only for a wrong argument.
	_ = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_MOD, r.fd, &event)
}

// Unwatch makes Watch return, now or when it is next called.
func (r *Ring) Unwatch() { _ = r.file.SetReadDeadline(time.Unix(1, 0)) }

// Close frees the ring. No request may be in flight.
func (r *Ring) Close() error {
	err := unix.Close(r.fd)
	if r.file != nil {
		err = errors.Join(err, r.file.Close())
	}
	for _, mapping := range [][]byte{r.rings, r.shared} {
		if mapping != nil {
			err = errors.Join(err, unix.Munmap(mapping))
		}
	}
	r.rings, r.shared = nil, nil
	return err
}
