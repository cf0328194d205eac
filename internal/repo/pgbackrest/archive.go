package pgbackrest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

const maxSegmentSize = 1 << 30

var (
	isSubfolder = lazyre.New(`^[0-9A-F]{16}$`).MatchString
	isHistory   = lazyre.New(`^[0-9A-F]{8}\.history$`).MatchString
	likeWAL     = lazyre.New(`^(?:[0-9A-F]{24}|[0-9A-F]{8}\.history)`)
	segmentName = lazyre.New(`^[0-9A-F]{24}(\.partial)?-([0-9a-f]{40})(?:\.(gz|lz4|zst|bz2))?$`)
)

type archive struct {
	repository *repository
	store      blob.Store // archive/STANZA
	// folders are the cluster's, newest first. It has several if the stanza has come back to it.
	folders []string
	info    atomic.Pointer[info]
}

func (r *repository) Archive(_ context.Context, systemID uint64) (repo.Archive, error) {
	if r.archiveErr != nil {
		return nil, r.archiveErr
	}
	clusters := r.archiveInfo.clusters
	systemID = cmp.Or(systemID, clusters[len(clusters)-1].systemID)
	a := &archive{repository: r, store: r.wal}
	a.info.Store(r.archiveInfo)
	for _, c := range slices.Backward(clusters) {
		if c.systemID == systemID {
			a.folders = append(a.folders, fmt.Sprintf("%s-%d", c.version, c.id))
		}
	}
	if a.folders == nil {
		return nil, failure.ForeignWAL.Errorf("%s has never held the cluster with the system identifier %d: check --repo and --stanza", r, systemID)
	}
	return a, nil
}

func (a *archive) String() string { return a.store.Locate(a.folders[0]) }

func (a *archive) List(ctx context.Context, from string) ([]repo.WALFile, error) {
	var files []repo.WALFile
	var subfolders []string
	for _, folder := range a.folders {
		objects, err := a.store.List(ctx, folder)
		if err != nil {
			return nil, err
		}
		files = a.appendFiles(files, folder, objects, from)
		for _, o := range objects {
			if !isSubfolder(o.Name) || o.Name[8:] < from[:min(8, len(from))] {
				continue
			} else if !o.Mode.IsDir() {
				return nil, repo.Damaged(a.store.Locate(folder+"/"+o.Name), "should be a folder of WAL, and is not")
			}
			subfolders = append(subfolders, folder+"/"+o.Name)
		}
	}
	var mu sync.Mutex
	g, listing := requests(ctx, a.store)
	for _, folder := range subfolders {
		g.Go(func() error {
			objects, err := a.store.List(listing, folder)
			mu.Lock()
			defer mu.Unlock()
			files = a.appendFiles(files, folder, objects, from)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	a.sort(files)
	markRivals(files)
	return files, nil
}

func (a *archive) appendFiles(files []repo.WALFile, folder string, objects []blob.Object, from string) []repo.WALFile {
	for _, o := range objects {
		name := likeWAL.FindString(o.Name)
		// The server has not been told that a file under a temporary name is archived.
		if name == "" || !isHistory(name) && name[8:] < from || strings.HasSuffix(o.Name, ".backup") || strings.HasSuffix(o.Name, ".pgbackrest.tmp") {
			continue
		}
		object := folder + "/" + o.Name
		f := repo.WALFile{Name: name, Object: object, Place: a.store.Locate(object), StoredBytes: o.Size, Modified: o.Modified}
		switch stored, ok := parseWALName(o.Name); {
		case !ok:
			f.Problem = fmt.Errorf("%s is named like WAL, but not as pgBackRest names it", f.Place)
		case o.Dangling || o.Mode.IsDir():
			f.Problem = repo.Damaged(f.Place, "is not a file")
		default:
			f.Partial, f.Unchecked = stored.partial, stored.sum == digest{}
		}
		files = append(files, f)
	}
	return files
}

// storedWAL is what an object's name says about it.
type storedWAL struct {
	partial     bool
	sum         digest // of the plain bytes; a history file has none
	compression string
}

func parseWALName(name string) (w storedWAL, ok bool) {
	m := segmentName.FindStringSubmatch(name)
	if m == nil {
		return w, isHistory(name)
	}
	w.partial, w.compression = m[1] != "", m[3]
	return w, w.sum.UnmarshalText([]byte(m[2])) == nil && w.sum != digest{}
}

func (a *archive) sort(files []repo.WALFile) {
	rank := func(f repo.WALFile) int {
		folder, _, _ := strings.Cut(f.Object, "/")
		n := slices.Index(a.folders, folder)
		if f.Problem != nil {
			return n + 2*len(a.folders)
		} else if f.Partial {
			return n + len(a.folders)
		}
		return n
	}
	slices.SortFunc(files, func(x, y repo.WALFile) int {
		if x.Name != y.Name {
			return strings.Compare(x.Name, y.Name)
		}
		return cmp.Or(rank(x)-rank(y), strings.Compare(x.Object, y.Object))
	})
}

// markRivals gives a Problem to the forms of a segment that is there with different
// contents: two servers have written that timeline, and nothing says which is meant.
func markRivals(files []repo.WALFile) {
	for len(files) > 0 {
		first, n := files[0], 1
		for n < len(files) && files[n].Name == first.Name && files[n].Partial == first.Partial && files[n].Problem == nil {
			n++
		}
		if i := slices.IndexFunc(files[1:n], func(f repo.WALFile) bool { return sumOf(f) != sumOf(first) }); i >= 0 {
			problem := repo.Damaged(first.Place, "and %s are one segment with different contents: find out which server's is wanted, and move the other away", files[1+i].Place)
			for i := range n {
				files[i].Problem = problem
			}
		}
		files = files[n:]
	}
}

func sumOf(f repo.WALFile) digest {
	stored, _ := parseWALName(path.Base(f.Object))
	return stored.sum
}

func (a *archive) Open(ctx context.Context, f repo.WALFile) (io.ReadCloser, error) {
	if f.Problem != nil {
		return nil, f.Problem
	}
	r, err := a.open(ctx, f.Object)
	if errors.Is(err, errUnknownKey) {
		// A new key may have been made since archive.info was read.
		var fresh *info
		if fresh, err = a.repository.readInfo(ctx, a.store, archiveInfoFile); err != nil {
			return nil, err
		}
		a.info.Store(fresh)
		r, err = a.open(ctx, f.Object)
	}
	return r, repo.Blame(a.store.Locate(f.Object), err)
}

func (a *archive) open(ctx context.Context, object string) (io.ReadCloser, error) {
	stored, ok := parseWALName(path.Base(object))
	if !ok {
		return nil, errors.New("it is not named as WAL is")
	}
	c, _ := codecFor(stored.compression)
	in := fetch(ctx, a.store, extent{object, 0, blob.ToEnd}, chunkSize)
	in.wait()
	plain, err := encoding{a.info.Load().keys, c}.decode(in, false)
	if err = in.cause(err); err != nil {
		in.Close()
		return nil, err
	}
	place, sum, size := a.store.Locate(object), expect(stored.sum), 0
	var end error
	return readCloser{
		readerFunc(func(p []byte) (n int, err error) {
			if end != nil {
				return 0, end
			}
			n, err = sum.read(plain, p)
			switch size += n; {
			case size > maxSegmentSize:
				end = repo.Damaged(place, "is larger than any segment")
			case err == nil:
			case in.cause(err) == io.EOF && !sum.holds():
				end = repo.Damaged(place, "does not match the checksum in its name")
			default:
				end = repo.Blame(place, in.cause(err))
			}
			return n, end
		}),
		func() { end = errClosed; plain.Close(); in.Close() },
	}, nil
}
