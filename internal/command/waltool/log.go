// Package waltool lists, measures and checks the WAL in a directory, a file or a repository,
// with no data directory to say what it is. The segment size, the cluster and
// the timelines all come from the files. Nothing is written.
package waltool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// Options say which part of the WAL to read, and how.
type Options struct {
	Engine *aio.Engine
	// Start and End bound the records read; 0 is no bound. A record counts if
	// it lies wholly between them.
	Start, End wal.LSN
	// Timeline is read with its ancestors; 0 means the newest.
	Timeline wal.Timeline
	// Follow waits at the end for more, until End or until the context ends.
	Follow bool
	Memory int64
	Jobs   int
	// Progress, if set, is told now and then how many bytes have been read.
	Progress func(done, total int64)
	// Note, if set, is told of what a user should know but need not act on.
	Note func(format string, args ...any)

	poll time.Duration // between two looks for more WAL
}

func (o Options) sourceOptions() walsource.Options {
	return walsource.Options{Follow: o.Follow, Memory: o.Memory / 2, Jobs: o.Jobs}
}

// Log is the WAL at a path.
type Log struct {
	opt        Options
	dir        string
	single     bool // the path is one segment
	live       bool // it is a pg_wal, in which the last segment is unfinished
	compressed bool // its first segment is
	cluster
	files     []file // by timeline and position
	histories []wal.Timeline
	strange   []walsource.File // named like WAL, with no readable file in their place
	partials  map[string]bool  // the places of a repository's partial segments
	source    walsource.Source
}

// file is a segment that the directory holds, in whatever form.
type file struct {
	timeline wal.Timeline
	start    wal.LSN
}

const (
	folderPoll     = 50 * time.Millisecond
	repositoryPoll = time.Second // S3 charges for each listing
)

var (
	errNoSegment = errors.New("holds no WAL segment")
	errNoWAL     = fmt.Errorf("%w: name pg_wal, an archive directory or one segment", errNoSegment)
)

// Open examines a directory of segments, a data directory or one segment. When
// following, it waits for the first segment to appear.
func Open(ctx context.Context, path string, opt Options) (*Log, error) {
	opt.poll = folderPoll
	return await(ctx, path, opt, func(opt Options) (*Log, error) {
		l, err := open(ctx, path, opt)
		if err == nil {
			l.dropLeftovers(ctx)
		}
		return l, err
	})
}

// await calls open, and when following calls it again until there is a segment.
func await(ctx context.Context, place string, opt Options, open func(Options) (*Log, error)) (*Log, error) {
	if opt.End != 0 && opt.End <= opt.Start {
		return nil, fmt.Errorf("the end %s does not come after the start %s", opt.End, opt.Start)
	}
	if opt.Note == nil {
		opt.Note = func(string, ...any) {}
	}
	for waited := false; ; waited = true {
		l, err := open(opt)
		if !opt.Follow || !errors.Is(err, errNoSegment) {
			return l, err
		}
		if !waited {
			opt.Note("waiting for the first segment in %s", place)
		}
		if err := opt.pause(ctx); err != nil {
			return nil, err
		}
	}
}

func (o Options) pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(o.poll):
		return nil
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func open(ctx context.Context, path string, opt Options) (*Log, error) {
	l := &Log{opt: opt, dir: path}
	found, err := l.list()
	if err != nil {
		return nil, err
	}
	abs, _ := filepath.Abs(l.dir)
	l.live = filepath.Base(abs) == "pg_wal" || isDir(filepath.Join(l.dir, "archive_status"))
	if err := l.identify(ctx, found); err != nil {
		return nil, err
	}
	for _, f := range found {
		if tli, start, ok := l.size.ParseName(f.Name); ok {
			if l.files = append(l.files, file{tli, start}); len(l.files) == 1 {
				info, err := os.Stat(f.Path)
				l.compressed = err == nil && info.Size() != int64(l.size)
			}
		} else if tli, ok := timeline.ParseName(f.Name); ok {
			l.histories = append(l.histories, tli)
		} else if f.Readable() {
			l.strange = append(l.strange, f) // no segment of this size has that number
		}
	}
	if l.files, l.histories = slices.Compact(l.files), slices.Compact(l.histories); len(l.files) == 0 {
		return nil, fmt.Errorf("%s %w", path, errNoWAL)
	}
	if l.single && !opt.Follow {
		l.source, err = walsource.OpenFile(opt.Engine, path, l.size, opt.sourceOptions())
	} else {
		l.source, err = walsource.OpenDir(opt.Engine, l.dir, l.size, opt.sourceOptions())
	}
	if l.single {
		l.opt.Timeline = cmp.Or(opt.Timeline, l.files[0].timeline)
	}
	return l, err
}

// list settles which directory is meant, and returns its files in order.
func (l *Log) list() ([]walsource.File, error) {
	info, err := os.Stat(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; name a data directory, a directory of WAL, or a segment", l.dir, errors.Unwrap(err))
	} else if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		path := l.dir
		l.dir, l.single = filepath.Dir(path), true
		return walsource.ListFile(path)
	}
	if inner := filepath.Join(l.dir, "pg_wal"); isDir(inner) {
		l.dir = inner
	}
	found, err := walsource.List(l.dir)
	for i, f := range found {
		if !f.Readable() && (i == 0 || found[i-1].Name != f.Name) {
			l.strange = append(l.strange, f)
		} else if !f.Readable() && !l.opt.Follow {
			l.opt.Note("%s is named like WAL, but is in no form that pgahead reads", f.Path)
		}
	}
	return found, err
}

// cluster is what a segment's header says about its origin.
type cluster struct {
	systemID uint64
	size     wal.SegmentSize
	version  wal.Version
}

// election gives several segments a say, so that a stray one is reported and does
// not condemn all the others.
type election struct {
	votes  map[cluster]int
	voters int
	best   cluster
}

// vote counts a header if it is one of WAL, and reports whether that is enough.
func (e *election) vote(h walfmt.Header) bool {
	if h == nil {
		return false
	} else if e.votes == nil {
		e.votes = map[cluster]int{}
	}
	id, size, _ := h.Cluster()
	if c := (cluster{id, wal.SegmentSize(size), wal.Version(walfmt.VersionOf(h.Magic()))}); c.size.Valid() && c.version != 0 {
		e.voters++
		if e.votes[c]++; e.votes[c] > e.votes[e.best] {
			e.best = c
		}
	}
	return e.voters == 5
}

// identify learns the cluster from the first segments.
func (l *Log) identify(ctx context.Context, found []walsource.File) error {
	e, first := election{}, ""
	for _, f := range found {
		if !f.IsSegment() || !f.Readable() {
			continue
		}
		if first = cmp.Or(first, f.Path); e.vote(walsource.FirstHeader(ctx, l.opt.Engine, f.Path)) {
			break
		}
	}
	switch l.cluster = e.best; {
	case e.voters > 0:
		return nil
	case first == "" && len(l.strange) > 0:
		return l.strange[0].NotUnderstood()
	case first == "" || l.opt.Follow && len(found) < 3: // or the first is just being begun
		return fmt.Errorf("%s %w", l.dir, errNoWAL)
	}
	f, err := os.Open(first)
	if err != nil {
		return err
	}
	f.Close()
	return notWAL(first)
}

func notWAL(path string) error {
	return &walsource.FileError{Path: path, Problem: fmt.Sprintf("does not begin as WAL of PostgreSQL %d to %d does, nor does any file beside it",
		wal.OldestVersion, wal.NewestVersion)}
}

// Close stops the work in the background.
func (l *Log) Close() error { return l.source.Close() }

// IsDamage reports whether err is about the WAL itself, and not about getting at it.
func IsDamage(err error) bool {
	_, broken := errors.AsType[*wal.DamageError](err)
	_, bad := errors.AsType[*walsource.FileError](err)
	return broken || bad || errors.Is(err, wal.ErrForeign)
}

// timelines returns those that have segments, newest first.
func (l *Log) timelines() []wal.Timeline {
	var all []wal.Timeline
	for _, f := range slices.Backward(l.files) {
		all = append(all, f.timeline)
	}
	return slices.Compact(all)
}

// history returns a timeline's ancestry, and whether a file gave it.
func (l *Log) history(ctx context.Context, tli wal.Timeline) (h wal.History, known bool, err error) {
	data, err := l.source.ReadFile(ctx, timeline.Name(tli))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, err
	}
	known = err == nil || tli == 1
	h, err = timeline.Parse(tli, data)
	return h, known, err
}

// ErrRange means that the directory does not hold the part of the WAL asked for.
var ErrRange = errors.New("nothing to read")

// route returns the history that the options choose, and where reading starts.
func (l *Log) route(ctx context.Context) (wal.History, wal.LSN, error) {
	tli := cmp.Or(l.opt.Timeline, l.timelines()[0])
	h, known, err := l.history(ctx, tli)
	if err != nil {
		return nil, 0, err
	}
	first, end := l.span(h, 0)
	switch start := l.opt.Start; {
	case end == 0:
		return nil, 0, fmt.Errorf("%w: %s has no segment of timeline %d: it has timelines %v", ErrRange, l.dir, tli, l.timelines())
	case start != 0 && start < first, start > end && !l.opt.Follow, l.opt.End != 0 && l.opt.End <= first:
		return nil, 0, fmt.Errorf("%w: the segments of timeline %d in %s go from %s to %s: choose positions between them", ErrRange, tli, l.dir, first, end)
	case !known && l.files[0].timeline < tli:
		l.opt.Note("%s is missing, so the timelines before %d are left out", timeline.Name(tli), tli)
	}
	return h, max(first, l.opt.Start), nil
}
