// Package rmgr knows every record type of PostgreSQL's built-in resource
// managers, and takes a block reference to the routine that replays it.
//
// Call Check on each record. Then, for each of its references for which Reads
// is true, call Apply with the page as the references before left it. Effects
// outside the pages that a record names are not this package's concern.
package rmgr

import (
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/brin"
	"github.com/pgahead/pgahead/internal/redo/btree"
	"github.com/pgahead/pgahead/internal/redo/generic"
	"github.com/pgahead/pgahead/internal/redo/gin"
	"github.com/pgahead/pgahead/internal/redo/gist"
	"github.com/pgahead/pgahead/internal/redo/hash"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/sequence"
	"github.com/pgahead/pgahead/internal/redo/spgist"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// ErrNewPage is Apply's answer to a change meant for a page that was never
// initialised. The page is left alone. The server skips such a change, and
// expects a later record to drop or truncate the relation.
var ErrNewPage = errors.New("the page is missing or was never initialised")

// manager is the page work of one resource manager.
type manager struct {
	apply      redo.Routine
	afterImage redo.Routine                       // nil if an image is final
	mask       func(*page.Page, page.Number)      // nil if nothing may differ
	ignores    func(*wal.Record, *wal.Block) bool // nil if redo uses every reference
}

// managers has room for every id, so that any byte can index it.
var managers = [256]manager{
	wal.XLOG:     {apply: imageOnly, ignores: hintWithoutImage},
	wal.Heap:     {apply: heap.Apply, mask: heap.Mask},
	wal.Heap2:    {apply: heap.Apply, mask: heap.Mask},
	wal.Btree:    {apply: btree.Apply, mask: btree.Mask},
	wal.Sequence: {apply: sequence.Apply, mask: sequence.Mask},
	wal.Generic:  {apply: generic.Apply, mask: generic.Mask},
	wal.Hash:     {apply: hash.Apply, afterImage: hash.AfterImage, mask: hash.Mask, ignores: hash.Ignores},
	wal.Gin:      {apply: gin.Apply, mask: gin.Mask},
	wal.Gist:     {apply: gist.Apply, afterImage: gist.AfterImage, mask: gist.Mask},
	wal.SPGist:   {apply: spgist.Apply, mask: spgist.Mask},
	wal.BRIN:     {apply: brin.Apply, mask: brin.Mask},
}

func imageOnly(*redo.Env, *wal.Record, *wal.Block, *page.Page) error { return redo.ErrNoImage }

// hintWithoutImage recognises the FPI_FOR_HINT that a server logs when
// full_page_writes is off.
func hintWithoutImage(rec *wal.Record, _ *wal.Block) bool {
	const fpiForHint = 0xa0
	return rec.Info&0xf0 == fpiForHint
}

// Reads is false for a reference that redo has no use for. Such a page need
// not exist, and must not be created.
func Reads(rec *wal.Record, blk *wal.Block) bool {
	ignores := managers[rec.Rmgr].ignores
	return ignores == nil || blk.Image.Applies() || !ignores(rec, blk)
}

// Overwrites reports whether redo builds blk's page without looking at what it held.
func Overwrites(blk *wal.Block) bool { return blk.WillInit || blk.Image.Applies() }

// Creates reports whether redo extends the fork to hold blk's page if that is
// missing. A page that any other reference names has to exist.
func Creates(rec *wal.Record, blk *wal.Block) bool {
	return Overwrites(blk) || (blk.Fork == wal.VisibilityFork && rec.Rmgr == wal.Heap2 && heap.SetsVisible(rec))
}

// Apply brings p past rec, for the reference blk. It restores the image if
// there is one to apply, builds the page anew if the reference says so, and
// otherwise replays the record unless the page's LSN shows that it has been.
// What p held matters only in the last case.
//
// An error names the record and the page. After any but ErrNewPage, p may be
// half changed and must not be written.
func Apply(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) (changed bool, err error) {
	m := &managers[rec.Rmgr]
	switch {
	case m.apply == nil:
		err = redo.ErrUnknownType
	case blk.Image.Applies():
		err = m.restore(env, rec, blk, p)
	case m.ignores != nil && m.ignores(rec, blk):
		return false, nil
	case blk.WillInit:
		clear(p[:])
		err = m.apply(env, rec, blk, p)
	case p.IsNew() && !Creates(rec, blk):
		err = ErrNewPage
	case rec.End <= p.LSN():
		return false, nil
	default:
		err = m.apply(env, rec, blk, p)
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", locate(rec, blk), err)
	}
	return true, nil
}

func (m *manager) restore(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	if err := blk.Image.Restore(p); err != nil || p.IsNew() {
		return err
	}
	p.SetLSN(rec.End)
	if m.afterImage == nil {
		return nil
	}
	return m.afterImage(env, rec, blk, p)
}

// locate names a record and one of its pages, for an error.
func locate(rec *wal.Record, blk *wal.Block) string {
	return fmt.Sprintf("%v/%s at %v, relation %v, %v fork, block %d", rec.Rmgr, TypeName(rec), rec.LSN, blk.Relation, blk.Fork, blk.Number)
}
