package scan

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
	"github.com/pgahead/pgahead/wal"
)

// fork is one of a relation's forks, open for reading. Its pages are verified
// as they are read.
type fork struct {
	name   string // of the relation, for messages
	dir    *datadir.Dir
	files  wal.Relation
	kind   wal.Fork
	file   *bufpool.File
	blocks bufpool.Block
	// special is where a heap page's special space starts.
	special int
	// heldRows, if set, reports whether a page of zeros is known to have been in use.
	heldRows func(page.Number) bool
	// alsoVisit, if set, picks tuples for walk to visit though they are not visible.
	alsoVisit func(tuple.Heap) bool
}

// lostSegments is how many segments in a row may be missing for a later one
// still to be noticed.
const lostSegments = 4

func (c *Cluster) openFork(name string, files wal.Relation, kind wal.Fork) (*fork, error) {
	f := &fork{name: name, dir: c.dir, files: files, kind: kind, special: page.Size}
	horizon := c.horizonOf(c.dir.DatabasePath(files.Tablespace, files.Database))
	options := bufpool.FileOptions{
		SegmentBlocks: bufpool.Block(c.dir.Control.SegmentBlocks),
		Verify: func(block bufpool.Block, p []byte) error {
			if err := (*page.Page)(p).Verify(page.Number(block), c.dir.Control.Checksums); err != nil {
				return err
			}
			return horizon.Check((*page.Page)(p))
		},
	}
	var err error
	if c.partial != nil && !c.partial.Has(files) {
		err = ErrNotExtracted
	} else if c.options.Forks != nil {
		var content *io.SectionReader
		if content, err = c.options.Forks(files, kind); err == nil {
			f.blocks, f.file = blocksIn(content.Size()), c.pool.OpenContent(f.path(0), content, options)
		}
	} else if err = f.measure(); err == nil {
		f.file, err = c.pool.Open(c.dir.Join(f.path(0)), options)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return f, nil
}

func (c *Cluster) horizonOf(folder string) tablespace.Horizon {
	horizon, known := c.horizons[folder]
	if !known {
		horizon = tablespace.HorizonOf(c.dir, folder)
		c.horizons[folder] = horizon
	}
	return horizon
}

func blocksIn(bytes int64) bufpool.Block { return bufpool.Block((bytes + page.Size - 1) / page.Size) }

// measure finds the fork's end, in its last segment that is not empty. What is
// missing before that, or of a last page, is damage for the reader to meet.
func (f *fork) measure() error {
	perSegment := bufpool.Block(f.dir.Control.SegmentBlocks)
	for segment, missing := uint32(0), 0; missing <= lostSegments; segment++ {
		path := f.dir.ForkPath(f.files, f.kind, segment)
		switch info, err := os.Stat(f.dir.Join(path)); {
		case errors.Is(err, fs.ErrNotExist) && segment > 0:
			missing++
		case err != nil:
			return err
		case blocksIn(info.Size()) > perSegment:
			return fmt.Errorf("%s is longer than a segment can be", path)
		case info.Size() > 0:
			f.blocks, missing = bufpool.Block(segment)*perSegment+blocksIn(info.Size()), 0
		}
	}
	return nil
}

// mainFork is what a server would take for a relation's main fork. After a
// crash it would copy an unlogged relation's init fork over that.
func (c *Cluster) mainFork(rel *catalog.Relation) wal.Fork {
	if rel.Unlogged && c.crashed {
		return wal.InitFork
	}
	return wal.MainFork
}

// missingFile returns an error if a relation should have a file and has none.
func (c *Cluster) missingFile(rel *catalog.Relation) error {
	if rel.Files.File == 0 || rel.Temporary || c.partial != nil && (rel.Unlogged || !c.partial.Has(rel.Files)) {
		return nil
	}
	path := c.dir.ForkPath(rel.Files, c.mainFork(rel), 0)
	_, err := os.Stat(c.dir.Join(path))
	if c.options.Forks != nil {
		_, err = c.options.Forks(rel.Files, c.mainFork(rel))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s, the file of %v, is missing", path, rel)
	}
	return nil
}

func (c *Cluster) openMain(name string, rel *catalog.Relation) (*fork, error) {
	f, err := c.openFork(name, rel.Files, c.mainFork(rel))
	if err == nil && rel.Kind == catalog.Sequence {
		f.special -= 8
	}
	return f, err
}

// close closes a fork, or does nothing to nil. It was only read, so nothing can be lost.
func (f *fork) close() {
	if f != nil {
		f.file.Close()
	}
}

// path is the file that holds a block, relative to the data directory.
func (f *fork) path(block page.Number) string {
	return f.dir.ForkPath(f.files, f.kind, uint32(block)/f.dir.Control.SegmentBlocks)
}

// get reads one page without looking ahead, and counts it as a stream would.
func (f *fork) get(ctx context.Context, block page.Number, stats *readstream.Stats) (*bufpool.Buffer, error) {
	if bufpool.Block(block) >= f.blocks {
		return nil, f.pageDamage(block, bufpool.ErrBeyondEnd)
	}
	buffer, hit, err := f.file.Pin(bufpool.Block(block))
	if err != nil {
		return nil, f.pageDamage(block, err)
	}
	stats.Add(readstream.Stats{Blocks: 1, DistanceSum: 1, MaxDistance: 1})
	if hit {
		stats.Hits++
		err = buffer.Wait(ctx)
	} else {
		start := time.Now()
		err = buffer.Wait(ctx)
		stats.Add(readstream.Stats{Reads: 1, IOs: 1, Waits: 1, IOTime: time.Since(start)})
	}
	if err != nil {
		buffer.Release()
		return nil, f.pageDamage(block, err)
	}
	return buffer, nil
}

// copyPage is get into the caller's memory, so that no pin is held.
func (f *fork) copyPage(ctx context.Context, to *page.Page, block page.Number, stats *readstream.Stats) error {
	buffer, err := f.get(ctx, block, stats)
	if err == nil {
		*to = *pageOf(buffer)
		buffer.Release()
	}
	return err
}

func pageOf(b *bufpool.Buffer) *page.Page { return (*page.Page)(b.Bytes()) }
