// Package tablespace decides where a cluster's tablespaces lie during recovery.
//
// A link in pg_tblspc, a line of tablespace_map and a record in the WAL each
// name an absolute path. In a copy of a cluster on the same machine, that path
// is the original's. This package sends such paths elsewhere when it is told
// to, and otherwise refuses those that show signs of another owner.
package tablespace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// Set is the tablespaces of one data directory.
type Set struct {
	fs      *durable.FS
	dir     *datadir.Dir
	mapping map[string]string
	guarded bool // the guard file is there

	spaces []backup.Tablespace // as they will be linked, in order of OID
	listed []backup.Tablespace // tablespace_map as it stands
}

// Open reads the links, and tablespace_map if withMap is set. mapping leads
// from old paths to new ones. Nothing is changed.
func Open(ctx context.Context, files *durable.FS, dir *datadir.Dir, mapping map[string]string, withMap bool) (*Set, error) {
	s := &Set{fs: files, dir: dir, mapping: map[string]string{}}
	if err := s.readGuard(ctx); err != nil {
		return nil, err
	}
	for from, to := range mapping {
		if !filepath.IsAbs(from) || !filepath.IsAbs(to) {
			return nil, fmt.Errorf("the tablespace mapping from %q to %q needs two absolute paths", from, to)
		}
		s.mapping[filepath.Clean(from)] = filepath.Clean(to)
	}
	for from, to := range s.mapping {
		if further, ok := s.mapping[to]; ok && further != to {
			return nil, fmt.Errorf("%s is both the new place of %s and mapped itself; choose a new place that is not", to, from)
		}
	}
	var err error
	if s.spaces, err = links(dir.Path); err != nil {
		return nil, err
	}
	if withMap && dir.Has(backup.MapFile) {
		data, err := files.ReadFile(ctx, dir.Join(backup.MapFile))
		if err != nil {
			return nil, err
		}
		if s.listed, err = backup.ParseTablespaceMap(data); err != nil {
			return nil, err
		}
	}
	for _, listed := range s.listed {
		s.spaces = append(slices.DeleteFunc(s.spaces, func(t backup.Tablespace) bool { return t.OID == listed.OID }), listed)
	}
	for i := range s.spaces {
		s.spaces[i].Path, _ = s.Resolve(s.spaces[i].Path)
	}
	slices.SortFunc(s.spaces, func(a, b backup.Tablespace) int { return cmp.Compare(a.OID, b.OID) })
	return s, nil
}

// links returns the tablespaces that a data directory links to.
func links(dataDir string) ([]backup.Tablespace, error) {
	parent := filepath.Join(dataDir, "pg_tblspc")
	entries, err := os.ReadDir(parent)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var spaces []backup.Tablespace
	for _, e := range entries {
		oid, err := strconv.ParseUint(e.Name(), 10, 32)
		if err != nil || e.Type()&fs.ModeSymlink == 0 {
			continue
		}
		path, err := os.Readlink(filepath.Join(parent, e.Name()))
		if err != nil {
			return nil, err
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(parent, path)
		}
		spaces = append(spaces, backup.Tablespace{OID: wal.OID(oid), Path: filepath.Clean(path)})
	}
	return spaces, err
}

// Resolve returns the place for a tablespace that was at path, and whether
// that is another place.
func (s *Set) Resolve(path string) (place string, moved bool) {
	if to, ok := s.mapping[filepath.Clean(path)]; ok && to != filepath.Clean(path) {
		return to, true
	}
	return path, false
}

// Moves reports whether the mapping sends any path elsewhere.
func (s *Set) Moves() bool {
	for from, to := range s.mapping {
		if from != to {
			return true
		}
	}
	return false
}

// Linked returns the tablespaces outside the directory at the start.
func (s *Set) Linked() []backup.Tablespace { return s.spaces }

// Hollow returns those of Linked whose place has no directory of this cluster,
// as when a volume is not mounted or an archive not unpacked.
func (s *Set) Hollow() []backup.Tablespace {
	return slices.DeleteFunc(slices.Clone(s.spaces), func(t backup.Tablespace) bool { return s.inUse(t.Path) })
}

func (s *Set) inUse(place string) bool {
	_, err := os.Stat(filepath.Join(place, s.dir.VersionDirectory()))
	return !errors.Is(err, fs.ErrNotExist)
}

// Relink makes tablespace_map and the links name the tablespaces' places. The
// map comes first, since the server makes the links from it.
func (s *Set) Relink(ctx context.Context, beforeChange func()) error {
	mapped := slices.Clone(s.listed)
	for i := range mapped {
		mapped[i].Path, _ = s.Resolve(mapped[i].Path)
	}
	if !slices.Equal(mapped, s.listed) {
		beforeChange()
		if err := s.fs.WriteFile(ctx, s.dir.Join(backup.MapFile), backup.FormatTablespaceMap(mapped)); err != nil {
			return err
		}
	}
	current, err := links(s.dir.Path)
	if err != nil {
		return err
	}
	for _, t := range s.spaces {
		if !slices.Contains(current, backup.Tablespace{OID: t.OID, Path: filepath.Clean(t.Path)}) {
			beforeChange()
			if err := s.link(t.OID, t.Path); err != nil {
				return err
			}
		}
	}
	return s.fs.Sync(ctx)
}

func (s *Set) link(oid wal.OID, place string) error {
	link := s.dir.Join(datadir.TablespaceLink(oid))
	if info, err := os.Lstat(link); err == nil && info.IsDir() {
		if err := s.fs.Remove(link); err != nil {
			return err
		}
	}
	return s.fs.Symlink(place, link)
}

// Create replays the creation of a tablespace at path, or in pg_tblspc itself
// if path is empty.
func (s *Set) Create(ctx context.Context, oid wal.OID, path string) error {
	if path != "" {
		if err := s.CheckNew(path); err != nil {
			return err
		}
		place, _ := s.Resolve(path)
		if err := s.fs.MkdirAll(place); err != nil {
			return err
		}
		if err := os.Chmod(place, s.dir.DirMode()); err != nil {
			return err
		}
		// The link comes first: it is how a later run knows the place for ours.
		if err := s.link(oid, place); err != nil {
			return err
		}
		if err := s.fs.Sync(ctx); err != nil {
			return err
		}
	}
	return s.fs.MkdirAll(s.dir.Join(s.dir.TablespacePath(oid)))
}

// Drop replays the removal of a tablespace. Like the server it leaves one that
// still holds files, and then returns false.
func (s *Set) Drop(ctx context.Context, oid wal.OID) (bool, error) {
	top := s.dir.Join(s.dir.TablespacePath(oid))
	databases, err := os.ReadDir(top)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	for _, db := range databases {
		if !db.IsDir() {
			continue
		}
		if err := s.removeTransient(filepath.Join(top, db.Name())); err != nil {
			return false, err
		}
		_ = s.fs.Remove(filepath.Join(top, db.Name())) // if it stays, so does top
	}
	if s.fs.Remove(top) != nil {
		return false, nil
	}
	if err := s.fs.Sync(ctx); err != nil {
		return false, err
	}
	return s.fs.Remove(s.dir.Join(datadir.TablespaceLink(oid))) == nil, nil
}

// removeTransient removes from one of a tablespace's directories what the
// server would have removed when it started.
func (s *Set) removeTransient(dir string) error {
	doomed := datadir.IsTransient
	if name := filepath.Base(dir); name == datadir.TempPrefix {
		doomed = func(file string) bool { return strings.HasPrefix(file, datadir.TempPrefix) }
	} else if strings.Trim(name, "0123456789") != "" {
		return nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if doomed(entry.Name()) {
			err = errors.Join(err, s.fs.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// StandIn returns the path of a real directory in pg_tblspc, or "". Replay
// makes one for a tablespace whose link is missing.
func (s *Set) StandIn() string {
	entries, _ := os.ReadDir(s.dir.Join("pg_tblspc"))
	for _, e := range entries {
		if _, err := strconv.ParseUint(e.Name(), 10, 32); err == nil && e.IsDir() {
			return s.dir.Join("pg_tblspc", e.Name())
		}
	}
	return ""
}

// VersionDirectory is the name of this cluster's directory within each tablespace.
func (s *Set) VersionDirectory() string { return s.dir.VersionDirectory() }
