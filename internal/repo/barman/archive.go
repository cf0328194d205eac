package barman

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// The folders of WAL. A WALFile's Object begins with one of these, whatever its real name.
const (
	wals      = "wals"
	incoming  = "incoming"
	streaming = "streaming"
)

var (
	isSubfolder = lazyre.New(`^[0-9A-F]{16}$`).MatchString
	walName     = lazyre.New(`^([0-9A-F]{24}|[0-9A-F]{8}\.history)(\.partial)?(\..*)?$`)
	// notWAL matches the endings of a backup's history file, and of a copy in progress.
	notWAL = lazyre.New(`^\.[0-9A-F]{8}\.backup|\.(tmp|compressed|encrypted)$`).MatchString
)

type archive struct {
	folders map[string]blob.Store
	index   blob.Store // the folder of xlog.db
	server  string
	custom  atomic.Bool // xlog.db speaks of a custom_compression_filter
}

func (a *archive) String() string { return a.folders[wals].Locate("") }

func (a *archive) List(ctx context.Context, from string) ([]repo.WALFile, error) {
	// Barman moves a file into wals and then indexes it, so in this order none is missed,
	// and none is promised too early.
	promised, err := a.readIndex(ctx, from)
	if err != nil {
		return nil, err
	}
	var files []repo.WALFile
	for _, folder := range []string{streaming, incoming, wals} {
		found, err := a.list(ctx, folder, "", from)
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	files = a.holdTo(promised, files)
	slices.SortFunc(files, func(x, y repo.WALFile) int {
		return cmp.Or(strings.Compare(x.Name, y.Name), rank(x)-rank(y), strings.Compare(x.Object, y.Object))
	})
	return files, nil
}

// rank puts whole files first, and among them those that Barman has finished with.
func rank(f repo.WALFile) int {
	folder, _, _ := strings.Cut(f.Object, "/")
	switch {
	case f.Problem != nil:
		return 6
	case f.Partial:
		return 3 + slices.Index([]string{streaming, wals, incoming}, folder)
	}
	return slices.Index([]string{wals, streaming, incoming}, folder)
}

func isWanted(name, from string) bool { return strings.HasSuffix(name, ".history") || name[8:] >= from }

func (a *archive) list(ctx context.Context, folder, dir, from string) (files []repo.WALFile, err error) {
	objects, err := a.folders[folder].List(ctx, dir)
	if err != nil {
		return nil, err
	}
	if store := a.folders[folder]; len(objects) == 0 && !store.Remote() {
		if place := store.Locate(dir); leadsNowhere(place) {
			return nil, &blob.AccessError{Place: place, Err: errors.New("it links to a folder that is not there, and may have the newest WAL: mount that, or remove the link")}
		}
	}
	var subfolders []string
	for _, o := range objects {
		name := path.Join(dir, o.Name)
		if folder == wals && isSubfolder(name) && name[8:] >= from[:min(8, len(from))] {
			if !o.Mode.IsDir() {
				return nil, repo.Damaged(a.folders[wals].Locate(name), "should be a folder of WAL, and is not")
			}
			subfolders = append(subfolders, name)
		} else if f, ok := a.describe(folder, name, o); ok && isWanted(f.Name, from) {
			files = append(files, f)
		}
	}
	inner, err := blob.InParallel(ctx, subfolders, func(ctx context.Context, dir string) ([]repo.WALFile, error) { return a.list(ctx, folder, dir, from) })
	return append(files, slices.Concat(inner...)...), err
}

func leadsNowhere(link string) bool {
	_, notLink := os.Readlink(link)
	_, err := os.Stat(link)
	return notLink == nil && err != nil
}

func (a *archive) describe(folder, name string, o blob.Object) (repo.WALFile, bool) {
	m := walName.FindStringSubmatch(o.Name)
	if m == nil || notWAL(m[3]) {
		return repo.WALFile{}, false
	}
	c := codec.BySuffix(m[3])
	f := repo.WALFile{
		Name: m[1], Object: folder + "/" + name, Place: a.folders[folder].Locate(name), Partial: m[2] != "",
		StoredBytes: o.Size, Modified: o.Modified, Unchecked: c == nil || !c.Checked,
	}
	if o.Dangling || o.Mode.IsDir() {
		f.Problem = repo.Damaged(f.Place, "is not a file")
	} else if c == nil && m[3] != "" {
		f.Problem = fmt.Errorf("%s is named like WAL, but not as Barman names it", f.Place)
	}
	return f, true
}

// archived returns where in wals a file belongs.
func archived(name string) string {
	if strings.Contains(name, ".history") {
		return name
	}
	return name[:16] + "/" + name
}

func (a *archive) Open(ctx context.Context, f repo.WALFile) (io.ReadCloser, error) {
	if f.Problem != nil {
		return nil, f.Problem
	}
	folder, name, _ := strings.Cut(f.Object, "/")
	// Since the listing, pg_receivewal may have finished the file and Barman moved it.
	places := [][2]string{{folder, name}}
	if folder != wals {
		places = append(places, [2]string{folder, f.Name}, [2]string{wals, archived(f.Name)}, [2]string{wals, archived(name)})
	}
	for _, p := range places {
		store := a.folders[p[0]]
		object, err := store.Open(ctx, p[1], 0, blob.ToEnd)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		r, err := a.decode(store.Locate(p[1]), object)
		if err != nil {
			object.Close()
		}
		return r, err
	}
	return nil, repo.Damaged(f.Place, "is missing")
}

// decode goes by content, since Barman compresses under an unchanged name.
func (a *archive) decode(place string, object io.ReadCloser) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(object, 128<<10)
	head, err := in.Peek(codec.MagicLength)
	if err != nil && err != io.EOF {
		return nil, repo.Blame(place, err)
	}
	r := &walReader{place, io.NopCloser(in), object}
	switch c := codec.ByContent(head); {
	case c != nil:
		if r.plain, err = c.Open(in); err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, repo.Blame(place, err)
		}
	case codec.BySuffix(path.Ext(place)) != nil:
		return nil, repo.Damaged(place, "is not compressed as its name says")
	case len(head) < 2 || head[1] == 0xD1 || head[0] == 0: // a page's magic, or nothing yet
	case strings.IndexByte("\x84\x85\x8c\xc1\xc3", head[0]) >= 0: // OpenPGP's session keys
		return nil, errEncrypted(place, "gpg")
	case a.custom.Load() && (!strings.HasSuffix(place, ".history") || head[0] < '0' || head[0] > '9'):
		return nil, failure.Unsupported.Errorf("%s was written by a custom_compression_filter that pgahead does not know: pass --restore-command with barman get-wal", place)
	}
	return r, nil
}

type walReader struct {
	place         string
	plain, object io.ReadCloser
}

func (r *walReader) Read(p []byte) (int, error) {
	n, err := r.plain.Read(p)
	return n, repo.Blame(r.place, err)
}

func (r *walReader) Close() error {
	r.plain.Close()
	return r.object.Close()
}
