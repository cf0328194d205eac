package pgserver

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// outside is the suffix of the directory, beside a copy, that takes what the
// original reaches through symbolic links.
const outside = ".linked"

// Copy copies the stopped or crashed cluster to dir, which must not exist, and
// leaves out postmaster.pid. The caller must Close the result.
//
// Tablespaces and a linked pg_wal are copied to dir+".linked" and linked from
// the copy. A tablespace whose creation is still to be replayed, or that
// tablespace_map names, will be linked to its old path again by recovery.
func (c *Cluster) Copy(ctx context.Context, dir string) (*Cluster, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := CopyTree(ctx, c.Dir, dir); err != nil {
		return nil, err
	}
	if err := os.Remove(filepath.Join(dir, "postmaster.pid")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for name, target := range c.links() {
		if err := Mkdir(dir + outside); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		moved, link := filepath.Join(dir+outside, filepath.Base(name)), filepath.Join(dir, name)
		if err := CopyTree(ctx, target, moved); err != nil {
			return nil, err
		}
		if err := errors.Join(os.Remove(link), os.Symlink(moved, link), giveOne(link)); err != nil {
			return nil, err
		}
	}
	return c.Install.Cluster(dir)
}

// links maps each linked directory's name in the data directory to its target.
func (c *Cluster) links() map[string]string {
	names := []string{"pg_wal"}
	tablespaces, _ := os.ReadDir(c.Path("pg_tblspc"))
	for _, e := range tablespaces {
		names = append(names, filepath.Join("pg_tblspc", e.Name()))
	}
	links := map[string]string{}
	for _, name := range names {
		if _, err := os.Readlink(c.Path(name)); err != nil {
			continue
		}
		if target, err := filepath.EvalSymlinks(c.Path(name)); err == nil {
			links[name] = target
		}
	}
	return links
}

// Give applies [Give] to the data directory, its tablespaces and its WAL.
func (c *Cluster) Give() error {
	err := Give(c.Dir)
	for _, target := range c.links() {
		err = errors.Join(err, Give(target))
	}
	return err
}

// Remove closes the cluster and deletes its data directory, with whatever
// [Cluster.Copy] put beside it.
func (c *Cluster) Remove() error {
	return errors.Join(c.Close(), os.RemoveAll(c.Dir), os.RemoveAll(c.Dir+outside))
}

// CopyTree copies a directory to a new one that the server's user owns. Modes
// are kept, and symbolic links are copied as links.
func CopyTree(ctx context.Context, from, to string) error {
	return filepath.WalkDir(from, func(path string, e fs.DirEntry, err error) error {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		name, err := filepath.Rel(from, path)
		if err != nil {
			return err
		}
		target := filepath.Join(to, name)
		if err := copyEntry(path, target, e); err != nil {
			return err
		}
		return giveOne(target)
	})
}

func copyEntry(from, to string, e fs.DirEntry) error {
	info, err := e.Info()
	if err != nil {
		return err
	}
	switch {
	case e.IsDir():
		return os.Mkdir(to, info.Mode().Perm())
	case e.Type() == fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	}
	return copyFile(from, to, info.Mode().Perm())
}

func copyFile(from, to string, perm fs.FileMode) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
