package gin

import (
	"bytes"
	"testing"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// No supported server makes an uncompressed leaf, but pg_upgrade keeps them.
func TestInsertIntoUncompressedLeaf(t *testing.T) {
	var p page.Page
	initPage(&p, postingPage|leafPage)
	setCount(&p, 3)
	redo.PutPointer(p[postingsAt:], 0, 1)
	redo.PutPointer(p[postingsAt+6:], 0, 5)
	redo.PutPointer(p[postingsAt+12:], 1, 5)

	addRowZeroThree := []byte{1, 0, 0, addToSegment, 1, 0, 0, 0, 0, 0, 3, 0}
	rec := &wal.Record{Info: opInsert, End: 99, Data: []byte{postingPage | leafPage, 0}, Blocks: []wal.Block{{Data: addRowZeroThree}}}
	if err := Apply(&redo.Env{}, rec, &rec.Blocks[0], &p); err != nil {
		t.Fatal(err)
	}
	want := []byte{0, 0, 0, 0, 1, 0, 4, 0, 2, 2, 0x80, 0x10}
	if got := p[postingsAt:p.Lower()]; !bytes.Equal(got, want) || flags(&p) != postingPage|leafPage|compressed || count(&p) != 0 {
		t.Errorf("postings % x, flags %#x, count %d; want % x, compressed", got, flags(&p), count(&p), want)
	}
}
