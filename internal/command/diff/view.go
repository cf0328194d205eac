package diff

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

type itemKind uint8

const (
	bytesItem     itemKind = iota // must have the same bytes
	freeSpaceItem                 // must have valid pages
	directoryItem                 // must exist
	valuesItem                    // must hold the same values
)

// An item is one thing to compare.
type item struct {
	kind   itemKind
	source string // absolute path of the file that holds the bytes, unless data does
	data   []byte
	size   int64
	values map[string]string

	relation bool // the bytes are pages with a header

	first     page.Number // of a free space map's segment
	checksums bool
}

// A view is the part of a directory that the promise covers, by path.
type view struct {
	dir     *datadir.Dir
	listing *datadir.Listing
	items   map[string]*item
}

const (
	xactDir     = "pg_xact"
	offsetsDir  = "pg_multixact/offsets"
	membersDir  = "pg_multixact/members"
	commitTsDir = "pg_commit_ts"
	mappingsDir = "pg_logical/mappings"
)

var (
	hexName = lazyre.New(`^[0-9A-F]{4,16}$`)

	// sideFiles gives the names that the server uses in each directory of files
	// other than relations.
	sideFiles = map[string]*lazyre.Regexp{
		xactDir: hexName, offsetsDir: hexName, membersDir: hexName, commitTsDir: hexName, "pg_twophase": hexName,
		mappingsDir: lazyre.New(`^map-[0-9a-fA-F_-]+$`),
	}
)

func openView(path string) (*view, error) {
	dir, err := datadir.Open(path)
	if err != nil {
		return nil, err
	}
	if err := dir.CheckStopped(); err != nil {
		return nil, err
	}
	listing, err := dir.Walk()
	return &view{dir: dir, listing: listing, items: map[string]*item{}}, err
}

// opened reports whether a server has finished recovery here and shut down. It
// then writes its statistics, which a directory that pgahead marks as shut down lacks.
func (v *view) opened() bool {
	return v.dir.Control.State == control.ShutDown && v.dir.Has(datadir.StatisticsFile)
}

// load finds the items. Unless strict, they take the form in which it makes no
// difference whether a server has opened the directory.
func (v *view) load(ctx context.Context, engine *aio.Engine, strict bool) error {
	v.addRelations()
	if err := v.addSideFiles(); err != nil {
		return err
	}
	if err := v.addOrigins(); err != nil {
		return err
	}
	v.addCounters(strict)
	// A server makes the next commit timestamp's page when it starts, but not
	// when it ends recovery, so even two opened directories can differ in that.
	if err := v.dropUnusedPage(commitTsDir, uint64(uint32(v.dir.Control.Copy.NextXID)), timestampsPerPage); err != nil || strict {
		return err
	}
	return v.allowForOpening(ctx, engine)
}

func (v *view) addRelations() {
	for _, oid := range v.listing.Tablespaces {
		v.items[datadir.TablespaceLink(oid)] = &item{kind: directoryItem}
	}
	for _, f := range v.listing.Files {
		it := &item{source: v.dir.Join(f.Path), size: f.Size, relation: true}
		if c := v.dir.Control; f.Fork == wal.FreeSpaceFork {
			it.kind, it.first, it.checksums = freeSpaceItem, page.Number(f.Segment*c.SegmentBlocks), c.Checksums
		}
		v.items[f.Path] = it
	}
}

func (v *view) addSideFiles() error {
	var paths []string
	for _, db := range v.listing.Databases {
		v.items[db.Path] = &item{kind: directoryItem}
		paths = append(paths, db.Path+"/pg_filenode.map", db.Path+"/PG_VERSION")
	}
	for dir, name := range sideFiles {
		entries, err := os.ReadDir(v.dir.Join(dir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if name.MatchString(entry.Name()) {
				paths = append(paths, dir+"/"+entry.Name())
			}
		}
	}
	for _, path := range paths {
		switch info, err := os.Stat(v.dir.Join(path)); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case !info.Mode().IsRegular():
			return fmt.Errorf("%s is not a regular file", v.dir.Join(path))
		default:
			v.items[path] = &item{source: v.dir.Join(path), size: info.Size()}
		}
	}
	return nil
}
