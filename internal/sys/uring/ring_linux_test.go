package uring

import (
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestLayout(t *testing.T) {
	got := [...]uintptr{unsafe.Sizeof(params{}), unsafe.Sizeof(submission{}), unsafe.Sizeof(Completion{}), unsafe.Offsetof(submission{}.tag)}
	if want := [...]uintptr{120, 64, 16, 32}; got != want {
		t.Errorf("sizes and offsets are %v, want %v", got, want)
	}
}

// The test's buffers are static, since the kernel must not be given a stack.
var (
	buffers [2][4]byte
	vectors [2]unix.Iovec
)

func TestRequests(t *testing.T) {
	r, err := New(2, 4)
	if err != nil {
		t.Fatal(err)
	}
	f, err := os.Create(filepath.Join(t.TempDir(), "data"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	completions := make(chan Completion, 1)
	go func() {
		defer close(completions)
		r.Watch(func() {
			for c, ok := r.Next(); ok; c, ok = r.Next() {
				completions <- c
			}
		})
	}()
	for i := range vectors {
		vectors[i].Base = &buffers[i][0]
		vectors[i].SetLen(4)
	}
	do := func(q Request, wantN int, wantErr error) {
		t.Helper()
		r.Stage(q)
		if refused := r.Submit(); len(refused) > 0 {
			t.Fatalf("the kernel refused %v", refused)
		}
		c := <-completions
		if n, err := c.Result(); c.Tag != q.Tag || n != wantN || err != wantErr {
			t.Fatalf("request %d completed as %d with %d, %v", q.Tag, c.Tag, n, err)
		}
	}
	fd := int(f.Fd())
	for i := range uint64(10) { // several times round both queues
		buffers = [2][4]byte{{1, 2, 3, 4}, {5, 6, 7, byte(i)}}
		do(Request{Op: Writev, FD: fd, Offset: 100, Vectors: vectors[:], Tag: i}, 8, nil)
		do(Request{Op: Readv, FD: fd, Offset: 104, Vectors: vectors[:], Async: i%2 == 0, Tag: i << 32}, 4, nil)
		if buffers[0] != buffers[1] {
			t.Fatalf("read %v, want %v", buffers[0], buffers[1])
		}
	}
	do(Request{Op: Readv, FD: -1, Vectors: vectors[:]}, 0, unix.EBADF)
	r.Unwatch()
	<-completions
	if err := r.Close(); err != nil {
		t.Fatal(err)
	}
}
