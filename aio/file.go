package aio

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A File is a file or directory opened by an Engine. It holds one descriptor.
// Direct I/O borrows a second from a set that the engine keeps to a sixteenth
// of the process's limit.
type File struct {
	engine   *Engine
	file     *os.File
	fd       int // file's, for buffered I/O
	flag     int
	inFlight gate
	resizing sync.Mutex

	syncing     sync.Mutex
	syncFailure atomic.Pointer[error] // the first

	advice struct {
		once sync.Once
		size int
	}

	routes
	refusesDirect atomic.Bool
	noCachestat   atomic.Bool
	checkedLayers atomic.Bool // it is known whether the file lies on an overlay
}

// Open opens a file as [os.OpenFile] does. O_APPEND is refused, since every
// operation has an offset.
func (e *Engine) Open(path string, flag int, perm fs.FileMode) (*File, error) {
	if flag&os.O_APPEND != 0 {
		return nil, &fs.PathError{Op: "open", Path: path, Err: errors.New("O_APPEND is not supported")}
	}
	var file *os.File
	err := e.call(Call{Kind: Open, Path: path, Flag: flag}, func() (err error) {
		file, err = openFile(path, flag, perm)
		return err
	})
	if err != nil {
		if file != nil {
			file.Close()
		}
		return nil, err
	}
	if file == nil {
		return nil, errors.New("aio: the interceptor neither opened " + path + " nor failed")
	}
	f := &File{engine: e, file: file, fd: int(file.Fd()), flag: flag}
	f.directFD, f.drained.L = -1, &f.mu
	return f, nil
}

// openFile is os.OpenFile less the five calls with which that offers a file to the poller.
func openFile(path string, flag int, perm fs.FileMode) (*os.File, error) {
	if perm != perm.Perm() {
		return os.OpenFile(path, flag, perm)
	}
	for {
		if fd, err := unix.Open(path, flag|unix.O_CLOEXEC, uint32(perm)); err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if err != unix.EINTR {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// Name returns the path that was given to Open.
func (f *File) Name() string { return f.file.Name() }

// Stat describes the file.
func (f *File) Stat() (fs.FileInfo, error) { return f.file.Stat() }

// Size returns the file's length in bytes.
func (f *File) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Truncate sets the file's length.
func (f *File) Truncate(size int64) error {
	return f.resize(Truncate, size, func() error { return f.file.Truncate(size) })
}

// Extend lengthens the file to size with zeros, and reserves the disk space if
// the file system can. It never shrinks the file, provided that no write beyond
// size is in flight.
func (f *File) Extend(size int64) error {
	return f.resize(Extend, size, func() error {
		old, err := f.Size()
		if err != nil || old >= size {
			return err
		}
		err = allocate(f.fd, old, size-old)
		if errors.Is(err, errors.ErrUnsupported) {
			return f.file.Truncate(size)
		}
		return err
	})
}

func (f *File) resize(kind Kind, size int64, do func() error) error {
	if !f.inFlight.enter() {
		return f.pathError(kind, ErrClosed)
	}
	defer f.inFlight.leave()
	f.resizing.Lock()
	defer f.resizing.Unlock()
	return f.engine.call(Call{Kind: kind, Path: f.Name(), Offset: size}, do)
}

// Direct reports whether aligned writes bypass the page cache.
func (f *File) Direct() bool {
	if f.engine.config.Direct == DirectOff || f.refusesDirect.Load() || !f.inFlight.enter() {
		return false
	}
	defer f.inFlight.leave()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.openDirect()
}

// NoReadAhead advises the kernel to load no more of f into the page cache than
// each read asks for.
func (f *File) NoReadAhead() { adviseNoReadAhead(f.fd) }

// Close waits for the file's operations in flight and closes it. It does not sync.
func (f *File) Close() error {
	if f.inFlight.close(f.engine.ring) {
		f.mu.Lock()
		if f.directFD >= 0 {
			f.engine.directs.remove(f)
			f.closeDirect()
		}
		f.mu.Unlock()
	}
	return f.file.Close()
}

// ReadAt fills p from offset off. It returns io.EOF if the file ends first.
func (f *File) ReadAt(ctx context.Context, p []byte, off int64) (int, error) {
	return f.block(ctx, Read, p, off)
}

// WriteAt writes all of p at offset off.
func (f *File) WriteAt(ctx context.Context, p []byte, off int64) (int, error) {
	return f.block(ctx, Write, p, off)
}

// Sync makes the file's completed writes and its length durable. Once it has failed
// it always fails: the kernel may have dropped the data, and reports that only once.
func (f *File) Sync(ctx context.Context) error {
	_, err := f.block(ctx, Fsync, nil, 0)
	return err
}

// sync calls the kernel, for one caller at a time. Of two at once, only one would be
// told of a failure, and the other could return before that was recorded.
func (f *File) sync() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	return f.synced(f.file.Sync())
}

// synced takes the outcome of a sync, and returns the file's first failure.
func (f *File) synced(err error) error {
	if err != nil {
		failure := err
		f.syncFailure.CompareAndSwap(nil, &failure)
	}
	if first := f.syncFailure.Load(); first != nil {
		return *first
	}
	return nil
}

// A piece is an Op on one buffer.
type piece struct {
	Op
	buffer [1][]byte
}

var pieces = sync.Pool{New: func() any { return new(piece) }}

func (f *File) newPiece(kind Kind, b []byte, off int64) *piece {
	p := pieces.Get().(*piece)
	p.buffer[0] = b
	p.Kind, p.File, p.Offset, p.Buffers = kind, f, off, p.buffer[:]
	return p
}

func (p *piece) free() {
	*p = piece{}
	pieces.Put(p)
}

// block does one blocking operation, with several transfers in flight if it is long.
func (f *File) block(ctx context.Context, kind Kind, b []byte, off int64) (n int, err error) {
	e := f.engine
	if len(b) <= e.CombineLimit() {
		p := f.newPiece(kind, b, off)
		defer p.free()
		return e.Do(ctx, &p.Op)
	}
	var window [defaultConcurrency]*piece
	depth := min(e.Concurrency(), len(window))
	for head, tail := 0, 0; ; head++ {
		for ; err == nil && len(b) > 0 && tail-head < depth; tail++ {
			size := min(len(b), e.CombineLimit())
			p := f.newPiece(kind, b[:size], off)
			window[tail%depth], b, off = p, b[size:], off+int64(size)
			e.Submit(ctx, &p.Op)
		}
		if head == tail {
			return n, err
		}
		p := window[head%depth]
		if moved, failure := p.Wait(); err == nil {
			n, err = n+moved, failure
		}
		p.free()
	}
}

// pathError names the file in err, unless err already does.
func (f *File) pathError(kind Kind, err error) error { return pathError(kind, f.Name(), err) }

func pathError(kind Kind, path string, err error) error {
	if _, named := err.(*fs.PathError); named || err == nil {
		return err
	}
	return &fs.PathError{Op: kind.String(), Path: path, Err: err}
}

// reopen opens path as a second descriptor for f, which must be a regular file.
// It makes sure that the path has not come to mean another.
func (f *File) reopen(path string, flag int) (int, error) {
	var first, second unix.Stat_t
	if err := unix.Fstat(f.fd, &first); err != nil {
		return -1, err
	}
	if first.Mode&unix.S_IFMT != unix.S_IFREG {
		return -1, unix.EINVAL
	}
	fd, err := unix.Open(path, f.flag&(unix.O_ACCMODE|unix.O_SYNC|unix.O_DSYNC)|unix.O_CLOEXEC|flag, 0)
	if err != nil {
		return -1, err
	}
	if unix.Fstat(fd, &second) != nil || first.Dev != second.Dev || first.Ino != second.Ino {
		unix.Close(fd)
		return -1, unix.ESTALE
	}
	return fd, nil
}
