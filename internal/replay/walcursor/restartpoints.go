package walcursor

import (
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/standby"
	"github.com/pgahead/pgahead/wal"
)

// Restartpoints follows the checkpoints from which a server could go on.
//
// A hot standby opens only once it knows every running transaction. The list
// that goes with a checkpoint is incomplete if one has more than 64
// subtransactions, and the server then waits for a complete list, or for the
// listed ones to end. One that meets its target before that promotes where it
// should pause. So such a checkpoint counts only once the wait would be over.
type Restartpoints struct {
	// Latest is the last checkpoint, and Usable the last that a server could
	// start from.
	Latest, Usable Checkpoint
	// Parameters are the primary's as of the last record. Highest has the largest
	// limits that it has had since Usable's redo position, or a little before.
	Parameters, Highest control.Parameters

	hotStandby bool
	completeAt wal.LSN // of the last complete list
	overflow   wal.XID // the next xid of the last incomplete one
	waiting    []waitingCheckpoint
}

// waitingCheckpoint is usable once all transactions before until have ended.
type waitingCheckpoint struct {
	Checkpoint
	until wal.XID
}

// maxWaiting bounds the list. Leaving a checkpoint out costs time and no more.
const maxWaiting = 64

func restartpointsFrom(c Checkpoint, hotStandby bool) Restartpoints {
	return Restartpoints{Latest: c, Usable: c, Parameters: c.Parameters, Highest: c.Parameters, hotStandby: hotStandby}
}

func (r *Restartpoints) noteCheckpoint(c Checkpoint, wanted bool) {
	if c.Redo <= r.Latest.Redo {
		return
	}
	if r.Latest = c; !wanted {
		return
	}
	if !r.hotStandby || c.Shutdown || r.completeAt >= c.Redo {
		r.Usable, r.Highest, r.waiting = c, c.Parameters, nil
		return
	}
	r.waiting = append(r.waiting[:min(len(r.waiting), maxWaiting-1)], waitingCheckpoint{c, r.overflow})
}

// noteRunning leaves Highest alone: parameters change only at a restart, whose
// shutdown checkpoint ends all waiting.
func (r *Restartpoints) noteRunning(running standby.Running, at wal.LSN) {
	if running.Overflowed {
		r.overflow = running.Next
	} else {
		r.completeAt = at
	}
	for len(r.waiting) > 0 && (!running.Overflowed || !running.Oldest.Precedes(r.waiting[0].until)) {
		r.Usable, r.waiting = r.waiting[0].Checkpoint, r.waiting[1:]
	}
}

func (r *Restartpoints) noteParameters(p control.Parameters) {
	r.Parameters = p
	h := &r.Highest
	h.MaxConnections = max(h.MaxConnections, p.MaxConnections)
	h.MaxWorkerProcesses = max(h.MaxWorkerProcesses, p.MaxWorkerProcesses)
	h.MaxWALSenders = max(h.MaxWALSenders, p.MaxWALSenders)
	h.MaxPreparedTransactions = max(h.MaxPreparedTransactions, p.MaxPreparedTransactions)
	h.MaxLocksPerTransaction = max(h.MaxLocksPerTransaction, p.MaxLocksPerTransaction)
}
