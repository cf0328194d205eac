// Package blob reads the objects of a repository, from a folder or from S3.
//
// Names are relative to a store's root and use slashes. Only an object that is
// truly absent gives an error that matches fs.ErrNotExist. Every other failure to
// get its bytes is an *AccessError, so that it is taken neither for absence nor
// for damage.
package blob

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"
)

// Store is a tree of objects. It is safe for concurrent use.
type Store interface {
	// List returns what lies directly in a directory, sorted by name. The root is "".
	// An absent directory is empty.
	List(ctx context.Context, dir string) ([]Object, error)
	// Open reads length bytes of an object from an offset on, or with ToEnd all
	// that follow. An object that ends before the range does gives io.ErrUnexpectedEOF.
	Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)
	// Sub returns the store that is rooted at a directory.
	Sub(dir string) Store
	// Locate returns an object's path or URL, with no secret in it.
	Locate(name string) string
	// Remote reports whether each request has to wait for a network, so that many
	// should be made at once.
	Remote() bool
	// BytesRead counts what this store, and all with the same origin, have read.
	BytesRead() int64
}

// IsRemote reports whether a place that Locate has returned is in a Remote store.
func IsRemote(place string) bool { return strings.HasPrefix(place, s3Scheme) }

// ToEnd is the length that reads all the rest of an object.
const ToEnd = -1

// Object is an entry of a directory. A link is described by what it leads to.
type Object struct {
	Name     string      // within its directory
	Mode     fs.FileMode // fs.ModeDir, and permissions where the store has them
	Size     int64
	Modified time.Time
	Link     string // where it leads, if it is a link
	Dangling bool   // it is a link that leads nowhere
}

// AccessError is a failure to reach an object that may well be sound.
type AccessError struct {
	Place string
	Err   error
}

func (e *AccessError) Error() string { return fmt.Sprintf("cannot read %s: %v", e.Place, e.Err) }
func (e *AccessError) Unwrap() error { return e.Err }

// ReadAll returns a whole object, and refuses one of more than limit bytes.
func ReadAll(ctx context.Context, s Store, name string, limit int64) ([]byte, error) {
	r, err := s.Open(ctx, name, 0, ToEnd)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes for such a file", s.Locate(name), limit)
	}
	return data, err
}
