// Package basefiles turns a backup into the files of a data directory, and writes
// each page once.
//
// A backup starts with a checkpoint, so nearly every page that the WAL changes has
// an image first, and replay needs almost nothing from the backup. Hence two passes:
//
//	Lay    writes the small files, and reserves the space of the relations' main forks
//	       replay runs, and keeps its pages in memory
//	Merge  streams the main forks past the page store, which lays its pages over them
//
// Merge comes at the store's first flush. If that is because memory and the spill are
// full, replay goes on in place afterwards. Until then a Set is the store's sink too, and so learns
// which of the backup's pages a truncation or a drop has made needless.
package basefiles

import (
	"context"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Strategy says when the main forks are read, and whether they are written.
type Strategy int

// The strategies.
const (
	// WALFirst leaves them to Merge.
	WALFirst Strategy = iota
	// BackupFirst has Lay write them. That spares a second pass through a compressed
	// stream, and the pages that the WAL changes are written twice.
	BackupFirst
	// Discard has Lay check them and write nothing. The files have holes, and get only the
	// pages that memory cannot hold. Merge reads again those that records need. The shared
	// catalogs are written, since they say which tablespaces there have to be.
	Discard
	// Outline reads no relation's file, and makes each of holes. It is for a dry run.
	Outline
)

// Destination is the directory that is being made, and what it remembers across runs.
type Destination interface {
	Path() string
	// Laid reports whether the Lay of an earlier run has seen to a file, and finished.
	Laid(path string) bool
	// Lose comes before a file that has gone is made again. It takes back, for later
	// runs too, what Laid and Finished say of it.
	Lose(ctx context.Context, path string) error
	// Prepare comes before anything is written for an entry. It returns the permissions
	// of new directories.
	Prepare(ctx context.Context, e repo.Entry) (fs.FileMode, error)
	// Claim comes before the first write to a tablespace that the WAL creates.
	Claim(ctx context.Context, place string) error
	// Finished returns the main forks' files that earlier runs have written whole.
	Finished() map[string]Suspects
	// Finish adds one. Several goroutines may call it at once.
	Finish(path string, s Suspects)
	// Merged says that all of the backup has been written.
	Merged(ctx context.Context) error
}

// Config describes a Set.
type Config struct {
	Backup   repo.Backup
	To       Destination
	Engine   *aio.Engine
	Strategy Strategy
	// Jobs is how many files are read at once. Each takes JobMemory.
	Jobs int
	// Wants, if set, picks the relations.
	Wants func(wal.Relation) bool
	// Damaged is repo.Visitor's.
	Damaged func(*repo.DamageError)
	// Progress is told how many bytes of the backup have been gone through.
	Progress func(done int64)
}

// Totals describe all of a backup, wanted or not.
type Totals struct {
	Files, Bytes int64
	// ByTablespace has the bytes of the relations.
	ByTablespace map[wal.OID]int64
	// Unchecked names, under Discard, the files that the repository has no checksum for.
	Unchecked []string
}

// Set is the files of one backup on their way into a directory.
type Set struct {
	cfg     Config
	control *control.File // nil until Use
	Totals  Totals

	arena   *aio.Arena
	buffers chan []byte
	done    atomic.Int64
	flushes atomic.Int32
	finish  func(path string, found Suspects) // the Destination's, but for the quiet files
	early   atomic.Pointer[earlyCopy]
	last    bool // the store's last flush has begun

	mu          sync.Mutex
	held        map[segmentID]*segment
	lastSegment map[wal.Relation]uint32 // of those that have several
	suspects    map[string]Suspects
	provisional map[string]Suspects // written whole by the walk that is under way
}

// segmentID names one file of a main fork.
type segmentID struct {
	relation wal.Relation
	number   uint32
}

// segment is a file of a main fork, of which the directory lacks the backup's pages.
type segment struct {
	segmentID
	path    string
	keep    int64    // how many of the backup's bytes are still wanted
	written []uint64 // under Discard, a bit for each page that replay has replaced
}

func (g *segment) holds(n page.Number) bool {
	return int64(n)*page.Size < g.keep && (int(n/64) >= len(g.written) || g.written[n/64]>>(n%64)&1 == 0)
}

func (g *segment) markWritten(n page.Number) {
	if int64(n)*page.Size >= g.keep {
		return
	}
	if g.written == nil {
		g.written = make([]uint64, g.keep/page.Size/64+1)
	}
	g.written[n/64] |= 1 << (n % 64)
}

// New returns a set that has written nothing yet. It must be closed.
func New(cfg Config) (*Set, error) {
	arena, err := aio.NewArena(cfg.Jobs * JobMemory)
	if err != nil {
		return nil, err
	}
	s := &Set{
		cfg: cfg, finish: cfg.To.Finish, arena: arena, buffers: make(chan []byte, cfg.Jobs),
		Totals: Totals{ByTablespace: map[wal.OID]int64{}},
		held:   map[segmentID]*segment{}, lastSegment: map[wal.Relation]uint32{}, suspects: map[string]Suspects{},
	}
	for i := range cfg.Jobs {
		s.buffers <- arena.Bytes()[i*JobMemory:][:JobMemory]
	}
	for path, found := range cfg.To.Finished() {
		s.suspect(path, found)
	}
	return s, nil
}

// Close frees the buffers.
func (s *Set) Close() error { return s.arena.Close() }

// Use comes between Lay and replay, with the backup's pg_control.
func (s *Set) Use(c *control.File) { s.control = c }

// Discards reports whether pages are written only when they have to be.
func (s *Set) Discards() bool { return s.cfg.Strategy == Discard }

// stores reports whether all of a relation's pages are written.
func (s *Set) stores(rel wal.Relation) bool { return !s.Discards() || rel.Database == 0 }

// LastFlush says that replay will read no more pages after the next flush.
func (s *Set) LastFlush() { s.last = true }

// Claim is the Destination's.
func (s *Set) Claim(ctx context.Context, place string) error { return s.cfg.To.Claim(ctx, place) }

func (s *Set) join(path string) string { return filepath.Join(s.cfg.To.Path(), path) }

// usualSegmentPages stands in while pg_control, which a tar has last, is unknown.
const usualSegmentPages = 1 << 30 / page.Size

func (s *Set) segmentPages() page.Number {
	if s.control == nil {
		return usualSegmentPages
	}
	return page.Number(s.control.SegmentBlocks)
}

// locate returns the held segment of a page, or nil, and the page's number in it.
// The caller holds s.mu.
func (s *Set) locate(id effect.ForkID, block page.Number) (*segment, page.Number) {
	if id.Fork != wal.MainFork {
		return nil, 0
	}
	return s.held[segmentID{id.Relation, uint32(block / s.segmentPages())}], block % s.segmentPages()
}

// Holds reports whether a page is in the backup and not in the directory.
func (s *Set) Holds(id effect.ForkID, block page.Number) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	g, n := s.locate(id, block)
	return g != nil && g.holds(n)
}
