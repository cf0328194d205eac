// Package tarfile reads the files of a backup out of a tar in a repository.
//
// A plain tar is read by its headers, passing over what is not wanted. An encoded one is
// always read to its end, where the codec's checksum is; fetching, decoding and the
// caller's work each have a goroutine. A tar must end with its two blocks of zeros and
// have nothing but zeros after them, or it is damaged.
package tarfile

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/wal"
)

const (
	blockSize = 512
	// TrailerSize is how many zeros end a tar.
	TrailerSize = 2 * blockSize
)

// Tar is one tar in a store.
type Tar struct {
	Store blob.Store
	Name  string
	Size  int64 // as stored
	// Decrypt, if set, comes before Codec, which may be nil too. It checks what it decrypts.
	Decrypt func(io.Reader) (io.Reader, error)
	Codec   *codec.Codec

	Prefix string // where in the data directory its members belong
	Rooted bool   // a name may begin with a slash, as in WAL-G's tars
	// Unended excuses the lack of the zeros at the end, and so a cut between two members.
	Unended bool
	// Tablespace, if set, is told of each link in pg_tblspc, which is no entry.
	Tablespace func(oid wal.OID, path string)
	// Omit, if set, may excuse a symbolic link that would be damage. It is then no entry.
	Omit func(path, target string) bool
}

// Seekable reports whether unwanted files are passed over without being read.
func (t Tar) Seekable() bool { return t.Codec == nil && t.Decrypt == nil }

// input is a tar's plain bytes.
type input interface {
	io.ReadCloser
	position() int64
}

// Files is the tar's fileset.Source. A file is Unchecked unless the codec has a checksum.
func (t Tar) Files(ctx context.Context, _ int, yield func(fileset.File) error) error {
	place := t.Store.Locate(t.Name)
	in, checked, err := t.open(ctx)
	if err != nil {
		return blame(place, err)
	}
	defer in.Close()
	members := tar.NewReader(in)
	for count, end := 0, int64(0); count <= repo.MaxFiles; count++ {
		header, err := members.Next()
		if err == io.EOF {
			// archive/tar takes a cut between two members for the end.
			if !t.Unended && in.position() < end+TrailerSize {
				return blame(place, io.ErrUnexpectedEOF)
			}
			return blame(place, checkEnd(place, in, end))
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return blame(place, err)
		}
		start := in.position()
		if end = start; header.Typeflag == tar.TypeReg {
			end += (header.Size + blockSize - 1) &^ (blockSize - 1)
		}
		f, isEntry := t.describe(place, header)
		if !isEntry {
			continue
		}
		if f.Problem == nil && !f.Mode.IsDir() {
			f.Size, f.StoredSize, f.Unchecked = header.Size, header.Size, !checked
			f.Provisional = !t.Seekable()
			t.attach(&f, members, start)
		}
		if err := yield(f); err != nil {
			return err
		}
	}
	return repo.Damaged(place, "holds more than the limit of %d files", repo.MaxFiles)
}

// blame is repo.Blame where an end of input is never a proper one.
func blame(place string, err error) error {
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return repo.Blame(place, err)
}

// attach gives a file its bytes. A large one has a read of its own where it can, so that
// several run at once; a small one is not worth a request.
func (t Tar) attach(f *fileset.File, stream io.Reader, start int64) {
	size := f.Size
	small := size <= fileset.SmallFile
	if small || !t.Seekable() {
		f.Stream = stream
	}
	if t.Seekable() && !(small && t.Store.Remote()) {
		store, name := t.Store, t.Name
		f.Open = func(ctx context.Context) (io.ReadCloser, error) { return store.Open(ctx, name, start, size) }
	}
}

func (t Tar) describe(place string, h *tar.Header) (f fileset.File, isEntry bool) {
	name := h.Name
	if t.Rooted {
		name = strings.TrimPrefix(name, "/")
	}
	name = strings.TrimPrefix(name, "./")
	if h.Typeflag == tar.TypeDir && (name == "" || name == ".") {
		return f, false
	}
	name = strings.TrimSuffix(name, "/")
	if problem, bad := errors.AsType[*repo.DamageError](repo.CheckPath(place, name)); bad {
		return fileset.File{Problem: problem}, true
	}
	f.Path, f.Object = path.Join(t.Prefix, name), name+" in "+place
	mode := fs.FileMode(h.Mode).Perm()
	oid, isTablespace := fileset.TablespaceAt(f.Path)
	switch isLink := h.Typeflag == tar.TypeSymlink; {
	case h.Typeflag == tar.TypeReg && !isSparse(h):
		f.Mode = fileset.Mode(mode)
	case h.Typeflag == tar.TypeDir:
		f.Mode = fileset.Mode(mode | fs.ModeDir)
	case isLink && f.Path == "pg_wal":
		f.Mode = fileset.Mode(fs.ModeDir)
	case isLink && isTablespace:
		if t.Tablespace != nil {
			t.Tablespace(oid, h.Linkname)
		}
		return f, false
	case isLink && t.Omit != nil && t.Omit(f.Path, h.Linkname):
		return f, false
	default:
		return fileset.Damaged(place, "holds %q as a link, a device or a sparse file, which pgahead does not restore", name), true
	}
	return f, true
}

// isSparse matters because such a member's size is not the number of its stored bytes.
func isSparse(h *tar.Header) bool {
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return false
}

// checkEnd finds a header that has been overwritten with zeros, which archive/tar takes for the end.
func checkEnd(place string, in input, lastMemberEnd int64) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := in.Read(buffer)
		switch {
		case bytes.Count(buffer[:n], []byte{0}) != n:
			return repo.Damaged(place, "has data after the zeros that end a tar, at byte %d", lastMemberEnd)
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		}
	}
}
