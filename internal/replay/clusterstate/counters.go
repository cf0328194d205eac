package clusterstate

import (
	"context"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/wal"
)

// counters follows what the next checkpoint must say.
type counters struct {
	now            control.Checkpoint // only its counters and LogicalDecoding are kept current
	multis         slru.MultiLayout
	fullPageWrites bool
	fpwChanged     wal.LSN // the last record that set it
}

func (c *counters) nextXID() wal.XID { return wal.XID(c.now.NextXID) }

// pass moves the next transaction id beyond xid.
func (c *counters) pass(xid wal.XID) {
	if ahead := int32(xid - c.nextXID()); ahead >= 0 && xid.IsNormal() {
		c.now.NextXID += uint64(ahead) + 1
		if c.nextXID() == 0 {
			c.now.NextXID += 3 // a new epoch begins after the reserved ids
		}
	}
}

// fullXID adds the epoch to an id that is older than next.
func fullXID(xid wal.XID, next uint64) uint64 { return next - uint64(wal.XID(next)-xid) }

func (c *counters) raiseMulti(next slru.Multi, offset uint64) {
	if slru.Multi(c.now.NextMulti).Precedes(next) {
		c.now.NextMulti = uint32(next)
	}
	if c.multis.OffsetPrecedes(c.now.NextMultiOffset, offset) {
		c.now.NextMultiOffset = offset
	}
}

// checkpoint takes a shutdown checkpoint's counters as they are. Those of an
// online one were read while the server ran on, so they are only a floor, and
// its next object id, which may wrap, is not even that.
func (c *counters) checkpoint(seen control.Checkpoint, shutdown bool) {
	now := &c.now
	if shutdown {
		now.NextXID, now.NextOID = seen.NextXID, seen.NextOID
		now.NextMulti, now.NextMultiOffset = seen.NextMulti, seen.NextMultiOffset
	}
	now.NextXID = max(now.NextXID, seen.NextXID)
	c.raiseMulti(slru.Multi(seen.NextMulti), seen.NextMultiOffset)
	if shutdown || now.OldestXID.Precedes(seen.OldestXID) {
		now.OldestXID, now.OldestXIDDatabase = seen.OldestXID, seen.OldestXIDDatabase
	}
	if slru.Multi(now.OldestMulti).Precedes(slru.Multi(seen.OldestMulti)) {
		now.OldestMulti, now.OldestMultiDatabase = seen.OldestMulti, seen.OldestMultiDatabase
	}
	// A change that comes with a restart has no record of its own.
	if c.fpwChanged < seen.Redo {
		c.fullPageWrites = seen.FullPageWrites
	}
}

func (s *State) applyXLOG(ctx context.Context, rec *wal.Record) (err error) {
	switch kind := xlog.Type(rec); kind {
	case xlog.CheckpointShutdown, xlog.CheckpointOnline:
		seen, err := control.DecodeCheckpoint(rec.Version, rec.Data)
		if err != nil {
			return err
		}
		s.checkpoint(seen, kind == xlog.CheckpointShutdown)
	case xlog.NextOID:
		s.now.NextOID, err = xlog.DecodeNextOID(rec)
	case xlog.FPWChange:
		s.fpwChanged = rec.LSN
		s.fullPageWrites, err = xlog.DecodeSwitch(rec)
	case xlog.LogicalDecoding:
		s.now.LogicalDecoding, err = xlog.DecodeSwitch(rec)
	case xlog.ParameterChange:
		parameters, err := xlog.DecodeParameters(rec)
		if err != nil {
			return err
		}
		return s.setParameters(ctx, parameters)
	}
	return err
}

// setParameters starts or stops the keeping of commit times, if that changes.
func (s *State) setParameters(ctx context.Context, p control.Parameters) error {
	was := s.parameters.TrackCommitTimestamp
	s.parameters = p
	switch {
	case p.TrackCommitTimestamp == was:
		return nil
	case was:
		s.now.OldestCommitTsXID, s.now.NewestCommitTsXID = 0, 0
		return s.store.RemoveStamps()
	case s.now.OldestCommitTsXID == 0:
		s.now.OldestCommitTsXID, s.now.NewestCommitTsXID = s.nextXID(), s.nextXID()
	}
	return s.store.StartStamps(ctx, s.nextXID())
}
