package scan

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/toast"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

var (
	le = binary.LittleEndian

	word    = tuple.Column{Len: 4, Align: 4}
	oidType = &datum.Type{Name: "oid", Kind: datum.Uint4, Storage: word}
	// chunkLayout is a TOAST table's chunk_id, chunk_seq and chunk_data.
	chunkLayout = [...]tuple.Column{word, word, {Len: tuple.Varlena, Align: 4}}
)

// toastReach is how many pages a toaster passes over to stay with its stream.
const toastReach = 8

// toaster fetches one table's external values, for one goroutine.
//
// The values of neighbouring rows mostly lie one after another, so once two
// pages in a row are wanted it streams the table from there on.
type toaster struct {
	ctx   context.Context
	part  *part
	index cursor

	stream       *readstream.Stream[struct{}]
	named, taken bufpool.Block // the next block for the stream to name, and to deliver
	held         *bufpool.Buffer
	stats        readstream.Stats

	value  [4]byte
	ids    []tuple.ID
	stored []byte
}

func newToaster(ctx context.Context, p *part, pins int) *toaster {
	t := &toaster{ctx: ctx, part: p, named: -1, taken: -toastReach}
	t.index.tree = tree{ctx: ctx, fork: p.toastIndex, keys: keyRange{from: t.value[:], to: t.value[:], typ: oidType, column: [1]tuple.Column{word}}}
	t.stream = readstream.New(ctx, p.toast.file, func() (readstream.Block, struct{}, bool) {
		t.named++
		return t.named - 1, struct{}{}, t.named <= p.toast.blocks
	}, readstream.Options{MaxPins: pins})
	return t
}

// fetch returns the data of an external value, valid until the next call or
// the next use of scratch.
func (t *toaster) fetch(pointer toast.Pointer, scratch *[]byte) ([]byte, error) {
	if err := t.findChunks(pointer); err != nil {
		return nil, err
	}
	t.stored = t.stored[:0]
	for i := range t.ids {
		if err := t.appendChunk(pointer, t.ids[i:]); err != nil {
			return nil, err
		}
	}
	if len(t.stored) != pointer.Stored {
		return nil, fmt.Errorf("%s has only %d of its %d chunks", t.part.toast.name, len(t.stored)/toast.ChunkSize, pointer.Chunks())
	}
	if !pointer.Compressed() {
		return t.stored, nil
	}
	data, err := toast.Decompress(t.stored, scratch)
	if err == nil && len(data) != pointer.Size {
		err = fmt.Errorf("it holds %d bytes, and its pointer says %d", len(data), pointer.Size)
	}
	return data, err
}

func (t *toaster) findChunks(pointer toast.Pointer) error {
	le.PutUint32(t.value[:], pointer.Value)
	t.ids = t.ids[:0]
	err := t.index.seek()
	for found := err == nil; found; {
		if found, err = t.index.next(); found {
			t.ids = append(t.ids, t.index.id)
		}
	}
	return err
}

// appendChunk adds the chunk at ids[0] to the value.
func (t *toaster) appendChunk(pointer toast.Pointer, ids []tuple.ID) error {
	id := ids[0]
	p, err := t.page(ids)
	if err != nil {
		return err
	}
	line := p.Line(id.Slot)
	if id.Slot > p.LastSlot() || line.State() != page.Normal {
		return nil // a chunk of an older value with this number, or else missed later
	}
	chunk, err := heapTuple(p, line)
	if err != nil || chunk.KnownAborted() {
		return t.part.toast.damage(id, err)
	}
	var values [len(chunkLayout)][]byte
	if err := chunk.Split(values[:], chunkLayout[:]); err != nil {
		return t.part.toast.damage(id, err)
	}
	if values[0] == nil || values[1] == nil || values[2] == nil {
		return t.part.toast.damage(id, errors.New("a chunk has a null column"))
	}
	data, _ := toast.Plain(values[2])
	number, size := len(t.stored)/toast.ChunkSize, min(pointer.Stored-len(t.stored), toast.ChunkSize)
	if le.Uint32(values[0]) != pointer.Value || int(le.Uint32(values[1])) != number || len(data) != size || size == 0 {
		return t.part.toast.damage(id, fmt.Errorf("it is chunk %d of value %d with %d bytes, where chunk %d with %d was expected",
			le.Uint32(values[1]), le.Uint32(values[0]), len(data), number, size))
	}
	t.stored = append(t.stored, data...)
	return nil
}

// page returns the page of ids[0], valid until the next call. The rest of ids
// says what will be wanted after it.
func (t *toaster) page(ids []tuple.ID) (*page.Page, error) {
	heap, block, previous := t.part.toast, bufpool.Block(ids[0].Block), bufpool.Block(-2)
	if t.held != nil {
		if previous = t.held.Block(); previous == block {
			return pageOf(t.held), nil
		}
		t.release()
	}
	near := t.taken <= block && block < t.taken+toastReach
	if run := consecutive(ids); !near && (run > 1 || block == previous+1) {
		t.stream.Reset()
		t.stream.Expect(run)
		t.named, t.taken, near = block, block, true
	}
	var buffer *bufpool.Buffer
	var err error
	if near && block < heap.blocks {
		var item readstream.Item[struct{}]
		for ; t.taken <= block; t.taken++ {
			item, err = t.stream.Next()
		}
		buffer = item.Buffer
	} else if buffer, err = heap.get(t.ctx, ids[0].Block, &t.stats); err == nil {
		defer buffer.Release()
	}
	p, err := heap.heapPage(block, buffer, err)
	if err == nil {
		t.held = buffer.Retain()
	}
	return p, err
}

// consecutive counts the pages in a row that ids starts with, up to what is
// worth knowing.
func consecutive(ids []tuple.ID) int64 {
	first, last := ids[0].Block, ids[0].Block
	for _, id := range ids[:min(len(ids), 1024)] {
		if id.Block-last > 1 {
			break
		}
		last = id.Block
	}
	return int64(last-first) + 1
}

func (t *toaster) release() {
	if t.held != nil {
		t.held.Release()
		t.held = nil
	}
}

// close releases the toaster's pages, and returns what it has read.
func (t *toaster) close() readstream.Stats {
	t.release()
	t.stream.Close()
	t.stats.Add(t.stream.Stats())
	t.stats.Add(t.index.close())
	return t.stats
}
