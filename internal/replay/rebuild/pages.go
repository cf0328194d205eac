package rebuild

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// span is the blocks from first up to, and without, end.
type span struct{ first, end page.Number }

// fork is what a pass knows of the wanted pages of one fork.
type fork struct {
	wanted []span // in order, and apart
	// slots has the pages that are known, and those that are lost but known to have held data.
	slots map[page.Number]slot
	// A page without a slot is zeros from zeroFrom on. Before that it is not known, for
	// the reason in lost.
	zeroFrom page.Number
	lost     error
	// made is the record that created the fork, or 0.
	made wal.LSN
}

func (f *fork) wants(first, end page.Number) bool {
	i := sort.Search(len(f.wanted), func(i int) bool { return f.wanted[i].end > first })
	return i < len(f.wanted) && f.wanted[i].first < end
}

func (f *fork) at(block page.Number) slot {
	if s, ok := f.slots[block]; ok {
		return s
	} else if block >= f.zeroFrom {
		return slot{image: f.made}
	}
	return slot{lost: f.lost}
}

func (f *fork) forget(why error) {
	*f = fork{wanted: f.wanted, slots: map[page.Number]slot{}, zeroFrom: ToEnd, lost: why}
}

// pages replays the wanted pages through one pass.
type pages struct {
	r     *Rebuilder
	pass  *pass
	forks map[effect.ForkID]*fork
	// sources are the forks that wanted ones were copied from, and that were not followed.
	sources  map[effect.ForkID][]span
	unlogged map[wal.Relation]bool
	// minimal says that the WAL is being written with wal_level=minimal, and levelKnown
	// that this can be told.
	minimal, levelKnown bool

	env     redo.Env
	page    page.Page
	effects []effect.Effect
}

// replay makes a pass for some outcomes. It goes round again if the pass shows that their
// database is a copy of another.
func (r *Rebuilder) replay(ctx context.Context, p *pass, open []*Outcome) (*pages, error) {
	wanted := map[effect.ForkID][]span{}
	for _, o := range open {
		wanted[o.ForkID] = append(wanted[o.ForkID], span{o.First, o.End})
	}
	for c := r.Dir.Control; ; {
		g := &pages{r: r, pass: p, forks: map[effect.ForkID]*fork{}, sources: map[effect.ForkID][]span{}, unlogged: map[wal.Relation]bool{}}
		g.env.HintsLogged = c.Checksums || c.Parameters.WALLogHints
		for id, spans := range wanted {
			g.forks[id] = &fork{wanted: spans}
			g.forks[id].forget(nil)
		}
		if err := r.run(ctx, p, g, g); err != nil || len(g.sources) == 0 {
			return g, err
		}
		for id, spans := range g.sources {
			wanted[id] = union(wanted[id], spans)
		}
	}
}

func union(a, b []span) (all []span) {
	for _, s := range slices.SortedFunc(slices.Values(slices.Concat(a, b)), func(a, b span) int { return cmp.Compare(a.first, b.first) }) {
		if n := len(all); n > 0 && s.first <= all[n-1].end {
			all[n-1].end = max(all[n-1].end, s.end)
		} else {
			all = append(all, s)
		}
	}
	return all
}

func (g *pages) wants(id effect.ForkID, first, end page.Number) bool {
	f := g.forks[id]
	return f != nil && first < end && f.wants(first, end)
}

func (g *pages) take(id effect.ForkID, block page.Number, p *page.Page) {
	if f := g.forks[id]; f.wants(block, block+1) {
		var s slot
		g.r.spill.write(&s, p)
		f.slots[block] = s
	}
}

// start checks the backup's pages, now that it is known whether they have checksums. A
// torn one is normal, and the WAL then has an image of it.
func (g *pages) start(b *base) {
	g.levelKnown = true
	for id, f := range g.forks {
		f.lost = failure.NoBackup.Errorf("the backup %s does not have it, and the WAL since has no image of it", b.name)
		if length, ok := b.lengths[id]; ok {
			f.zeroFrom = length
		}
		_, g.unlogged[id.Relation] = b.lengths[effect.ForkID{Relation: id.Relation, Fork: wal.InitFork}]
		for block, s := range f.slots {
			g.r.spill.read(s, &g.page)
			if err := cmp.Or(g.page.Verify(block, b.control.Checksums), g.page.VerifyLayout()); err != nil {
				f.slots[block] = slot{lost: failure.DamagedBackup.Errorf("it is damaged in the backup %s too (%v), and the WAL since has no image of it: an older backup is needed", b.name, err)}
			}
		}
	}
}

func (g *pages) restart(at wal.LSN) {
	if g.pass.backup != nil {
		return
	}
	advice := "name a backup with --repo"
	if repository := g.r.Repository; repository != nil {
		advice = fmt.Sprintf("%s has no backup from this directory's past", repository)
	}
	g.minimal, g.levelKnown = false, false
	g.forgetAll(failure.NoBackup.Errorf("the WAL at hand, from %s on, is not enough to rebuild it: %s", at, advice))
}

func (g *pages) forgetAll(why error) {
	for _, f := range g.forks {
		f.forget(why)
	}
}

func (g *pages) record(rec *wal.Record, ended *xact.Outcome) (err error) {
	if rec.Rmgr == wal.XLOG && xlog.Type(rec) == xlog.ParameterChange {
		return g.changeLevel(rec)
	} else if g.minimal {
		return nil
	}
	for i := range rec.Blocks {
		blk := &rec.Blocks[i]
		if f := g.forks[effect.ForkOf(blk)]; f != nil && f.wants(blk.Number, blk.Number+1) {
			g.apply(f, rec, blk)
		}
	}
	g.effects, err = effect.AppendFiles(g.effects[:0], rec, ended)
	for _, e := range g.effects {
		g.change(rec, e, len(g.effects) == 1)
	}
	return cmp.Or(err, g.r.spill.err)
}

// changeLevel follows the record that a server logs when it starts with other settings.
func (g *pages) changeLevel(rec *wal.Record) error {
	now, err := xlog.DecodeParameters(rec)
	if err != nil {
		return err
	}
	if g.minimal = now.WALLevel == control.Minimal; g.minimal {
		g.forgetAll(failure.Inconsistent.Errorf("the WAL from %s on was written with wal_level=minimal, and may lack changes to it: a backup from after wal_level was raised is needed", rec.LSN))
	} else if !g.levelKnown {
		// The level may have been minimal so far. A new file is then filled without WAL,
		// but a page that has had an image is past that.
		for _, f := range g.forks {
			f.zeroFrom = ToEnd
		}
	}
	g.levelKnown = true
	return nil
}

func (g *pages) apply(f *fork, rec *wal.Record, blk *wal.Block) {
	s := f.at(blk.Number)
	if err := rmgr.Check(rec); err != nil {
		f.slots[blk.Number] = slot{lost: failure.Unsupported.Mark(err)}
		return
	}
	switch does := effect.On(rec, blk); {
	case does == effect.Overwrite:
		s.image, s.lost = rec.LSN, nil
	case does == effect.None:
		return
	case s.lost != nil:
		f.slots[blk.Number] = s
		return
	default:
		g.r.spill.read(s, &g.page)
	}
	if changed, err := rmgr.Apply(&g.env, rec, blk, &g.page); err != nil {
		s = slot{lost: failure.MissingData.Errorf("its history does not add up: %w", err)}
	} else if changed {
		g.r.spill.write(&s, &g.page)
	}
	f.slots[blk.Number] = s
}

// change follows a change to files. The creation that a truncation implies does not come alone.
func (g *pages) change(rec *wal.Record, e effect.Effect, alone bool) {
	f := g.forks[e.ForkID]
	if e.Kind == effect.Create && alone && g.forks[effect.ForkID{Relation: e.Relation}] != nil {
		g.unlogged[e.Relation] = e.Fork == wal.InitFork || e.Fork != wal.MainFork && g.unlogged[e.Relation]
	}
	switch {
	case e.Kind == effect.CopyDatabase || e.Kind == effect.DropDatabase:
		for id, f := range g.forks {
			if !id.In(e.Relation) {
				continue
			}
			if f.forget(failure.MissingData.Errorf("the record at %s removed its database", rec.LSN)); e.Kind == effect.CopyDatabase {
				id.Relation.Tablespace, id.Relation.Database = e.From.Tablespace, e.From.Database
				g.copyFork(rec, f, id)
			}
		}
	case f == nil:
	case e.Kind == effect.Create && alone:
		f.forget(f.lost)
		f.zeroFrom, f.made = 0, rec.LSN
	case e.Kind == effect.Truncate:
		maps.DeleteFunc(f.slots, func(block page.Number, _ slot) bool { return block >= e.Keep })
		f.zeroFrom = min(f.zeroFrom, e.Keep)
	case e.Kind == effect.Drop:
		f.forget(failure.MissingData.Errorf("the record at %s dropped its file, so nothing uses it: remove the file", rec.LSN))
	}
}

func (g *pages) copyFork(rec *wal.Record, to *fork, source effect.ForkID) {
	from := g.forks[source]
	if b := g.pass.base; b != nil && !b.ended {
		to.lost = failure.NoBackup.Errorf("its database was copied while the backup %s ran: another backup is needed", b.name)
		return
	} else if from == nil || !slices.Equal(union(from.wanted, to.wanted), union(from.wanted, nil)) {
		g.sources[source] = union(g.sources[source], to.wanted)
		return
	}
	to.zeroFrom, to.lost, to.made = from.zeroFrom, from.lost, from.made
	for block, s := range from.slots {
		g.r.spill.read(s, &g.page)
		s.place = 0
		g.r.spill.write(&s, &g.page)
		to.slots[block] = s
	}
}

// resolve gives an outcome its pages, if the pass knows them all.
func (g *pages) resolve(ctx context.Context, o *Outcome) error {
	f, end := g.forks[o.ForkID], o.End
	if o.Fork == wal.MainFork && g.unlogged[o.Relation] {
		return ErrUnlogged
	}
	if end == ToEnd {
		if f.zeroFrom == ToEnd {
			return f.lost // nothing shows where the fork ends
		}
		end = max(f.zeroFrom, o.First)
		for block := range f.slots {
			end = max(end, block+1)
		}
	}
	var slots []slot
	origin, used := FromWAL, false
	inBackup := f.made == 0 && g.pass.backup != nil
	if inBackup && end == o.First {
		origin = FromBackup // which has shown that there are no pages
	}
	for block := o.First; block < end; block++ {
		s := f.at(block)
		if s.lost != nil {
			if _, heldData := f.slots[block]; heldData && o.MayBeUnused {
				o.Optional = false
			}
			return s.lost
		} else if s.image == 0 && inBackup {
			origin = FromBackup
		}
		slots, used = append(slots, s), used || s.place != 0
	}
	if origin == FromBackup {
		if err := g.r.checkBlanks(ctx, o, slots, g.pass.backup.Label); err != nil {
			return err
		} else if o.HeldData && !used {
			return failure.DamagedBackup.Errorf("it is all zeros in the backup %s too: an older backup is needed", g.pass.backup.Label)
		}
	}
	if o.slots, o.Origin = slots, origin; origin == FromBackup {
		o.Backup = g.pass.backup.Label
	}
	return nil
}
