package basebackup

import (
	"context"
	"maps"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/wal"
)

// Combine returns the backup that a chain makes, given newest first and ending with a
// full backup.
func Combine(chain []*Dir, tempDir string) (*fileset.Backup, error) {
	for i, d := range chain {
		switch last := i == len(chain)-1; {
		case d.Info.Problem != nil:
			return nil, d.Info.Problem
		case last && d.Info.Type != repo.Full:
			return nil, d.orphaned("")
		case !last && !d.buildsOn(chain[i+1]):
			return nil, repo.Damaged(d.store.Locate(""), "does not build on %s", chain[i+1].store.Locate(""))
		}
	}
	full := chain[len(chain)-1]
	b := &fileset.Backup{Files: full.files(), Spaces: chain[0].tablespaces, Streamed: !full.seekable()}
	if len(chain) > 1 {
		var stored []fileset.Source
		for _, d := range chain {
			stored = append(stored, d.files())
		}
		layered := Overlay(stored, full.store.Locate(""), tempDir)
		b.Files, b.Temp = layered.Files, layered
	}
	return b, nil
}

func (d *Dir) buildsOn(parent *Dir) bool {
	ours, theirs := d.Info.SystemID, parent.Info.SystemID
	return d.Info.Type == repo.Incremental && d.from == parent.Info.Start && d.fromTimeline == parent.Info.Timeline &&
		(ours == theirs || ours == 0 || theirs == 0)
}

func (d *Dir) orphaned(advice string) error {
	return repo.Damaged(d.store.Locate(""), "builds on a backup that starts at %s on timeline %d, which is missing%s", d.from, d.fromTimeline, advice)
}

// seekable leaves out pg_wal.tar, which is small beside the rest.
func (d *Dir) seekable() bool {
	for prefix, t := range d.tars {
		if !t.Seekable() && prefix != "pg_wal" {
			return false
		}
	}
	return true
}

// files returns what this backup itself stores, with every check on it.
func (d *Dir) files() fileset.Source {
	parts := d.trees
	if !d.plain() {
		parts = d.tarParts
	}
	files := fileset.Join(parts()...).
		Map(func(f fileset.File) (fileset.File, bool) { return f, f.Path != manifestFile }).
		Whole(d.store.Locate(""), backup.LabelFile, control.Path)
	if d.manifested {
		return d.checked(files)
	}
	return files
}

func (d *Dir) trees() []fileset.Source {
	parts := []fileset.Source{fileset.Tree{Store: d.store, Skip: func(path string) bool {
		oid, ok := fileset.TablespaceAt(path)
		return ok && d.layout.Tablespaces[oid] != nil
	}}.Files}
	for _, oid := range slices.Sorted(maps.Keys(d.layout.Tablespaces)) {
		parts = append(parts, fileset.Tree{Store: d.layout.Tablespaces[oid], Prefix: fileset.TablespacePath(oid)}.Files)
	}
	return append(parts, d.emptyTablespaces)
}

// emptyTablespaces finds those whose files were left behind, which nothing else would
// show in a backup with no manifest. Even an unused one has a directory for its version.
func (d *Dir) emptyTablespaces(ctx context.Context, _ int, yield func(fileset.File) error) error {
	spaces := map[wal.OID]blob.Store{}
	for _, s := range d.tablespaces {
		spaces[s.OID] = d.store.Sub(fileset.TablespacePath(s.OID))
	}
	maps.Copy(spaces, d.layout.Tablespaces)
	for _, store := range spaces {
		objects, err := store.List(ctx, "")
		if err == nil && len(objects) == 0 && !store.Remote() { // S3 keeps no empty directories
			err = yield(fileset.Damaged(store.Locate(""), "should hold a tablespace, and is missing or empty: put its files there"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *Dir) tarParts() (parts []fileset.Source) {
	for _, prefix := range slices.Sorted(maps.Keys(d.tars)) {
		parts = append(parts, func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
			t := d.tars[prefix]
			var unmapped []fileset.File
			t.Tablespace = func(oid wal.OID, _ string) {
				if !slices.ContainsFunc(d.tablespaces, func(s backup.Tablespace) bool { return s.OID == oid }) {
					unmapped = append(unmapped, fileset.Damaged(d.store.Locate(t.Name), "links to tablespace %d, which is not in %s", oid, backup.MapFile))
				}
			}
			if err := t.Files(ctx, jobs, yield); err != nil {
				return err
			}
			return fileset.Of(unmapped...)(ctx, jobs, yield)
		})
	}
	return parts
}
