package rmgr_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		rec        wal.Record
		name, want string
	}{
		{wal.Record{Version: 15, Rmgr: wal.XLOG, Info: 0x20}, "NOOP", ""},
		{wal.Record{Version: 18, Rmgr: wal.Transaction, Info: 0x81}, "COMMIT", ""},
		{wal.Record{Version: 16, Rmgr: wal.Heap2, Info: 0x30}, "FREEZE_PAGE", ""},
		{wal.Record{Version: 17, Rmgr: wal.XLOG, Info: 0xe0}, "CHECKPOINT_REDO", ""},
		{wal.Record{Version: 16, Rmgr: wal.XLOG, Info: 0xe0}, "UNKNOWN (e0)", "type 0xe0 of resource manager XLOG"},
		{wal.Record{Version: 20, Rmgr: wal.Heap}, "UNKNOWN (0)", "PostgreSQL 20"},
		{wal.Record{Version: 14, Rmgr: wal.Heap}, "UNKNOWN (0)", "PostgreSQL 14"},
		{wal.Record{Version: 18, Rmgr: 22}, "UNKNOWN (0)", "start the server"},
		{wal.Record{Version: 18, Rmgr: 134}, "UNKNOWN (0)", "id 134 (Neon): start the server"},
		{wal.Record{Version: 18, Rmgr: 255}, "UNKNOWN (0)", "id 255: start the server"},
		{wal.Record{Version: 18, Rmgr: wal.XLOG, Info: 0x20, Blocks: []wal.Block{{}}}, "NOOP", redo.ErrUnknownBlock.Error()},
	} {
		err := rmgr.Check(&c.rec)
		if name := rmgr.TypeName(&c.rec); name != c.name || (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v is %q with error %v, want %q with %q", c.rec, name, err, c.name, c.want)
		}
	}
}

// A HOT update cannot go to a new page, but redo would treat the flag as it
// does for any other update.
func TestHotUpdateToNewPage(t *testing.T) {
	seen := 0
	redotest.Replay(t, pgtest.Newest(t), 1, redotest.Play("heap"), func(rec *wal.Record, blk *wal.Block, before *page.Page) {
		if rmgr.TypeName(rec) != "UPDATE+INIT" || !blk.WillInit {
			return
		}
		seen++
		hot, p := *rec, *before
		hot.Info = 0xc0
		if _, err := rmgr.Apply(&redo.Env{}, &hot, blk, &p); err != nil || rmgr.TypeName(&hot) != "HOT_UPDATE+INIT" {
			t.Fatalf("%s: %v", rmgr.TypeName(&hot), err)
		}
		if err := rmgr.Compare(&hot, blk, &p); err != nil {
			t.Fatal(err)
		}
	})
	if seen == 0 {
		t.Error("no update went to a new page")
	}
}

func TestApplyAndCompare(t *testing.T) {
	seen := 0
	redotest.Replay(t, pgtest.Newest(t), 1, redotest.Play("hash"), func(rec *wal.Record, blk *wal.Block, before *page.Page) {
		if rec.Rmgr != wal.Hash || rmgr.TypeName(rec) != "INSERT" || blk.ID != 0 || seen > 10 {
			return
		}
		seen++
		env, p := &redo.Env{}, *before
		if changed, err := rmgr.Apply(env, rec, blk, &p); !changed || err != nil || p.LSN() != rec.End {
			t.Fatalf("changed %t, LSN %v, error %v for a record that ends at %v", changed, p.LSN(), err, rec.End)
		}
		again := p
		if changed, err := rmgr.Apply(env, rec, blk, &again); changed || err != nil || again != p {
			t.Errorf("a second replay changed the page: %t, %v", changed, err)
		}
		var missing page.Page
		if _, err := rmgr.Apply(env, rec, blk, &missing); !errors.Is(err, rmgr.ErrNewPage) || missing != (page.Page{}) {
			t.Errorf("replay onto a page of zeros gave %v", err)
		}

		p[p.Lower()]++ // free space
		if err := rmgr.Compare(rec, blk, &p); err != nil {
			t.Error(err)
		}
		p[p.Upper()]++
		want := fmt.Sprintf("Hash/INSERT at %v, relation %v, main fork, block %d: byte %d ", rec.LSN, blk.Relation, blk.Number, p.Upper())
		if err := rmgr.Compare(rec, blk, &p); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("a changed tuple gave %v, want %s", err, want)
		}
	})
	if seen == 0 {
		t.Error("no hash index got a tuple")
	}
}

// imageRecord returns an XLOG/FPI record of p.
func imageRecord(t *testing.T, p *page.Page) *wal.Record {
	header := make([]byte, 24)
	header[16] = 0xb0
	block := []byte{0, 0x10, 0, 0, 0x00, 0x20, 0, 0, 0x02} // id, has an image, no data, 8192 bytes, no hole, apply
	raw := slices.Concat(header, block, make([]byte, 16), p[:])
	binary.LittleEndian.PutUint32(raw, uint32(len(raw)))
	rec := &wal.Record{Version: 18, End: 500}
	if err := rec.Decode(raw); err != nil {
		t.Fatal(err)
	}
	return rec
}

func TestImageIgnoresPageLSN(t *testing.T) {
	var empty, stamped page.Page
	empty.Init(0)
	stamped.Init(0)
	stamped.SetLSN(500)
	for image, want := range map[*page.Page]page.Page{&empty: stamped, {}: {}} {
		rec := imageRecord(t, image)
		var p page.Page
		p.Init(8)
		p.SetLSN(900)
		if changed, err := rmgr.Apply(&redo.Env{}, rec, &rec.Blocks[0], &p); !changed || err != nil || p != want {
			t.Errorf("changed %t, error %v, header %x, want %x", changed, err, p[:page.HeaderSize], want[:page.HeaderSize])
		}
	}
}

func TestReferenceWithoutImage(t *testing.T) {
	var p page.Page
	p.Init(0)
	hint := &wal.Record{Version: 18, End: 500, Info: 0xa0, Blocks: []wal.Block{{}}}
	if changed, err := rmgr.Apply(&redo.Env{}, hint, &hint.Blocks[0], &p); changed || err != nil || rmgr.Reads(hint, &hint.Blocks[0]) {
		t.Errorf("FPI_FOR_HINT without an image is not ignored: changed %t, error %v", changed, err)
	}
	fpi := &wal.Record{Version: 18, End: 500, Info: 0xb0, Blocks: []wal.Block{{}}}
	if _, err := rmgr.Apply(&redo.Env{}, fpi, &fpi.Blocks[0], &p); !errors.Is(err, redo.ErrNoImage) {
		t.Errorf("FPI without an image gave %v", err)
	}
}
