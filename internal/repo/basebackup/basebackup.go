// Package basebackup reads what pg_basebackup writes: one backup, or a folder of them,
// each labelled by its folder's name.
//
// A plain backup is a data directory. A tar backup is base.tar, an OID.tar for each
// tablespace and perhaps pg_wal.tar, compressed or not. Either may have a
// backup_manifest, to which its files are then held as pg_verifybackup holds them.
//
// An incremental backup names its parent by start position and timeline. A relation's
// file NAME may be stored in it as INCREMENTAL.NAME, in little-endian 32-bit words:
//
//	0            4       8                   12
//	| 0xd3ae1f0d | count | truncation length | block numbers | zeros up to 8 kB | pages |
//
// With a count of zero the file ends at byte 12. A chain gives the files that
// pg_combinebackup would write.
package basebackup

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

type repository struct {
	store   blob.Store
	tempDir string
	single  bool     // the root is itself the backup
	folders []folder // those that look like backups, or cannot be listed

	mu      sync.Mutex
	dirs    []*Dir // oldest first, once they have been read
	parents map[*Dir]*Dir
}

type folder struct {
	label   string
	store   blob.Store
	objects []blob.Object
	err     error
}

// Recognise returns nil for a store that neither is a backup nor has one directly in it.
func Recognise(ctx context.Context, store blob.Store, opt repo.Options) (repo.Repository, error) {
	objects, err := store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	r := &repository{store: store, tempDir: opt.TempDir, single: looksLikeBackup(objects)}
	if r.single {
		r.folders = []folder{{path.Base(store.Locate("")), store, objects, nil}}
		return r, nil
	}
	for _, o := range objects {
		if o.Mode.IsDir() && o.Name != "lost+found" {
			if inner, err := store.List(ctx, o.Name); err != nil || looksLikeBackup(inner) {
				r.folders = append(r.folders, folder{o.Name, store.Sub(o.Name), inner, err})
			}
		}
	}
	switch {
	case slices.ContainsFunc(r.folders, func(f folder) bool { return f.err == nil }):
		return r, nil
	case len(r.folders) > 0:
		return nil, r.folders[0].err
	}
	return nil, nil
}

func (r *repository) String() string         { return "pg_basebackup at " + r.store.Locate("") }
func (r *repository) RestoreCommand() string { return "" }

func (r *repository) Archive(context.Context, uint64) (repo.Archive, error) { return nil, nil }

func (r *repository) Backups(ctx context.Context) ([]repo.Info, error) {
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	infos := make([]repo.Info, len(r.dirs))
	for i, d := range r.dirs {
		infos[i] = d.Info
	}
	return infos, nil
}

func (r *repository) Open(ctx context.Context, label string) (repo.Backup, error) {
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(r.dirs, func(d *Dir) bool { return d.Info.Label == label })
	if i < 0 {
		return nil, failure.NoBackup.Errorf("%s has no backup %q: pgahead backups lists those that it has", r.store.Locate(""), label)
	}
	var chain []*Dir
	for d := r.dirs[i]; d != nil; d = r.parents[d] {
		if chain = append(chain, d); len(chain) > repo.MaxChain {
			return nil, fmt.Errorf("backup %s builds on more than the limit of %d backups", label, repo.MaxChain)
		}
	}
	b, err := Combine(chain, r.tempDir)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (r *repository) load(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dirs != nil {
		return nil
	}
	var dirs []*Dir
	for _, f := range r.folders {
		d, err := &Dir{store: f.store, Info: repo.Info{Type: repo.Full, Problem: f.err}}, error(nil)
		if f.err == nil {
			if d, err = describe(ctx, f.store, f.objects, Layout{}); err != nil {
				return err
			}
		}
		d.Info.Label = f.label
		dirs = append(dirs, d)
	}
	r.link(dirs)
	slices.SortStableFunc(dirs, func(a, b *Dir) int { return a.began().Compare(b.began()) })
	r.dirs = dirs
	return nil
}

// began is good enough to sort by.
func (d *Dir) began() time.Time {
	if d.Info.Began.IsZero() {
		return d.localTime
	}
	return d.Info.Began
}

// link sorts the backups by position, and finds each one's parent among those before it.
func (r *repository) link(dirs []*Dir) {
	// Backups of an idle standby can all start at one position.
	slices.SortStableFunc(dirs, func(a, b *Dir) int {
		return cmp.Or(cmp.Compare(a.Info.Start, b.Info.Start), cmp.Compare(a.from, b.from), a.began().Compare(b.began()))
	})
	r.parents = map[*Dir]*Dir{}
	for i, d := range dirs {
		if d.Info.Type != repo.Incremental || d.Info.Problem != nil {
			continue
		}
		var parent *Dir
		for _, p := range dirs[:i] {
			if d.buildsOn(p) && (parent == nil || parent.Info.Problem != nil) {
				parent = p
			}
		}
		switch {
		case parent != nil:
			r.parents[d] = parent
			d.inherit(parent.Info)
		case r.single:
			d.Info.Problem = d.orphaned(": give --repo the folder that holds this backup and those before it")
		default:
			d.Info.Problem = d.orphaned(": put it in " + r.store.Locate(""))
		}
	}
}

func (d *Dir) inherit(parent repo.Info) {
	d.Info.Parent, d.Info.Version = parent.Label, cmp.Or(d.Info.Version, parent.Version)
	// The true size is in the headers of all the incremental files.
	d.Info.Bytes = max(d.Info.Bytes, parent.Bytes)
	if parent.Problem != nil {
		d.Info.Problem = repo.Unusable(parent)
	}
}
