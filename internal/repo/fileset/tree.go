package fileset

import (
	"context"
	"io"
	"path"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
)

// Tree is a directory of plain files. The links that it follows are pg_wal and those
// of tablespaces; any other is damage.
type Tree struct {
	Store  blob.Store
	Prefix string // where in the data directory its root belongs
	// Skip, if set, names paths to leave out with all that is below them.
	Skip func(path string) bool
}

// Files is the tree's Source.
func (t Tree) Files(ctx context.Context, _ int, yield func(File) error) error {
	return t.list(ctx, "", yield)
}

func (t Tree) list(ctx context.Context, dir string, yield func(File) error) error {
	objects, err := t.Store.List(ctx, dir)
	if err != nil {
		return err
	}
	for _, o := range objects {
		if err := t.visit(ctx, path.Join(dir, o.Name), o, yield); err != nil {
			return err
		}
	}
	return nil
}

func (t Tree) visit(ctx context.Context, name string, o blob.Object, yield func(File) error) error {
	f := File{Entry: repo.Entry{Path: path.Join(t.Prefix, name), Mode: Mode(o.Mode)}, Object: t.Store.Locate(name)}
	_, isTablespace := TablespaceAt(f.Path)
	switch {
	case repo.CheckPath(f.Object, o.Name) != nil: // a key in S3 can be anything
		return yield(Damaged(t.Store.Locate(""), "holds the name %q, which is not a plain one", o.Name))
	case t.Skip != nil && t.Skip(f.Path):
		return nil
	case o.Link != "" && !isTablespace && f.Path != "pg_wal":
		return yield(Damaged(f.Object, "is a link, which only pg_wal and a tablespace may be"))
	case o.Dangling && !isTablespace:
		// The WAL may be in an archive too, and replay will say if it is not.
		return nil
	case o.Link != "" && !o.Mode.IsDir():
		return yield(Damaged(f.Object, "is a link to %s, where there is no directory: put the files there, or correct the link", o.Link))
	case o.Link != "" && isTablespace:
		return t.list(ctx, name, yield)
	case o.Mode.IsDir():
		if err := yield(f); err != nil {
			return err
		}
		return t.list(ctx, name, yield)
	case !o.Mode.IsRegular():
		return yield(Damaged(f.Object, "is neither a file nor a directory"))
	}
	f.Size, f.StoredSize, f.Unchecked = o.Size, o.Size, true
	f.Open = func(ctx context.Context) (io.ReadCloser, error) { return t.Store.Open(ctx, name, 0, blob.ToEnd) }
	return yield(f)
}
