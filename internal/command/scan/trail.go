package scan

import (
	"slices"

	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

// Trail is what only the WAL shows of a transaction: what it did to the files that it
// made, and where it moved rows between partitions. Its subtransactions are not known
// before its commit, so a Trail notes every transaction that began after it and is still open.
type Trail struct {
	xid     wal.XID
	made    map[wal.Relation]*madeFile
	moves   map[rowPlace]*move
	moving  map[wal.XID]*move      // each transaction's latest
	movedBy map[wal.XID][]rowPlace // to forget them
}

type madeFile struct {
	emptied bool // by a TRUNCATE, which makes no further file for one that is new
	changed bool // a row in it was deleted or updated
}

type rowPlace struct {
	files wal.Relation
	id    tuple.ID
}

// move is the first insertions after a row has left its partition, one for each relation.
// TOAST and triggers may come before the row itself.
type move struct{ to []rowPlace }

const (
	maxMoves       = 100_000
	maxMoveTargets = 4
)

// NewTrail returns the trail of a top-level transaction, before any record.
func NewTrail(xid wal.XID) *Trail {
	return &Trail{xid, map[wal.Relation]*madeFile{}, map[rowPlace]*move{}, map[wal.XID]*move{}, map[wal.XID][]rowPlace{}}
}

// Observe sees each record up to the transaction's commit, with the outcome of one that ends another.
func (t *Trail) Observe(rec *wal.Record, ended *xact.Outcome) {
	switch {
	case rec.Rmgr == wal.Transaction && xact.Ends(rec):
		t.forget(ended.XID)
		for _, xid := range ended.SubXIDs {
			t.forget(xid)
		}
		for _, rel := range ended.Dropped {
			delete(t.made, rel)
		}
	case rec.XID == 0 || rec.XID.Precedes(t.xid):
	case rec.Rmgr == wal.Heap && len(rec.Blocks) > 0:
		t.changeRow(rec, &rec.Blocks[0])
	case rec.Rmgr == wal.Storage:
		effects, _ := effect.AppendFiles(nil, rec, nil) // replay reports any error
		for _, e := range effects {
			if f := t.made[e.Relation]; e.Kind == effect.Create && e.Fork == wal.MainFork && len(effects) == 1 && f == nil {
				t.made[e.Relation] = new(madeFile)
			} else if e.Kind == effect.Truncate && f != nil {
				f.emptied = true
			}
		}
	}
}

func (t *Trail) forget(xid wal.XID) {
	for _, from := range t.movedBy[xid] {
		delete(t.moves, from)
	}
	delete(t.movedBy, xid)
	delete(t.moving, xid)
}

func (t *Trail) changeRow(rec *wal.Record, blk *wal.Block) {
	if slot := heap.MovedOut(rec); slot != 0 {
		if delete(t.moving, rec.XID); len(t.moves) < maxMoves {
			from, m := rowPlace{blk.Relation, tuple.ID{Block: blk.Number, Slot: slot}}, new(move)
			t.moves[from], t.moving[rec.XID], t.movedBy[rec.XID] = m, m, append(t.movedBy[rec.XID], from)
		}
	}
	if f := t.made[blk.Relation]; f != nil && heap.RetiresTuple(rec) {
		f.changed = true
	}
	m, slot := t.moving[rec.XID], heap.InsertedAt(rec)
	if m != nil && slot != 0 && len(m.to) < maxMoveTargets && !slices.ContainsFunc(m.to, func(p rowPlace) bool { return p.files == blk.Relation }) {
		m.to = append(m.to, rowPlace{blk.Relation, tuple.ID{Block: blk.Number, Slot: slot}})
	}
}
