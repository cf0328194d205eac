package pagestore

import (
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// A frame that has not been changed lately has left the processor's caches, and
// fetching it costs more than applying a small record. So such records wait in
// the frame's backlog, back to back. They are applied together when it is full,
// or at the flush, while the cores would wait for the disk. An image throws them away.
const backlogSize = 768

// postpone adds one reference of rec to the backlog of e, which has a frame,
// and reports whether it did.
func (w *Store) postpone(e *entry, rec *wal.Record, reference int) bool {
	if int(e.backlog)+len(rec.Raw) > backlogSize || !w.workers.done(e.batch) || rec.Info&checkConsistency != 0 {
		return false
	}
	b := w.arena.backlog(e.frame)[e.backlog:]
	keep(b, rec)
	b[keptReference] = uint8(reference)
	e.backlog += uint16(len(rec.Raw))
	return true
}

// catchUp applies a backlog to p, and returns what applyKept does.
func (pl *player) catchUp(backlog []byte, p *page.Page) (missing wal.LSN, err error) {
	for ; len(backlog) > 0 && missing == 0 && err == nil; backlog = backlog[le.Uint32(backlog):] {
		missing, err = pl.applyKept(backlog, backlog[keptReference], p)
	}
	return missing, err
}
