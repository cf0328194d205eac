package pagestore

import (
	"cmp"
	"context"
	"os"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// readGap is how many unwanted pages a read may cross: on a volume that caps
// operations, five pages cost about as much as one more read.
const readGap = 4

// minLaneBytes is the least memory for the pages that one lane reads.
const minLaneBytes = 16 * page.Size

// job is some pages of one segment file, in order, to be finished and written.
type job struct {
	ctx   context.Context
	fork  *fork // a lane reads only its key
	pages []jobPage
	// cache writes through the page cache; singly writes no two pages together there.
	cache, singly bool

	err error
}

type jobPage struct {
	entry   int32
	block   page.Number
	page    *page.Page // the frame, or nil if the page must be read
	backlog []byte
	chain   chain
	tracked bool

	category uint8
	missing  wal.LSN
}

// lanes carry jobs out. There are more of them than cores, so that some wait
// for the disk while others compute.
type lanes struct {
	todo, done chan *job
	out        int // jobs handed out and not yet taken back
	idle       []*job
	jobPages   int
	staging    *aio.Arena
	running    sync.WaitGroup
}

type lane struct {
	cfg     *Config
	arena   *arena
	cores   chan struct{}
	staging []byte // a page for each of a job's, and one for the gaps
	player  *player

	blocks  []page.Number
	pages   []*page.Page
	ops     []aio.Op
	pending []*aio.Op
	vectors [][]byte
}

func startLanes(cfg *Config, a *arena, memory int64) (*lanes, error) {
	count := min(2*cfg.Jobs+4, int(memory/minLaneBytes))
	l := &lanes{todo: make(chan *job, count), done: make(chan *job, 2*count)}
	l.jobPages = min(aio.LargestCombineLimit/page.Size, int(memory)/count/page.Size-1)
	each := (l.jobPages + 1) * page.Size
	var err error
	if l.staging, err = aio.NewArena(count * each); err != nil {
		return nil, err
	}
	cores := make(chan struct{}, cfg.Jobs)
	for i := range count {
		ln := &lane{cfg: cfg, arena: a, player: newPlayer(cfg), cores: cores, staging: l.staging.Bytes()[i*each:][:each], ops: make([]aio.Op, l.jobPages)}
		l.running.Go(func() {
			for j := range l.todo {
				j.err = ln.run(j)
				l.done <- j
			}
		})
	}
	return l, nil
}

func (l *lanes) stop() error {
	close(l.todo)
	l.running.Wait()
	return l.staging.Close()
}

func (l *lane) run(j *job) error {
	path, _ := locate(l.cfg.Dir, j.fork.key, j.pages[0].block)
	return withFile(l.cfg, path, os.O_RDWR, func(file *aio.File) error {
		l.blocks, l.pages = l.blocks[:0], l.pages[:0]
		for i := range j.pages {
			if p := &j.pages[i]; p.page == nil {
				l.blocks, l.pages = append(l.blocks, p.block), append(l.pages, l.stage(i))
			}
		}
		limit := l.cfg.Engine.CombineLimit() / page.Size
		if err := l.transfer(j, aio.Read, file, limit, readGap); err != nil {
			return err
		}
		if err := l.finishPages(j); err != nil {
			return err
		}
		if j.singly && (!file.Direct() || j.cache && l.cfg.Engine.Config().Direct == aio.DirectAuto) {
			limit = 1
		}
		return l.transfer(j, aio.Write, file, limit, 0)
	})
}

// stage is the place of a job's page i. Frames are copied there too, since a
// device takes one stretch of memory faster than many scattered pages.
func (l *lane) stage(i int) *page.Page { return (*page.Page)(l.staging[(i+1)*page.Size:]) }

// finishPages applies the chains and backlogs, sets the checksums, and leaves
// the pages to write in l.blocks and l.pages.
func (l *lane) finishPages(j *job) (err error) {
	l.cores <- struct{}{}
	defer func() { <-l.cores }()
	l.blocks, l.pages = l.blocks[:0], l.pages[:0]
	for i := range j.pages {
		p, staged := &j.pages[i], l.stage(i)
		if p.page != nil {
			*staged = *p.page
			p.missing, err = l.player.catchUp(p.backlog, staged)
		} else if err = verify(l.cfg.Dir, j.fork.key, p.block, staged); err == nil {
			p.missing, err = l.arena.replay(l.player, p.chain, staged)
		}
		if err != nil {
			return err
		}
		if p.missing != 0 && p.page == nil {
			continue // the file holds the empty page already
		}
		if p.tracked {
			p.category = fsm.Category(staged)
		}
		seal(l.cfg.Dir, p.block, staged)
		l.blocks, l.pages = append(l.blocks, p.block), append(l.pages, staged)
	}
	return nil
}

// transfer reads or writes l.pages in combined runs.
func (l *lane) transfer(j *job, kind aio.Kind, file *aio.File, limit, gap int) error {
	full := page.Number(l.cfg.Dir.Control.SegmentBlocks)
	l.pending, l.vectors = l.pending[:0], l.vectors[:0]
	for from, to := range aio.Runs(l.blocks, limit, gap, full) {
		first := len(l.vectors)
		for i := from; i < to; i++ {
			for skipped := l.blocks[max(i-1, from)] + 1; skipped < l.blocks[i]; skipped++ {
				l.vectors = append(l.vectors, l.staging[:page.Size])
			}
			l.vectors = append(l.vectors, l.pages[i][:])
		}
		op := &l.ops[len(l.pending)]
		op.Kind, op.File, op.Cache = kind, file, j.cache && kind == aio.Write
		op.Offset, op.Buffers = int64(l.blocks[from]%full)*page.Size, l.vectors[first:]
		l.pending = append(l.pending, op)
	}
	var err error
	for rest := l.pending; len(rest) > 0 && err == nil; {
		n := min(len(rest), l.cfg.Engine.Concurrency())
		if kind == aio.Write && j.cache && l.cfg.Engine.Config().Direct != aio.DirectOn {
			// A copy into the page cache gains nothing from a hand-off.
			_, err = l.cfg.Engine.Do(j.ctx, rest[0])
			rest = rest[1:]
			continue
		}
		l.cfg.Engine.Submit(j.ctx, rest[:n]...)
		for _, op := range rest[:n] {
			_, opErr := op.Wait()
			err = cmp.Or(err, opErr)
		}
		rest = rest[n:]
	}
	return err
}
