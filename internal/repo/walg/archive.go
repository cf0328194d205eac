package walg

import (
	"cmp"
	"context"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
)

var (
	walName     = regexp.MustCompile(`^([0-9A-F]{24}|[0-9A-F]{8}\.history)(\.partial)?(\.\w*)?$`)
	historyLine = regexp.MustCompile(`^\s*\d+\t[0-9A-F]+/[0-9A-F]+`)
)

const fetchWithTheTool = "pass --restore-command 'wal-g wal-fetch %f %p'"

type archive struct {
	store blob.Store
	keys  *keys

	mu      sync.Mutex
	samples []object // the newest that have been listed
	legible bool     // the keys have been seen to fit
}

func (a *archive) String() string { return a.store.Locate("") }

func (a *archive) List(ctx context.Context, from string) ([]repo.WALFile, error) {
	objects, err := a.store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	var files []repo.WALFile
	var samples []object
	for _, o := range slices.Backward(objects) {
		f, stored, ok := a.describe(o)
		if ok && f.Problem == nil && len(samples) < maxSamples {
			samples = append(samples, stored)
		}
		if ok && (strings.HasSuffix(f.Name, ".history") || f.Name[8:] >= from) {
			files = append(files, f)
		}
	}
	// After a change of codec, a segment that was archived again has two objects.
	slices.SortFunc(files, func(x, y repo.WALFile) int {
		return cmp.Or(strings.Compare(x.Name, y.Name), rank(x)-rank(y), y.Modified.Compare(x.Modified), strings.Compare(x.Object, y.Object))
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	a.samples = samples
	return files, nil
}

func rank(f repo.WALFile) int {
	switch {
	case f.Problem != nil:
		return 2
	case f.Partial:
		return 1
	}
	return 0
}

func (a *archive) describe(o blob.Object) (_ repo.WALFile, _ object, isWAL bool) {
	m := walName.FindStringSubmatch(o.Name)
	if m == nil || m[3] == ".json" { // which WALG_UPLOAD_WAL_METADATA adds
		return repo.WALFile{}, object{}, false
	}
	stored := object{store: a.store, name: o.Name}
	f := repo.WALFile{Name: m[1], Object: o.Name, Place: stored.place(), Partial: m[2] != "", StoredBytes: o.Size, Modified: o.Modified}
	stored.codec, f.Problem = codecFor(f.Place, m[3], fetchWithTheTool)
	// WAL-G has lz4 and zstd add their checksums.
	f.Unchecked = !a.keys.inUse() && (stored.codec == nil || stored.codec == lzmaCodec || stored.codec == brotliCodec)
	if o.Dangling || o.Mode.IsDir() {
		f.Problem = repo.Damaged(f.Place, "is not a file")
	}
	return f, stored, true
}

func (a *archive) Open(ctx context.Context, f repo.WALFile) (io.ReadCloser, error) {
	if f.Problem != nil {
		return nil, f.Problem
	}
	_, stored, _ := a.describe(blob.Object{Name: f.Object})
	if err := a.tryKeys(ctx, stored); err != nil {
		return nil, err
	}
	return stored.open(ctx, a.keys)
}

func (a *archive) tryKeys(ctx context.Context, wanted object) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.legible {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(a.samples), func(o object) bool { return o.name == wanted.name })
	err := a.keys.try(ctx, append([]object{wanted}, others...))
	a.legible = err == nil
	return err
}
