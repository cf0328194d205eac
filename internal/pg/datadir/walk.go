package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// File is one segment file of a relation's fork.
type File struct {
	Path     string
	Relation wal.Relation
	Fork     wal.Fork
	Segment  uint32
	Size     int64
	Unlogged bool // the relation has an init fork
}

// Database is the directory of one database in one tablespace. The shared
// catalogs count as database 0 in GlobalTablespace.
type Database struct {
	Path       string
	Tablespace wal.OID
	OID        wal.OID
}

// Listing is what lies in a cluster's tablespaces.
type Listing struct {
	Tablespaces []wal.OID // those in pg_tblspc
	Databases   []Database
	// Files are sorted by database, relation, fork and segment.
	Files []File
	// Skipped names what is neither a relation's file nor part of every
	// cluster: temporary relations and files, leftovers, other clusters.
	Skipped []string
}

// Walk lists every relation file in every tablespace. It ignores lost+found and
// whatever a running server removes meanwhile. Any other directory that it
// cannot read is an error, as is a tablespace link that leads nowhere.
func (d *Dir) Walk() (*Listing, error) {
	w := walker{dir: d}
	w.inDatabase = w.addFiles
	if err := w.cluster(); err != nil {
		return nil, unreadable(err)
	}
	slices.Sort(w.Skipped)
	return &w.Listing, nil
}

// HasRelationsOutsideWAL reports whether any tablespace has a file of an
// unlogged or a temporary relation. It reads directories alone, and fails where Walk does.
func (d *Dir) HasRelationsOutsideWAL() (found bool, err error) {
	w := walker{dir: d, inDatabase: func(_ Database, entries []fs.DirEntry) error {
		found = found || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return outsideWAL.MatchString(e.Name()) })
		return nil
	}}
	err = w.cluster()
	return found, err
}

var outsideWAL = lazyre.New(`^(\d+_init|t\d+_\d)`)

type walker struct {
	dir        *Dir
	inDatabase func(Database, []fs.DirEntry) error
	Listing
}

func (w *walker) cluster() error {
	if err := w.database(GlobalTablespace, 0); err != nil {
		return err
	}
	if err := w.databases(DefaultTablespace); err != nil {
		return err
	}
	err := w.eachOID("pg_tblspc", w.tablespace)
	if errors.Is(err, fs.ErrNotExist) && !w.dir.Has("pg_tblspc") {
		return nil // some ways of copying leave out empty directories
	}
	return err
}

func (w *walker) tablespace(oid wal.OID) error {
	link := TablespaceLink(oid)
	entries, err := os.ReadDir(w.dir.Join(link))
	if errors.Is(err, fs.ErrNotExist) {
		target, err := os.Readlink(w.dir.Join(link))
		if err != nil {
			return nil // dropped meanwhile
		}
		return fmt.Errorf("tablespace link %s leads to %s, which does not exist; mount or restore it", w.dir.Join(link), target)
	} else if err != nil {
		return err
	}
	w.Tablespaces = append(w.Tablespaces, oid)
	for _, entry := range entries {
		if entry.Name() != w.dir.VersionDirectory() {
			w.skip(link, entry.Name())
		}
	}
	err = w.databases(oid)
	if errors.Is(err, fs.ErrNotExist) {
		if !w.dir.Has(link) {
			return nil
		}
		return fmt.Errorf("%s does not exist; mount or restore the tablespace", w.dir.Join(w.dir.TablespacePath(oid)))
	}
	return err
}

func (w *walker) databases(tablespace wal.OID) error {
	return w.eachOID(w.dir.TablespacePath(tablespace), func(oid wal.OID) error {
		err := w.database(tablespace, oid)
		if errors.Is(err, fs.ErrNotExist) && !w.dir.Has(w.dir.DatabasePath(tablespace, oid)) {
			return nil
		}
		return err
	})
}

// eachOID visits the subdirectories and links of dir that a number names.
func (w *walker) eachOID(dir string, visit func(wal.OID) error) error {
	entries, err := os.ReadDir(w.dir.Join(dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if oid, ok := parseNumber(entry.Name()); !ok || entry.Type().IsRegular() {
			w.skip(dir, entry.Name())
		} else if err := visit(wal.OID(oid)); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) database(tablespace, oid wal.OID) error {
	dir := w.dir.DatabasePath(tablespace, oid)
	entries, err := os.ReadDir(w.dir.Join(dir))
	if err != nil {
		return err
	}
	return w.inDatabase(Database{dir, tablespace, oid}, entries)
}

func (w *walker) addFiles(db Database, entries []fs.DirEntry) error {
	w.Databases = append(w.Databases, db)
	first, unlogged := len(w.Files), map[wal.OID]bool{}
	for _, entry := range entries {
		number, fork, segment, ok := ParseFileName(entry.Name())
		// No fork has 2^32 blocks: 16384.20250301 is somebody's dated copy.
		if !ok || uint64(segment)*uint64(w.dir.Control.SegmentBlocks) >= 1<<32 {
			w.skip(db.Path, entry.Name())
			continue
		}
		path := db.Path + "/" + entry.Name()
		switch info, err := os.Stat(w.dir.Join(path)); {
		case errors.Is(err, fs.ErrNotExist) && entry.Type().IsRegular():
		case err != nil:
			return err
		case !info.Mode().IsRegular():
			w.skip(db.Path, entry.Name())
		default:
			rel := wal.Relation{Tablespace: db.Tablespace, Database: db.OID, File: number}
			w.Files = append(w.Files, File{Path: path, Relation: rel, Fork: fork, Segment: segment, Size: info.Size()})
			if fork == wal.InitFork {
				unlogged[number] = true
			}
		}
	}
	files := w.Files[first:]
	for i := range files {
		files[i].Unlogged = unlogged[files[i].Relation.File]
	}
	slices.SortFunc(files, func(a, b File) int {
		return cmp.Or(cmp.Compare(a.Relation.File, b.Relation.File), cmp.Compare(a.Fork, b.Fork), cmp.Compare(a.Segment, b.Segment))
	})
	return nil
}

func (w *walker) skip(dir, name string) {
	switch name {
	case "lost+found", "PG_VERSION", "pg_control", "pg_filenode.map", "pg_internal.init":
	default:
		w.Skipped = append(w.Skipped, dir+"/"+name)
	}
}
