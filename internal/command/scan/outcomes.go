package scan

import (
	"context"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/page"
)

// outcomes is a tuple.Outcomes that reads pg_xact and pg_multixact. It is for
// one goroutine.
//
// A subtransaction has its own status, which its parent's commit sets, so
// pg_subtrans is not needed. Ids from the checkpoint's counters on were never
// given out: their entries may hold anything, and no tuple can name them.
type outcomes struct {
	ctx    context.Context
	reader *slru.Reader
	limits *control.Checkpoint
	guess  bool // see Partial.Unreplayed
	also   map[page.XID]bool

	last          page.XID // rows mostly come in runs from one transaction
	lastCommitted bool
	members       []slru.Member
}

func (c *Cluster) newOutcomes(ctx context.Context) *outcomes {
	return &outcomes{
		ctx: ctx, reader: slru.NewReader(c.options.Engine, c.dir.Path, c.dir.Control.Version), limits: &c.dir.Control.Copy,
		guess: c.partial != nil && c.partial.Unreplayed, also: c.alsoCommitted,
	}
}

func (o *outcomes) Committed(xid page.XID) (bool, error) {
	if xid == o.last || o.guess {
		return o.lastCommitted || o.guess, nil
	}
	if o.also[xid] {
		return true, nil
	}
	if next := page.XID(o.limits.NextXID); !xid.Precedes(next) {
		return false, fmt.Errorf("it names transaction %d, but the cluster's next is %d", xid, next)
	}
	status, err := o.reader.Status(o.ctx, xid)
	if err != nil {
		return false, fmt.Errorf("the outcome of transaction %d is unknown: %w", xid, err)
	}
	o.last, o.lastCommitted = xid, status == slru.Committed
	return o.lastCommitted, nil
}

func (o *outcomes) Updater(multi uint32) (_ page.XID, err error) {
	if o.guess {
		return 0, nil
	}
	m, next := slru.Multi(multi), slru.Multi(o.limits.NextMulti)
	if m == 0 || !m.Precedes(next) {
		return 0, fmt.Errorf("it names multixact %d, but the cluster's next is %d", m, next)
	}
	if o.members, err = o.reader.Members(o.ctx, o.members[:0], m, next, o.limits.NextMultiOffset); err != nil {
		return 0, fmt.Errorf("the members of multixact %d are unknown: %w", m, err)
	}
	for _, member := range o.members {
		if member.Updates() {
			return member.XID, nil
		}
	}
	return 0, fmt.Errorf("it was changed by multixact %d, whose members all only lock it", m)
}
