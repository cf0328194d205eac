package restore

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
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// A place is a directory outside the data directory: a tablespace, or pg_wal. While the
// restore lasts it holds a marker with the journal's id. Only a place with that marker
// is ever emptied.
const (
	markerFile   = datadir.RestoreJournal
	markerFormat = "format 1\nclaimed by the restore %s\n"
	lostFound    = "lost+found"
)

// content lists a directory without what does not count: lost+found and our own file.
func content(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if e.Name() != lostFound && e.Name() != markerFile {
			names = append(names, e.Name())
		}
	}
	return names, err
}

func (d *destination) checkEmpty(dir string) error {
	names, err := content(dir)
	if len(names) > 0 {
		return failure.Usage.Errorf("%s is not empty (it has %s), and a restore overwrites nothing: name an empty directory, or move that one aside", dir, names[0])
	}
	return err
}

func (d *destination) marker() []byte { return fmt.Appendf(nil, markerFormat, d.journal.ID) }

func (d *destination) owns(place string) bool {
	data, err := os.ReadFile(filepath.Join(place, markerFile))
	return err == nil && string(data) == string(d.marker())
}

// resolved follows the links in as much of a path as exists.
func resolved(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil || filepath.Dir(path) == path {
		return real
	}
	return filepath.Join(resolved(filepath.Dir(path)), filepath.Base(path))
}

// NearestExisting returns path, or the nearest directory above it that exists.
func NearestExisting(path string) string {
	if _, err := os.Stat(path); err == nil || filepath.Dir(path) == path {
		return path
	}
	return NearestExisting(filepath.Dir(path))
}

func within(path, dir string) bool {
	rel, err := filepath.Rel(resolved(dir), resolved(path))
	return err == nil && filepath.IsLocal(rel)
}

// checkPlace refuses one that is in use. The flag is the way to name another.
func (d *destination) checkPlace(place, flag string) error {
	names, err := content(place)
	switch _, marked := os.Lstat(filepath.Join(place, markerFile)); {
	case !filepath.IsAbs(place):
		err = errors.New("it is not an absolute path")
	case within(place, d.path) || within(d.path, place):
		err = errors.New("it and the data directory lie one within the other")
	case d.owns(place):
		return nil
	case marked == nil && len(names) > 0:
		err = errors.New("another restore has begun there")
	case len(names) > 0:
		err = fmt.Errorf("it is not empty (it has %s)", names[0])
	}
	if err != nil {
		return failure.ForeignTablespace.Errorf("cannot restore into %s: %w. Name an empty directory with %s", place, err, flag)
	}
	return nil
}

// placeOf returns where a tablespace goes, once it has checked that.
func (d *destination) placeOf(t backup.Tablespace) (string, error) {
	place, mapped := d.req.Tablespaces[filepath.Clean(t.Path)]
	if !mapped {
		place = t.Path
	}
	return place, d.checkPlace(place, fmt.Sprintf("--tablespace-mapping %s=NEWDIR", strings.ReplaceAll(t.Path, "=", `\=`)))
}

// makeDir makes a directory and its parents, and remembers which were absent.
func (d *destination) makeDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(d.makeDir(filepath.Dir(path)), d.fs.MkdirAll(path)); err != nil {
		return err
	}
	d.made = append(d.made, path)
	return nil
}

// unmake takes back makeDir and the change of the data directory's permissions.
func (d *destination) unmake() {
	if d.oldMode != 0 {
		_ = os.Chmod(d.path, d.oldMode) // the error that led here matters more
	}
	for _, path := range slices.Backward(d.made) {
		_ = d.fs.Remove(path) // it stays if somebody has used it
	}
}

// Claim marks a place as this restore's.
func (d *destination) Claim(ctx context.Context, place string) error {
	if d.owns(place) {
		return nil
	}
	if names, err := content(place); len(names) > 0 || err != nil {
		return d.checkPlace(place, "--tablespace-mapping")
	}
	if err := d.makeDir(place); err != nil {
		return failure.ForeignTablespace.Errorf("%w: make that directory for the user that PostgreSQL runs as, or name another with --tablespace-mapping or --waldir", err)
	}
	if err := d.record(ctx, entry{Claimed: place}); err != nil {
		return err
	}
	return errors.Join(d.fs.Stage(ctx, filepath.Join(place, markerFile), d.marker()), d.fs.Sync(ctx))
}

// link claims a place, and makes a name in the data directory lead there.
func (d *destination) link(ctx context.Context, name, place string) error {
	others, err := d.links()
	for _, other := range others {
		if other != d.join(name) && (within(other, place) || within(place, other)) {
			return failure.ForeignTablespace.Errorf("both %s and %s would be in %s: give each a directory of its own", other, d.join(name), place)
		}
	}
	if err := errors.Join(err, d.fs.MkdirAll(filepath.Dir(d.join(name))), d.Claim(ctx, place)); err != nil {
		return err
	}
	return errors.Join(os.Chmod(place, max(d.dirMode, 0o700)), d.fs.Symlink(place, d.join(name)), d.fs.Sync(ctx))
}

func (d *destination) linkTablespace(ctx context.Context, oid wal.OID) error {
	spaces := d.spaces()
	i := slices.IndexFunc(spaces, func(t backup.Tablespace) bool { return t.OID == oid })
	if d.scratch || d.linked[oid] || i < 0 { // one that is not listed lies in pg_tblspc itself
		return nil
	}
	place, err := d.placeOf(spaces[i])
	if d.linked[oid] = true; err != nil {
		return err
	}
	return d.link(ctx, datadir.TablespaceLink(oid), place)
}

// Prepare settles the permissions at the first file, and links a place at its first entry.
func (d *destination) Prepare(ctx context.Context, e repo.Entry) (fs.FileMode, error) {
	if d.dirMode == 0 {
		if err := d.setUp(ctx, e); err != nil {
			return 0, err
		}
	}
	if rest, ok := strings.CutPrefix(e.Path, "pg_tblspc/"); ok {
		name, _, _ := strings.Cut(rest, "/")
		if oid, err := strconv.ParseUint(name, 10, 32); err == nil {
			return d.dirMode, d.linkTablespace(ctx, wal.OID(oid))
		}
	}
	return d.dirMode, nil
}

// setUp lets the group read if the directory or the backup does, and checks every
// place that is known before much is written.
func (d *destination) setUp(ctx context.Context, first repo.Entry) error {
	info, err := os.Stat(d.path)
	if err != nil {
		return err
	}
	d.oldMode, d.dirMode = cmp.Or(d.oldMode, info.Mode()), 0o700
	if !d.scratch && (d.oldMode.Perm() == 0o750 || first.Mode.Perm()|0o110 == 0o750) {
		d.dirMode = 0o750
	}
	if err := os.Chmod(d.path, d.dirMode); err != nil {
		d.req.warnf("%v", err) // BeforeStart says whether the server minds
	}
	d.journal.writing.Lock()
	d.fs = durable.New(d.req.Engine, d.dirMode&^0o111, d.dirMode)
	d.journal.writing.Unlock()
	for _, t := range d.spaces() {
		if err := d.linkTablespace(ctx, t.OID); err != nil {
			return err
		}
	}
	if d.req.WALDir == "" || d.scratch {
		return nil
	}
	if err := d.checkPlace(d.req.WALDir, "--waldir"); err != nil {
		return err
	}
	return d.link(ctx, "pg_wal", d.req.WALDir)
}

// links returns the links that lead to places.
func (d *destination) links() (links []string, err error) {
	names, err := content(d.join("pg_tblspc"))
	for i := range names {
		names[i] = "pg_tblspc/" + names[i]
	}
	for _, name := range append(names, "pg_wal") {
		if info, err := os.Lstat(d.join(name)); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			links = append(links, d.join(name))
		}
	}
	return links, err
}

// places returns those that hold this restore's marker. A tablespace that the WAL
// has dropped has lost its link.
func (d *destination) places() (places []string, err error) {
	links, err := d.links()
	for _, place := range slices.Concat(links, d.journal.claimed) {
		if place = resolved(place); d.owns(place) && !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	return places, err
}

func (d *destination) removeMarkers() error {
	places, err := d.places()
	for _, place := range places {
		err = errors.Join(err, d.fs.Remove(filepath.Join(place, markerFile)))
	}
	return err
}

// clear removes all that the restore has written, but the journal and fetched WAL.
func (d *destination) clear(ctx context.Context) error {
	places, err := d.places()
	if err != nil {
		return err
	}
	kept := resolved(d.join("pg_wal"))
	for _, dir := range append(places, d.path) {
		if d.holdsOnlyCopy && dir == kept {
			continue
		}
		names, err := content(dir)
		for _, name := range names {
			if !(d.holdsOnlyCopy && dir == d.path && name == "pg_wal") {
				err = errors.Join(err, d.fs.RemoveAll(filepath.Join(dir, name)))
			}
		}
		if err == nil && dir != d.path {
			err = errors.Join(d.fs.Sync(ctx), d.fs.Remove(filepath.Join(dir, markerFile)))
		}
		if err != nil {
			return err
		}
	}
	d.dirMode = 0
	return nil
}
