package transactions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/standby"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/wal"
)

// reading is one pass through the WAL.
type reading struct {
	list  *listing
	names names
	files catalogFiles
	// namedFrom is the position that the first names belong to. Before it rows are only counted.
	namedFrom wal.LSN
	// inherited has the versions that were read with the first names, and that a
	// transaction which had not ended by then made or deleted.
	inherited map[wal.XID][]*version
	// unsettled has the writers of catalogs that are not known to have committed.
	unsettled map[wal.XID]bool
	// onEdit, if set, sees each edit as it is read.
	onEdit func(*edit)

	open     map[wal.XID]*work
	counting map[countKey]*step
	rewrites int // that have ended
	// horizon is the first transaction id that is known to be younger than the reading, or 0.
	horizon    wal.XID
	olderEnded bool

	first   wal.LSN
	env     redo.Env
	outcome xact.Outcome
}

// work is what has been seen of one transaction id.
type work struct {
	steps  []*step
	blind  bool   // a change to the catalogs could not be read
	moving *trail // of the last row that has left a partition
}

// step is an edit, the making of a database, or changes to one file.
type step struct {
	lsn  wal.LSN
	edit *edit
	file wal.Relation

	makesDatabase, empties     bool
	inserted, updated, deleted int64
	rewrites                   int     // that had ended before it
	moves                      *trail  // of rows to other partitions
	table                      wal.OID // whose rows they are, once the commit knows
}

type countKey struct {
	xid  wal.XID
	file wal.Relation
}

// newReading starts from the rows of b that are live if the transactions for which
// pending holds have yet to end.
func newReading(list *listing, b *base, pending func(xid wal.XID, frozen bool) bool) *reading {
	r := &reading{
		list: list, names: names{}, files: b.copyFiles(), inherited: map[wal.XID][]*version{}, unsettled: map[wal.XID]bool{},
		open: map[wal.XID]*work{}, counting: map[countKey]*step{},
	}
	list.Summary = Summary{Listed: list.Listed, Unnamed: list.Unnamed}
	settled := func(v *version, xid wal.XID, hinted, frozen bool) bool {
		if xid.IsNormal() && (pending(xid, frozen) || !b.hasCommitted(xid, hinted)) {
			r.inherited[xid], r.unsettled[xid] = append(r.inherited[xid], v), true
			return false
		}
		return b.hasCommitted(xid, hinted)
	}
	for _, v := range b.versions {
		if made, gone := settled(v, v.Inserter, v.Inserted, v.Frozen), settled(v, v.Deleter, v.Deleted, false); made && !gone {
			r.names.put(v.database, v.row)
		}
	}
	for oid, mapped := range b.mapped {
		r.names.database(oid).whole = true
		r.addMapped(oid, mapped)
	}
	for _, db := range r.names {
		list.noteDatabase(db)
	}
	return r
}

func (r *reading) addMapped(database wal.OID, mapped map[wal.OID]wal.OID) {
	for _, file := range mapped {
		r.names.database(database).mapped[file] = true
	}
}

// isOlder reports whether a transaction may have begun before the reading.
func (r *reading) isOlder(xid wal.XID) bool {
	return !r.olderEnded && (r.horizon == 0 || xid.Precedes(r.horizon))
}

func (r *reading) work(xid wal.XID) *work {
	w := r.open[xid]
	if w == nil {
		w = new(work)
		r.open[xid] = w
	}
	return w
}

func (r *reading) addStep(rec *wal.Record, s *step) *step {
	w := r.work(rec.XID)
	s.lsn, w.steps = rec.LSN, append(w.steps, s)
	return s
}

// visit takes the next record.
func (r *reading) visit(rec *wal.Record) (err error) {
	l := r.list
	if l.Query.End != 0 && rec.End > l.Query.End {
		return errEnough
	}
	r.first = cmp.Or(r.first, rec.LSN)
	l.Summary.Start, l.Summary.End = max(r.first, r.namedFrom), rec.End
	switch {
	case xact.Ends(rec):
		if err = r.outcome.Decode(rec); err == nil {
			return r.end(rec, &r.outcome)
		}
	case len(rec.Blocks) > 0:
		err = r.changePages(rec)
	case rec.Rmgr == wal.XLOG || rec.Rmgr == wal.Standby:
		err = r.moveHorizon(rec)
	default:
		err = r.changeFiles(rec)
	}
	if err != nil {
		return fmt.Errorf("the %v record at %s cannot be read: %w", rec.Rmgr, rec.LSN, err)
	}
	return nil
}

func (r *reading) changePages(rec *wal.Record) error {
	if rec.Rmgr != wal.Heap && rec.Rmgr != wal.Heap2 && rec.Rmgr != wal.XLOG {
		return nil
	}
	var exact [2]bool
	for i := range rec.Blocks {
		blk := &rec.Blocks[i]
		if f := r.files.find(blk.Relation); f != nil && blk.Fork == wal.MainFork && rec.LSN >= r.namedFrom {
			if replayed := f.replay(&r.env, rec, blk); int(blk.ID) < len(exact) {
				exact[blk.ID] = replayed
			}
		}
	}
	c, err := heap.ChangeOf(rec)
	if err != nil || c.Action == heap.NoRows || !rec.XID.IsNormal() {
		return err
	}
	f := r.files[c.Relation]
	if f == nil {
		r.count(rec, &c)
		return nil
	}
	e, whole := f.edit(&c, &exact, rec.Version)
	w := r.work(rec.XID)
	w.blind, r.unsettled[rec.XID] = w.blind || !whole, true
	if v := cmp.Or(e.new, e.old); v != nil && !v.Temporary {
		if r.files.addFileOf(f.id, v.row); v.Rewrites != 0 {
			r.rewrites++
		}
		if r.addStep(rec, &step{edit: e}); r.onEdit != nil {
			r.onEdit(e)
		}
	}
	return nil
}

func (r *reading) count(rec *wal.Record, c *heap.RowChange) {
	key := countKey{rec.XID, c.Relation}
	s := r.counting[key]
	// When a rewrite ends, its file goes on to take the user's rows.
	if s == nil || s.rewrites != r.rewrites {
		s = r.addStep(rec, &step{file: c.Relation, rewrites: r.rewrites})
		r.counting[key] = s
	}
	switch c.Action {
	case heap.Inserts:
		s.inserted += int64(c.Rows)
		if w := r.open[rec.XID]; w.moving != nil {
			w.moving = w.moving.follow(s)
		}
	case heap.TakesBack:
		s.inserted--
	case heap.Updates:
		s.updated++
	case heap.Deletes:
		s.deleted++
	case heap.MovesOut:
		if s.updated++; s.moves == nil {
			s.moves = new(trail)
		}
		r.open[rec.XID].moving = s.moves
	}
}

func (r *reading) changeFiles(rec *wal.Record) error {
	effects, err := effect.AppendFiles(nil, rec, nil)
	for _, e := range effects {
		switch rel := e.Relation; {
		case e.Kind == effect.Truncate && e.Fork == wal.MainFork && e.Keep == 0 && rec.XID.IsNormal():
			r.addStep(rec, &step{file: rel, empties: true})
		case rec.LSN < r.namedFrom:
			if e.Kind == effect.CreateDatabase || e.Kind == effect.CopyDatabase {
				r.work(rec.XID).blind = true
			}
		case e.Kind == effect.MapRelations:
			mapped := catalog.DecodeRelationMap(e.Data)
			r.addMapped(rel.Database, mapped)
			for oid, file := range mapped {
				if rel.File = file; givesNames(oid) {
					r.files.add(rel, oid)
				}
			}
		case e.Kind == effect.CreateDatabase:
			r.expectDatabase(rel)
			r.addStep(rec, &step{file: rel, makesDatabase: true})
		case e.Kind == effect.CopyDatabase:
			r.copyDatabase(e.From, rel, rec.LSN)
		case e.Kind == effect.DropDatabase:
			r.files.dropDirectory(rel)
		}
	}
	return err
}

// expectDatabase prepares for a database whose pages the WAL will bring. Its template is
// not named, so its catalogs may have the file numbers of any other's.
func (r *reading) expectDatabase(dir wal.Relation) {
	r.files.dropDirectory(dir)
	delete(r.names, dir.Database)
	for _, f := range slices.Collect(maps.Values(r.files)) {
		if dir.File = f.id.File; f.catalog == catalog.NamespaceOID || f.catalog == catalog.InheritsOID {
			r.files.add(dir, f.catalog)
		}
	}
}

// loadDatabase reads the names from the pages of a new database.
func (r *reading) loadDatabase(dir wal.Relation, v wal.Version) {
	db := r.names.database(dir.Database)
	load := func(f *catalogFile) {
		for _, found := range f.versions(v) {
			gone := found.Deleted || found.Deleter != 0 && !r.unsettled[found.Deleter]
			if (found.Inserted || !r.unsettled[found.Inserter]) && !gone {
				r.names.put(db.oid, found.row)
			}
		}
	}
	for rel, f := range r.files {
		if sameDirectory(rel, dir) && f.catalog == catalog.ClassOID {
			load(f)
		}
	}
	for rel, f := range r.files {
		if !sameDirectory(rel, dir) || f.catalog == catalog.ClassOID {
			continue
		} else if owner := db.owner(rel); owner != nil && owner.OID == f.catalog {
			load(f)
		} else {
			delete(r.files, rel)
		}
	}
	db.whole = true
	r.list.noteDatabase(db)
}

func (r *reading) copyDatabase(from, to wal.Relation, at wal.LSN) {
	r.files.dropDirectory(to)
	for _, f := range slices.Collect(maps.Values(r.files)) {
		if to.File = f.id.File; sameDirectory(f.id, from) {
			r.files.copyFile(f, to, at)
		}
	}
	r.names.database(to.Database).copyFrom(r.names.database(from.Database))
}

// moveHorizon learns which transactions are younger than the reading, and forgets those
// that a crash has ended.
func (r *reading) moveHorizon(rec *wal.Record) error {
	lower := func(next wal.XID) {
		if r.horizon == 0 || next.Precedes(r.horizon) {
			r.horizon = next
		}
	}
	if kind := xlog.Type(rec); rec.Rmgr == wal.XLOG && (kind == xlog.CheckpointOnline || kind == xlog.CheckpointShutdown) {
		c, err := control.DecodeCheckpoint(rec.Version, rec.Data)
		if err == nil && c.Redo >= r.first {
			lower(wal.XID(c.NextXID))
		}
		return err
	} else if rec.Rmgr == wal.XLOG && kind == xlog.ParameterChange {
		p, err := xlog.DecodeParameters(rec)
		r.list.minimal = r.list.minimal || p.WALLevel == control.Minimal
		return err
	} else if !standby.ListsRunning(rec) {
		return nil
	}
	running, err := standby.DecodeRunning(rec)
	if err != nil {
		return err
	}
	lower(running.Next)
	r.olderEnded = r.olderEnded || !running.Oldest.Precedes(r.horizon)
	for xid := range r.open {
		if xid.Precedes(running.Oldest) {
			r.forget(xid)
		}
	}
	return nil
}

func (r *reading) forget(xid wal.XID) {
	if w := r.open[xid]; w != nil {
		for _, s := range w.steps {
			delete(r.counting, countKey{xid, s.file})
		}
		delete(r.open, xid)
	}
	delete(r.inherited, xid)
}

func (r *reading) end(rec *wal.Record, o *xact.Outcome) (err error) {
	l, xids := r.list, append(o.SubXIDs, o.XID)
	switch {
	case !l.Until.IsZero() && o.Time.After(l.Until.Add(clockSlack)) && rec.LSN >= r.namedFrom && !l.FirstCommit.IsZero():
		return errEnough
	case !o.Committed:
	case rec.LSN >= r.namedFrom:
		l.FirstCommit, l.LastCommit = cmp.Or(l.FirstCommit, o.Time), o.Time
		err = l.offer(r.commit(rec, o, xids))
	case l.canGoBack && l.covers(o.Time, rec.LSN):
		return errTooLate
	}
	for _, xid := range xids {
		if r.forget(xid); o.Committed {
			delete(r.unsettled, xid)
		}
	}
	for _, rel := range o.Dropped {
		if rec.LSN >= r.namedFrom {
			delete(r.files, rel)
		}
	}
	return err
}
