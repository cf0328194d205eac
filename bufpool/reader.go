package bufpool

import (
	"context"

	"github.com/pgahead/pgahead/internal/sys/lookahead"
)

// reader is a lookahead.Reader, which documents its methods.
type reader struct {
	file            *File
	prepared, spare []*combinedRead
}

// LookAhead is for package readstream alone.
func (f *File) LookAhead(lookahead.Key) lookahead.Reader[Block, *Buffer] {
	f.pool.readers.Add(1)
	return &reader{file: f}
}

func (r *reader) Leave() { r.file.pool.readers.Add(-1) }

func (r *reader) Share() int {
	p := r.file.pool
	return p.pages * 3 / 4 / int(max(p.readers.Load(), 1))
}

func (r *reader) PinAhead(block Block) (*Buffer, bool, error) { return r.file.pin(block, true) }

func (r *reader) Discard(b *Buffer) {
	p := r.file.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.pins == 1 && !b.reused {
		b.pins = 0
		p.drop(b)
	} else {
		p.unpin(b)
	}
}

func (r *reader) Prepare(blocks []Block) (_ lookahead.Read, covered, pages int) {
	if len(r.spare) == 0 {
		r.spare = append(r.spare, new(combinedRead))
	}
	read := r.spare[len(r.spare)-1]
	if covered, pages, _ = read.prepare(r.file, blocks); pages == 0 {
		return nil, covered, 0
	}
	r.spare, r.prepared = r.spare[:len(r.spare)-1], append(r.prepared, read)
	return read, covered, pages
}

func (r *reader) Submit(ctx context.Context) (blocked int) {
	blocked = r.file.pool.submit(ctx, r.prepared)
	r.prepared = r.prepared[:0]
	return blocked
}

func (r *reader) Retire(read lookahead.Read) {
	finished := read.(*combinedRead)
	finished.wait()
	r.spare = append(r.spare, finished)
}
