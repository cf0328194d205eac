package pgbackrest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/pgahead/pgahead/internal/repo"
)

const (
	// rangesAhead is how many requests a file makes before it needs their bytes.
	rangesAhead = 4
	// chunksOfFile is what the chunks of one file may take, when it draws on many backups at once.
	chunksOfFile = 4 << 20
)

func (b *backupSet) mapExtent(e *entry) extent {
	x := b.extent(e)
	return extent{x.object, x.end() - int64(e.mapSize), int64(e.mapSize)}
}

func (b *backupSet) superExtent(e *entry, s superBlock) extent {
	return extent{b.object(e, s.reference, s.bundle), s.offset, s.stored}
}

func (b *backupSet) decodeMap(e *entry, stored []byte) (blockMap, error) {
	plain, err := b.keys.decrypt(bytes.NewReader(stored), true)
	if err != nil {
		return blockMap{}, err
	}
	defer plain.Close()
	data, err := io.ReadAll(plain)
	if err != nil {
		return blockMap{}, err
	}
	return parseBlockMap(data, e, len(b.references))
}

// olderBlocks returns where older backups hold blocks of a batch's files, as far as they
// fit in memory. Asking for them file by file would cost a request each.
func (b *backupSet) olderBlocks(files []*entry, c cache) []extent {
	var needed []extent
	for _, e := range files {
		if e.mapSize == 0 || e.reference == 0 {
			continue
		}
		stored, _ := c.find(b.mapExtent(e))
		m, err := b.decodeMap(e, stored)
		if err != nil {
			continue // reading the file will report it
		}
		for _, s := range m.supers {
			if s.reference != e.reference {
				needed = append(needed, b.superExtent(e, s))
			}
		}
	}
	slices.SortFunc(needed, compareExtents)
	// Gaps get only the room that the blocks themselves leave.
	room, spare := int64(batchOlder), int64(batchOlder)
	for _, x := range needed {
		spare -= x.length
	}
	var ranges []extent
	for _, x := range needed {
		if room -= x.length; room < 0 {
			break
		}
		if last := len(ranges) - 1; last >= 0 {
			if joined, near := ranges[last].join(x, max(0, min(gap(b.store), spare))); near {
				spare -= x.offset - ranges[last].end()
				ranges[last] = joined
				continue
			}
		}
		ranges = append(ranges, x)
	}
	return ranges
}

// A blockReader puts a file together in order. It reads each backup's super blocks in
// order too, and keeps one plain only while it has blocks to come.
type blockReader struct {
	ctx   context.Context
	set   *backupSet
	file  *entry
	cache cache
	blockMap

	ranges    []blockRange
	rangeOf   []int // by super block; -1 for one in the cache
	started   int   // ranges
	chunkSize int64

	next   int             // run
	plain  map[int]*buffer // by super block
	unread []byte          // of the previous run

	storedMap      []byte
	sum, storedSum checksum
	err            error
}

// A blockRange is super blocks that one request fetches.
type blockRange struct {
	extent
	in *stream
}

func (b *backupSet) openBlocks(ctx context.Context, e *entry, c cache) io.ReadCloser {
	r := &blockReader{ctx: ctx, set: b, file: e, cache: c, plain: map[int]*buffer{}, sum: expectOf(e.sum, e.size), storedSum: expect(e.storedSum)}
	x := b.mapExtent(e)
	var err error
	if r.storedMap, _ = c.find(x); r.storedMap == nil {
		in := fetch(ctx, b.store, x, chunkSize)
		r.storedMap, err = io.ReadAll(in)
		in.Close()
	}
	if err == nil {
		r.blockMap, err = b.decodeMap(e, r.storedMap)
	}
	if err != nil {
		return failing(b.blame(e, x.object, err))
	}
	if r.planRanges(); len(r.ranges) > 0 {
		r.stream(0).wait()
	}
	return r
}

func (r *blockReader) planRanges() {
	latest := map[uint16]int{} // each reference's range
	r.rangeOf = make([]int, len(r.supers))
	for i, s := range r.supers {
		x := r.set.superExtent(r.file, s)
		if _, ok := r.cache.find(x); ok {
			r.rangeOf[i] = -1
			continue
		}
		if at, ok := latest[s.reference]; ok {
			if joined, near := r.ranges[at].join(x, gap(r.set.store)); near {
				r.ranges[at].extent, r.rangeOf[i] = joined, at
				continue
			}
		}
		latest[s.reference], r.rangeOf[i] = len(r.ranges), len(r.ranges)
		r.ranges = append(r.ranges, blockRange{extent: x})
	}
	r.chunkSize = max(16<<10, min(chunkSize, chunksOfFile/int64(len(latest)+1)))
}

// stream returns a range's bytes, and sends for those that will be needed next.
func (r *blockReader) stream(i int) *stream {
	for ; r.started < min(len(r.ranges), i+1+rangesAhead); r.started++ {
		r.ranges[r.started].in = fetch(r.ctx, r.set.store, r.ranges[r.started].extent, r.chunkSize)
	}
	return r.ranges[i].in
}

func (r *blockReader) Read(p []byte) (n int, _ error) {
	for n < len(p) && r.err == nil {
		switch {
		case len(r.unread) > 0:
			copied := copy(p[n:], r.unread)
			r.unread, n = r.unread[copied:], n+copied
		case r.next == len(r.runs):
			r.err = r.finish()
		default:
			direct, err := r.nextRun(p[n:])
			n, r.err = n+direct, err
		}
	}
	return n, r.err
}

// nextRun decodes a run straight into p if it can, and otherwise leaves it unread.
func (r *blockReader) nextRun(p []byte) (direct int, err error) {
	if r.next > 0 {
		if done := r.runs[r.next-1].super; r.supers[done].lastRun < r.next {
			r.plain[done].release()
			delete(r.plain, done)
		}
	}
	run := r.runs[r.next]
	s := r.supers[run.super]
	var blocks []byte
	if run.bytes == s.plain && s.plain <= int64(len(p)) {
		blocks, direct = p[:s.plain], int(s.plain)
		err = r.decode(run.super, blocks)
	} else {
		if r.plain[run.super] == nil {
			r.plain[run.super] = newBuffer(s.plain)
			err = r.decode(run.super, r.plain[run.super].bytes)
		}
		blocks = r.plain[run.super].bytes[run.from:][:run.bytes]
		r.unread = blocks
	}
	if err == nil && !r.matches(blocks, run.sums) {
		err = r.set.mismatch(r.set.superExtent(r.file, s).object)
	}
	if err != nil {
		return 0, r.blame(s, err)
	}
	r.sum.Write(blocks)
	r.next++
	return direct, nil
}

func (r *blockReader) matches(blocks, sums []byte) bool {
	size := int(r.file.blockSumSize)
	for block := range slices.Chunk(blocks, int(r.file.blockSize)) {
		if sum := xxh3.Hash128(block).Bytes(); !bytes.Equal(sum[:size], sums[:size]) {
			return false
		}
		sums = sums[size:]
	}
	return true
}

// decode fills into with all of a super block.
func (r *blockReader) decode(super int, into []byte) error {
	s := r.supers[super]
	stored, _ := r.cache.find(r.set.superExtent(r.file, s))
	if i := r.rangeOf[super]; i >= 0 {
		in, buf := r.stream(i), newBuffer(s.stored)
		defer buf.release()
		if _, err := io.CopyN(io.Discard, in, s.offset-in.at); err != nil {
			return cutShort(err)
		} else if _, err := io.ReadFull(in, buf.bytes); err != nil {
			return cutShort(err)
		}
		if stored = buf.bytes; in.at == r.ranges[i].end() {
			in.Close()
		}
	}
	if s.reference == r.file.reference {
		r.storedSum.Write(stored)
	}
	plain, err := r.set.encoding.decode(bytes.NewReader(stored), true)
	if err != nil {
		return err
	}
	defer plain.Close()
	if _, err := io.ReadFull(plain, into); err != nil {
		return cutShort(err)
	}
	switch n, err := repo.Fill(plain, make([]byte, 1)); {
	case n > 0:
		return errors.New("a super block is longer than its map says")
	case err != io.EOF:
		return err
	}
	return nil
}

// blame names the object at fault. Damage to the map looks like damage to what it points at.
func (r *blockReader) blame(s superBlock, err error) error {
	own, object := r.set.extent(r.file), r.set.superExtent(r.file, s).object
	if object != own.object && isDamage(repo.Blame(object, err)) {
		in, sum := fetch(r.ctx, r.set.store, own, chunkSize), expect(r.file.storedSum)
		defer in.Close()
		if _, failed := io.Copy(sum, in); failed == nil && !sum.holds() {
			object, err = own.object, r.set.mismatch(own.object)
		}
	}
	return r.set.blame(r.file, object, err)
}

func (r *blockReader) finish() error {
	if r.storedSum.Write(r.storedMap); !r.sum.holds() || !r.storedSum.holds() {
		object := r.set.extent(r.file).object
		return r.set.blame(r.file, object, r.set.mismatch(object))
	}
	return io.EOF
}

func (r *blockReader) Close() error {
	for _, x := range r.ranges[:r.started] {
		x.in.Close()
	}
	for _, buf := range r.plain {
		buf.release()
	}
	r.plain, r.unread, r.err = nil, nil, errClosed
	return nil
}
