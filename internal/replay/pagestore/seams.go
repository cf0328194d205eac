package pagestore

import (
	"context"
	"fmt"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// A Source gives the pages that replay starts from, as changed by all that the Sink
// has been given. So a page of the base is asked for only if the WAL needs its
// old content, and never once the Sink has had it written, cut off or dropped.
//
// Nearly all reads come at a flush, from several goroutines and in file order.
type Source interface {
	Size(ctx context.Context, id effect.ForkID) (pages page.Number, exists bool, err error)
	// Read fills a run's pages, which all exist.
	Read(ctx context.Context, r *Run) error
	// Locate names the file that holds a page, for messages.
	Locate(id effect.ForkID, block page.Number) string
}

// A Sink takes what replay has made. Writes and replacements come from several
// goroutines, also during other calls, but never for a page that is being cut or dropped.
type Sink interface {
	// Write stores a run's pages, which all exist unless the run creates its fork.
	Write(ctx context.Context, r *Run) error
	// Replace may grow a fork to size and write a run in a way that no crash can tear, and
	// reports whether it did. The run may span segments and is not sorted.
	Replace(ctx context.Context, r *Run, size page.Number) (bool, error)
	// Grow makes a fork if it is absent, and adds pages of zeros.
	Grow(ctx context.Context, id effect.ForkID, from, to page.Number) error
	Shorten(ctx context.Context, id effect.ForkID, from, to page.Number) error
	// Apply drops a fork, writes a relation map, or creates, copies or drops a
	// database. Before a copy, every page has been written.
	Apply(ctx context.Context, e effect.Effect) error
}

// A Spill is a temporary file for what memory cannot hold. Several goroutines read
// and write it at once.
type Spill interface {
	// Fits reports whether it may take more bytes than it has used.
	Fits(used, more int64) bool
	WriteAt(ctx context.Context, p []byte, offset int64) error
	ReadAt(ctx context.Context, p []byte, offset int64) error
	// Empty gives the space back.
	Empty() error
}

// A Run is some pages of one segment of a fork, in ascending order and perhaps with
// gaps. Its memory is lent for the length of a call.
type Run struct {
	effect.ForkID
	Blocks []page.Number
	Pages  []*page.Page
	Spare  *page.Page // where a read may put the pages in the gaps

	Creates       bool // the fork is absent, and these are all of its pages
	WantedAgain   bool // replay will probably read these pages soon
	WithoutImages bool // the WAL would not repair a torn write
}

func (r *Run) add(block page.Number, p *page.Page) {
	r.Blocks, r.Pages = append(r.Blocks, block), append(r.Pages, p)
}

func (r *Run) reset(id effect.ForkID) { r.ForkID, r.Blocks, r.Pages = id, r.Blocks[:0], r.Pages[:0] }

// PageError reports a page that the WAL changes and has no image of, and that is
// damaged, or is absent and not dropped by a later record.
type PageError struct {
	Path    string
	Block   page.Number
	Damage  error   // nil if it is absent
	Missing wal.LSN // the record that did not find it
}

func (e *PageError) Error() string {
	if e.Damage != nil {
		return fmt.Sprintf("block %d of %s is damaged, and the WAL has no image of it: %s", e.Block, e.Path, e.Damage)
	}
	return fmt.Sprintf("the record at %s changes block %d of %s, which is missing or empty", e.Missing, e.Block, e.Path)
}

// verify checks a page that was read.
func (cfg *Config) verify(id effect.ForkID, block page.Number, p *page.Page) error {
	if err := p.Verify(block, cfg.Control.Checksums); err != nil {
		return &PageError{Path: cfg.Source.Locate(id, block), Block: block, Damage: err}
	}
	return nil
}

// tolerates reports a *PageError to Damaged, if there are both.
func (cfg *Config) tolerates(err error) bool {
	bad, ok := err.(*PageError)
	if ok = ok && cfg.Damaged != nil; ok {
		cfg.Damaged(bad)
	}
	return ok
}

// seal sets the checksum of a page that is about to be written.
func (cfg *Config) seal(block page.Number, p *page.Page) *page.Page {
	if cfg.Control.Checksums && !p.IsNew() {
		p.SetChecksum(block)
	}
	return p
}

// readPage reads one page. Past the end of the fork it is all zero.
func (s *Store) readPage(ctx context.Context, f *fork, block page.Number, p *page.Page) error {
	if clear(p[:]); block >= f.onDisk {
		return nil
	}
	s.single.reset(f.key)
	s.single.add(block, p)
	return s.cfg.Source.Read(ctx, &s.single)
}

// writePage writes one page of a map, which it adds to the fork if need be.
func (s *Store) writePage(ctx context.Context, f *fork, block page.Number, p *page.Page) error {
	if err := f.grow(block); err != nil {
		return err
	}
	if err := s.materialise(ctx, f); err != nil {
		return err
	}
	s.single.reset(f.key)
	s.single.add(block, s.cfg.seal(block, p))
	return s.cfg.Sink.Write(ctx, &s.single)
}

// materialise gives f in the sink the length that replay has given it.
func (s *Store) materialise(ctx context.Context, f *fork) error {
	if !f.wanted || f.exists && f.onDisk >= f.size {
		return nil
	}
	from := f.onDisk
	f.exists, f.onDisk = true, f.size
	return s.cfg.Sink.Grow(ctx, f.key, from, f.size)
}
