package hash_test

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/hash"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// Past 512 buckets an index's first size is rounded in quarter steps.
func TestLargeFirstSizes(t *testing.T) {
	estimates, seen := []int{20480, 20520, 31000, 40960, 41000}, 0
	redotest.Replay(t, pgtest.Newest(t), 1, func(w *workload.Workload) {
		w.Exec("create table t as select 1 id")
		for _, rows := range estimates {
			w.Exec(fmt.Sprintf("update pg_class set relpages = 1, reltuples = %d where relname = 't'", rows),
				"create index on t using hash (id) with (fillfactor = 10)")
		}
	}, func(rec *wal.Record, _ *wal.Block, _ *page.Page) {
		if rmgr.TypeName(rec) == "INIT_META_PAGE" {
			seen++
		}
	})
	if seen != len(estimates) {
		t.Errorf("compared %d metapages, want %d", seen, len(estimates))
	}
}

// A second bitmap takes 32,768 overflow pages, which is too many for a workload.
func TestOverflowPageNeedsNewBitmap(t *testing.T) {
	const phaseAt, firstFreeAt, bitmapCountAt, sparesAt, bitmapsAt = 60, 64, 68, 76, 468
	var meta, bitmap page.Page
	meta.Init(16)
	le.PutUint32(meta[phaseAt:], 3)
	le.PutUint32(meta[sparesAt+4*3:], 32768)
	le.PutUint32(meta[bitmapCountAt:], 1)
	rec := &wal.Record{Version: 18, Rmgr: wal.Hash, Info: 0x30, End: 99, Data: []byte{0x00, 0x10, 0}, Blocks: []wal.Block{
		{ID: 0, Number: 32778}, {ID: 1, Number: 5}, {ID: 3, Number: 32777}, {ID: 4, Data: le.AppendUint32(nil, 32770)},
	}}
	for id, p := range map[uint8]*page.Page{3: &bitmap, 4: &meta} {
		if err := hash.Apply(&redo.Env{}, rec, rec.Block(id), p); err != nil {
			t.Fatal(err)
		}
	}
	for at, want := range map[int]uint32{firstFreeAt: 32770, sparesAt + 4*3: 32770, bitmapCountAt: 2, bitmapsAt + 4: 32777} {
		if got := le.Uint32(meta[at:]); got != want {
			t.Errorf("the metapage has %d at offset %d, want %d", got, at, want)
		}
	}
	if end := page.HeaderSize + 4096; bitmap.Lower() != end || bitmap[end-1] != 0xff || bitmap[end] != 0 {
		t.Errorf("the bitmap ends at %d with % x", bitmap.Lower(), bitmap[end-1:end+1])
	}
}
