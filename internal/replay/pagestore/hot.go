package pagestore

import (
	"context"

	"github.com/pgahead/pgahead/page"
)

// maxPending is the length in bytes at which reading a page by itself costs
// less than keeping more of its records.
const maxPending = 128 << 10

// A hotPage has had that many pending records. If its first is another by the time that
// the page has been read, it has been overwritten or cut off meanwhile.
type hotPage struct {
	fork  uint32
	block page.Number
	first place
}

// readHot runs between rounds. It reads the hot pages, for their shards to adopt.
func (s *Store) readHot(ctx context.Context) error {
	for _, h := range s.hot {
		f := s.forks.byID[h.fork]
		if f == nil || s.held(f, h.block) {
			continue
		}
		q := s.shardOf(f.key, h.block)
		if !s.arena.fitsFrame(q.span) {
			continue
		}
		if f.writing > 0 {
			if err := s.drainFlushers(); err != nil {
				return err
			}
		}
		frame := s.arena.takeFrame(q.span)
		if err := s.readPage(ctx, f, h.block, s.arena.page(frame)); err != nil {
			return err
		}
		s.pipeline.queue(q, task{s.pipeline.keep(change{action: adopt, key: f.key, block: h.block, first: h.first}), f.id, frame})
	}
	s.hot = s.hot[:0]
	return nil
}

// adopt turns a hot page's pending records into a frame.
func (sh *shard) adopt(b *batch, t *task) {
	e, p := sh.find(t.fork, t.block), sh.arena.page(t.frame)
	if e.pending.first != t.first {
		b.freed = append(b.freed, t.frame)
		return
	}
	e.frame, e.round = t.frame, b.number
	if err := sh.cfg.verify(t.key, t.block, p); sh.cfg.tolerates(err) {
		b.freed = e.forget(b.freed)
		return
	} else if b.err = err; err != nil {
		return
	}
	missing, err := sh.arena.replay(sh.applier, e.pending, p)
	if e.pending, b.err = (pending{}), err; missing != 0 {
		b.missing = append(b.missing, missingPage{t.fork, t.block, missing})
	}
}
