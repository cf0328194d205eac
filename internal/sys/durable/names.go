package durable

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/pgahead/pgahead/aio"
)

// The kinds of call that change the names in a directory. The engine makes none
// of them, but its interceptor sees them all.
const (
	RenameCall aio.Kind = 100 + iota
	LinkCall
	SymlinkCall
	MkdirCall
	RemoveCall // unlink or rmdir
)

var callNames = map[aio.Kind]string{RenameCall: "rename", LinkCall: "link", SymlinkCall: "symlink", MkdirCall: "mkdir", RemoveCall: "remove"}

// CallName is like Kind.String, and knows this package's kinds too.
func CallName(kind aio.Kind) string {
	if name, ok := callNames[kind]; ok {
		return name
	} else if kind == CheckWritesCall {
		return "sync"
	}
	return kind.String()
}

// ChangedNames returns the paths that a call makes or removes, or nil unless it
// is of one of this package's kinds.
func ChangedNames(c aio.Call) []string {
	switch {
	case c.Kind == RenameCall:
		return []string{c.Path, string(c.Buffers[0])}
	case callNames[c.Kind] != "":
		return []string{c.Path}
	}
	return nil
}

func (d *FS) rename(old, new string) error {
	return d.call(aio.Call{Kind: RenameCall, Path: new, Buffers: [][]byte{[]byte(old)}}, func() error { return os.Rename(old, new) })
}

func (d *FS) link(old, new string) error {
	return d.call(aio.Call{Kind: LinkCall, Path: new}, func() error { return os.Link(old, new) })
}

func (d *FS) symlink(target, path string) error {
	if err := d.call(aio.Call{Kind: SymlinkCall, Path: path}, func() error { return os.Symlink(target, path) }); err != nil {
		return err
	}
	return inheritOwner(path)
}

func (d *FS) mkdir(path string) error {
	return d.call(aio.Call{Kind: MkdirCall, Path: path}, func() error { return os.Mkdir(path, d.dirMode) })
}

// remove is content with a path that is absent.
func (d *FS) remove(path string) error {
	err := d.call(aio.Call{Kind: RemoveCall, Path: path}, func() error { return os.Remove(path) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d *FS) call(c aio.Call, do func() error) error {
	intercept := d.engine.Config().Intercept
	if intercept == nil {
		return do()
	}
	_, err := intercept(c, func(aio.Call) (int, error) { return 0, do() })
	if errno, bare := err.(syscall.Errno); bare {
		return &fs.PathError{Op: CallName(c.Kind), Path: c.Path, Err: errno}
	}
	return err
}
