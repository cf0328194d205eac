package basefiles

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// leftOut are the files that speak of the server which was backed up, or of an
// earlier restore, and would mislead this one.
var leftOut = []string{
	datadir.PIDFile, "postmaster.opts", datadir.RecoverySignal, datadir.StandbySignal,
	datadir.RestoreJournal, datadir.HiddenControl, "pgahead.promotion", "pgahead.request",
}

// layer is the state of one Lay.
type layer struct {
	*Set
	dirMode fs.FileMode
	dirs    map[string]bool // that are known to exist
}

// Lay makes every wanted file. After an earlier run that got past Lay, it leaves alone
// those that are there: replay can be repeated over what it has changed, as after a crash.
func (s *Set) Lay(ctx context.Context) error {
	l := &layer{Set: s, dirs: map[string]bool{".": true}}
	want := func(e repo.Entry) (bool, error) { return l.want(ctx, e) }
	return errors.Join(s.walk(ctx, want, l.read), context.Cause(ctx))
}

// placeOf returns the name that a backup's file has until the restore has finished.
func placeOf(name string) string {
	if name == control.Path {
		return datadir.HiddenControl
	}
	return name
}

func (l *layer) want(ctx context.Context, e repo.Entry) (bool, error) {
	if err := repo.CheckPath("the backup", e.Path); err != nil || slices.Contains(leftOut, e.Path) {
		return false, err
	}
	dirMode, err := l.cfg.To.Prepare(ctx, e)
	if err != nil {
		return false, err
	}
	if l.dirMode = dirMode; e.Mode.IsDir() {
		return false, l.makeDir(e.Path)
	}
	l.Totals.Files, l.Totals.Bytes = l.Totals.Files+1, l.Totals.Bytes+e.Size
	if e.Unchecked && e.Size > 0 && l.Discards() {
		l.Totals.Unchecked = append(l.Totals.Unchecked, e.Path)
	}
	if err := l.makeDir(path.Dir(e.Path)); err != nil {
		return false, err
	}
	rel, fork, number, isRelation := datadir.ParsePath(e.Path)
	if isRelation {
		l.Totals.ByTablespace[rel.Tablespace] += e.Size
	}
	if isRelation && l.cfg.Wants != nil && !l.cfg.Wants(rel) {
		l.advance(e.Size)
		return false, nil
	}
	_, finished := l.cfg.To.Finished()[e.Path]
	isMain := isRelation && fork == wal.MainFork
	if finished || !isMain && l.cfg.To.Laid(e.Path) {
		_, err := os.Lstat(l.join(placeOf(e.Path)))
		if !errors.Is(err, fs.ErrNotExist) {
			l.advance(e.Size)
			return false, err
		}
		if err := l.cfg.To.Lose(ctx, e.Path); err != nil {
			return false, err
		}
	}
	if isRelation && l.cfg.Strategy == Outline {
		return false, l.create(e, true)
	}
	if err := l.create(e, isMain); err != nil || !isMain || e.Size == 0 {
		return err == nil && e.Size > 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	id := segmentID{rel, number}
	l.held[id] = &segment{segmentID: id, path: e.Path, keep: e.Size}
	if number > l.lastSegment[rel] {
		l.lastSegment[rel] = number
	}
	return l.cfg.Strategy != WALFirst, nil
}

func (l *layer) makeDir(name string) error {
	if l.dirs[name] {
		return nil
	}
	l.dirs[name] = true
	return durable.New(l.cfg.Engine, 0, l.dirMode).MkdirAll(l.join(name))
}

// create makes a file, and reserves a main fork's space so that a full disk shows early.
func (l *layer) create(e repo.Entry, isMain bool) error {
	mode := l.dirMode &^ 0o111
	if !isMain && e.Mode.Perm() != 0 && !strings.Contains(e.Path, "/") {
		mode = e.Mode&l.dirMode | 0o600 // it may be a private key, or a script
	}
	name := l.join(placeOf(e.Path))
	file, err := l.cfg.Engine.Open(name, os.O_RDWR|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	switch {
	case isMain && l.cfg.Strategy >= Discard:
		err = file.Truncate(e.Size)
	case isMain && e.Size > 0:
		err = file.Extend(e.Size)
	}
	if err == nil && mode&0o077 != 0 {
		err = os.Chmod(name, mode) // whatever the umask
	}
	return errors.Join(err, file.Close())
}

func (l *layer) read(ctx context.Context, e repo.Entry, content io.Reader) error {
	if g := l.segmentOf(e); g != nil {
		return l.copySegment(ctx, e, content, nil, storeIf(l.stores(g.relation)))
	}
	return l.withFile(placeOf(e.Path), func(file *aio.File) error {
		return l.stream(ctx, l.buffers, file, content, func(chunk) ([]span, error) { return whole, nil })
	})
}

// segmentOf returns the held segment that an entry is, or nil.
func (s *Set) segmentOf(e repo.Entry) *segment {
	rel, _, number, ok := datadir.ParsePath(e.Path)
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.held[segmentID{rel, number}]; ok && g != nil && g.path == e.Path {
		return g
	}
	return nil
}

func (s *Set) withFile(name string, use func(*aio.File) error) error {
	file, err := s.cfg.Engine.Open(s.join(name), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

func (s *Set) advance(bytes int64) { s.cfg.Progress(s.done.Add(bytes)) }
