package prefetch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// depth is the most reads in flight. More would only make the server's own
// reads queue behind them.
const depth = 32

// group is 64 neighbouring pages.
type group struct {
	effect.ForkID
	index page.Number
}

// pages decides which pages replay will read, and loads them.
type pages struct {
	dir    *datadir.Dir
	engine *aio.Engine
	arena  *aio.Arena
	queue  *aio.Queue[struct{}]

	// A page that was loaded or supplied lately is taken to be cached still.
	// When recent is full it becomes older, and the older is forgotten.
	recent, older map[group]uint64
	count, limit  int64

	wanted      map[effect.ForkID][]page.Number
	wantedCount int64
	clears      []vm.Clear
}

func newPages(dir *datadir.Dir, e *aio.Engine, memory int64) (*pages, error) {
	n := min(depth, e.Concurrency())
	arena, err := aio.NewArena(n * e.CombineLimit())
	return &pages{
		dir: dir, engine: e, arena: arena, queue: aio.NewQueue[struct{}](e, n),
		recent: map[group]uint64{}, limit: memory / page.Size, wanted: map[effect.ForkID][]page.Number{},
	}, err
}

func (p *pages) close() { _ = p.arena.Close() }

func (p *pages) forget() { p.recent, p.older, p.count = map[group]uint64{}, nil, 0 }

func (p *pages) wantedBytes() int64 { return p.wantedCount * page.Size }

// note takes in a record's pages, and returns how many new ones need no read.
func (p *pages) note(rec *wal.Record) (skipped int64) {
	for i := range rec.Blocks {
		blk := &rec.Blocks[i]
		switch key, does := effect.ForkOf(blk), effect.On(rec, blk); {
		case does == effect.None || !p.isNew(key, blk.Number):
		case does == effect.Overwrite:
			skipped++
		default:
			p.want(key, blk.Number)
		}
	}
	p.clears, _ = effect.AppendClears(p.clears[:0], rec) // a bad record is the server's to report
	for _, c := range p.clears {
		if key := (effect.ForkID{Relation: c.Relation, Fork: wal.VisibilityFork}); p.isNew(key, vm.PageOf(c.Block)) {
			p.want(key, vm.PageOf(c.Block))
		}
	}
	return skipped
}

// isNew remembers a page, and reports whether it was unknown.
func (p *pages) isNew(key effect.ForkID, block page.Number) bool {
	g, bit := group{key, block / 64}, uint64(1)<<(block%64)
	set := p.recent[g]
	if set&bit != 0 {
		return false
	}
	p.recent[g] = set | bit
	known := p.older[g]&bit != 0
	if p.count++; p.count >= p.limit {
		p.recent, p.older, p.count = map[group]uint64{}, p.recent, 0
	}
	return !known
}

func (p *pages) want(key effect.ForkID, block page.Number) {
	p.wanted[key] = append(p.wanted[key], block)
	p.wantedCount++
}

// load reads the wanted pages, and returns how many there were to read. Small
// relations go first: they are done soonest, and most records touch them.
func (p *pages) load(ctx context.Context) (loaded int64, err error) {
	keys := slices.SortedFunc(maps.Keys(p.wanted), func(a, b effect.ForkID) int { return cmp.Compare(len(p.wanted[a]), len(p.wanted[b])) })
	full := page.Number(p.dir.Control.SegmentBlocks)
	for _, key := range keys {
		blocks := p.wanted[key]
		slices.Sort(blocks)
		for len(blocks) > 0 && err == nil {
			segment := blocks[0] / full
			n, _ := slices.BinarySearchFunc(blocks, segment+1, func(b, s page.Number) int { return cmp.Compare(b/full, s) })
			var bytes int64
			bytes, err = p.loadFile(ctx, p.dir.Join(p.dir.ForkPath(key.Relation, key.Fork, uint32(segment))), blocks[:n])
			loaded, blocks = loaded+bytes/page.Size, blocks[n:]
		}
	}
	clear(p.wanted)
	p.wantedCount = 0
	return loaded, err
}

// loadFile reads blocks of one file. The file may be shorter, or not there: replay
// may have yet to make it, or have dropped it.
func (p *pages) loadFile(ctx context.Context, path string, blocks []page.Number) (bytes int64, err error) {
	file, err := p.engine.Open(path, os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	file.NoReadAhead()
	retire := func() {
		_, n, readErr := p.queue.Wait()
		if bytes += int64(n); readErr != io.EOF {
			err = cmp.Or(err, readErr)
		}
	}
	limit, full := p.engine.CombineLimit(), page.Number(p.dir.Control.SegmentBlocks)
	for from, to := range aio.Runs(blocks, limit/page.Size, 0, 0) {
		if p.queue.Full() {
			retire()
		}
		if err != nil {
			break
		}
		read := p.queue.Next()
		read.Kind, read.File, read.Cache, read.Offset = aio.Read, file, true, int64(blocks[from]%full)*page.Size
		read.Buffers = append(read.Buffers[:0], p.arena.Bytes()[read.Index*limit:][:int(blocks[to-1]-blocks[from]+1)*page.Size])
		p.queue.Submit(ctx)
	}
	for p.queue.Len() > 0 {
		retire()
	}
	return bytes, err
}
