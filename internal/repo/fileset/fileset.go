// Package fileset is the part of a backup's Walk that formats share. A format
// describes its files as a Source, and Walk hands them to a repo.Visitor, several at
// once, even where they come one after another from a stream.
package fileset

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/wal"
)

// A Source calls yield for each of its files, from at most jobs goroutines at once,
// and stops at yield's first error. It can be run again.
type Source func(ctx context.Context, jobs int, yield func(File) error) error

// File is an entry of a backup with the way to its bytes, or else a Problem.
type File struct {
	repo.Entry
	Object string // where it is, for messages

	// The stored bytes come from Stream if that is set, and else from Open. Stream is
	// good until yield returns, and Open for as long as the backup is open.
	Stream     io.Reader
	Open       func(context.Context) (io.ReadCloser, error)
	StoredSize int64
	filter     Filter

	// Problem is damage that the source could go on from.
	Problem *repo.DamageError
}

// A Filter checks or converts a file's bytes. Closing its result does not close r.
type Filter func(ctx context.Context, r io.Reader) (io.ReadCloser, error)

// Damaged returns a File that stands for a problem, worded to follow the object's name.
func Damaged(object, format string, args ...any) File {
	problem, _ := errors.AsType[*repo.DamageError](repo.Damaged(object, format, args...))
	return File{Problem: problem}
}

// Through returns the file with its bytes passed through one more filter.
func (f File) Through(next Filter) File {
	first := f.filter
	if f.filter = next; first != nil {
		f.filter = func(ctx context.Context, r io.Reader) (io.ReadCloser, error) {
			inner, err := first(ctx, r)
			if err != nil {
				return nil, err
			}
			return next.owning(ctx, inner)
		}
	}
	return f
}

// owning applies the filter, and makes its result close r too.
func (f Filter) owning(ctx context.Context, r io.ReadCloser) (io.ReadCloser, error) {
	out, err := f(ctx, r)
	if err != nil {
		r.Close()
		return nil, err
	}
	return closing{out, func() error { return errors.Join(out.Close(), r.Close()) }}, nil
}

type closing struct {
	io.Reader
	close func() error
}

func (c closing) Close() error { return c.close() }

// Content returns the file's filtered bytes. They are Size bytes, or else damage.
func (f File) Content(ctx context.Context) (r io.ReadCloser, err error) {
	if f.Stream != nil {
		r = io.NopCloser(f.Stream)
	} else {
		r, err = f.Open(ctx)
	}
	if err == nil && f.filter != nil {
		r, err = f.filter.owning(ctx, r)
	}
	if err != nil {
		return nil, repo.Blame(f.Object, err)
	}
	return closing{repo.Verified(f.Object, r, f.Size, nil), r.Close}, nil
}

// Join returns the files of all the sources, which it runs side by side. Damage that
// ends one of them becomes a Problem.
func Join(sources ...Source) Source {
	return func(ctx context.Context, jobs int, yield func(File) error) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(max(jobs, 1))
		for _, source := range sources {
			group.Go(func() error {
				if ctx.Err() != nil {
					return ctx.Err()
				}
				var refused error
				err := source(ctx, 1, func(f File) error { refused = yield(f); return refused })
				if damage, ok := errors.AsType[*repo.DamageError](err); ok && refused == nil {
					return yield(File{Problem: damage})
				}
				return err
			})
		}
		return group.Wait()
	}
}

// Of returns a source of the given files.
func Of(files ...File) Source {
	return func(_ context.Context, _ int, yield func(File) error) error {
		for _, f := range files {
			if err := yield(f); err != nil {
				return err
			}
		}
		return nil
	}
}

// Map returns the source with each file changed, or left out if change says false.
// Problems pass unchanged. Several calls of change may run at once.
func (s Source) Map(change func(File) (File, bool)) Source {
	return func(ctx context.Context, jobs int, yield func(File) error) error {
		return s(ctx, jobs, func(f File) error {
			keep := true
			if f.Problem == nil {
				f, keep = change(f)
			}
			if !keep {
				return nil
			}
			return yield(f)
		})
	}
}

// Mode returns what repo.Entry keeps of a mode. S3 has no permissions to give.
func Mode(m fs.FileMode) fs.FileMode {
	switch {
	case m.Perm() != 0:
		return m & (fs.ModeDir | fs.ModePerm)
	case m.IsDir():
		return fs.ModeDir | 0o700
	}
	return 0o600
}

// TablespaceAt returns the OID in a path that is just pg_tblspc/OID.
func TablespaceAt(path string) (wal.OID, bool) {
	name, ok := strings.CutPrefix(path, "pg_tblspc/")
	if !ok {
		return 0, false
	}
	oid, err := strconv.ParseUint(name, 10, 32)
	return wal.OID(oid), err == nil && name[0] != '0'
}

// TablespacePath is the reverse of TablespaceAt.
func TablespacePath(oid wal.OID) string { return "pg_tblspc/" + strconv.FormatUint(uint64(oid), 10) }
