package waltool

import (
	"cmp"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// batch counts consecutive records. What depends on earlier ones it only lists,
// so batches can be made at once; and totals then visits its pages in a tight
// loop, in which the cache misses overlap.
type batch struct {
	filter  *Filter // nil for all
	details details

	start, end wal.LSN
	types      typeTable
	relations  []batchRelation
	index      map[wal.Relation]int32 // into relations
	recent     [64]int32              // guesses at the index
	references []reference
}

type typeTable [256][16]typeTally // by manager and code

type typeTally struct {
	Tally
	name string
}

type batchRelation struct {
	Tally
	id     wal.Relation
	totals *relationTotals // set by merge
}

type reference struct {
	relation int32
	block    page.Number
	bytes    uint32
	fork     wal.Fork
	replaces bool
}

func newBatch(filter *Filter) *batch {
	if filter.allowsAll() {
		filter = nil
	}
	return &batch{filter: filter, index: map[wal.Relation]int32{}}
}

func (b *batch) add(rec *wal.Record) {
	if b.filter != nil {
		if b.details.decode(rec); !b.filter.allows(rec, &b.details) {
			return
		}
	}
	if b.end == 0 {
		b.start = rec.LSN
	}
	b.end = rec.End
	t := &b.types[rec.Rmgr][rec.Info>>4]
	if t.Records == 0 {
		t.name = rmgr.TypeName(rec)
	}
	t.Records++
	t.Bytes += int64(len(rec.Raw))

	shared := len(rec.Raw)
	for i := range rec.Blocks {
		shared -= rec.Blocks[i].Image.Len() + len(rec.Blocks[i].Data)
	}
	previous := int32(-1)
	for i := range rec.Blocks {
		blk := &rec.Blocks[i]
		n, image := b.relation(blk.Relation), blk.Image.Len()
		r, bytes := &b.relations[n], shared+image+len(blk.Data)
		if n != previous {
			r.Records++
		}
		previous, shared = n, 0
		t.ImageBytes += int64(image)
		r.ImageBytes += int64(image)
		r.Bytes += int64(bytes)
		// Filled in place: copying a struct just built field by field stalls the CPU.
		b.references = append(b.references, reference{})
		ref := &b.references[len(b.references)-1]
		ref.relation, ref.block, ref.bytes = n, blk.Number, uint32(bytes)
		ref.fork, ref.replaces = blk.Fork, effect.On(rec, blk) == effect.Overwrite
	}
}

func (b *batch) relation(id wal.Relation) int32 {
	guess := &b.recent[id.File%wal.OID(len(b.recent))]
	if int(*guess) >= len(b.relations) || b.relations[*guess].id != id {
		var known bool
		if *guess, known = b.index[id]; !known {
			*guess = int32(len(b.relations))
			b.index[id], b.relations = *guess, append(b.relations, batchRelation{id: id})
		}
	}
	return *guess
}

// chain is the references to a page since it was last replaced. Its counts stop
// growing at 4 GB, so the skipped share errs low.
type chain struct{ references, bytes uint32 }

// A run holds the chains of neighbouring pages, and is found by its number.
type run [runLength]chain

const runLength = 512

type relationTotals struct {
	Tally
	skipped int64
	runs    [wal.InitFork + 1][]*run
}

// totals is the sum of batches, in the order of the WAL.
type totals struct {
	stats     Stats
	types     typeTable
	relations map[wal.Relation]*relationTotals
	memory    int64 // that the runs take
	budget    int64
	touched   uint32 // only keeps the compiler from dropping the loads
}

// merge adds b and empties it.
func (t *totals) merge(b *batch) {
	if b.end == 0 {
		return
	}
	t.stats.Start, t.stats.End = cmp.Or(t.stats.Start, b.start), b.end
	for id := range b.types {
		for code := range b.types[id] {
			if from, to := &b.types[id][code], &t.types[id][code]; from.Records > 0 {
				to.add(from.Tally)
				to.name, from.Tally = from.name, Tally{}
			}
		}
	}
	for i := range b.relations {
		r := &b.relations[i]
		if r.totals = t.relations[r.id]; r.totals == nil {
			r.totals = new(relationTotals)
			t.relations[r.id] = r.totals
		}
		r.totals.add(r.Tally)
	}
	t.extendChains(b)
	t.stats.References += int64(len(b.references))
	b.end, b.relations, b.references = 0, b.relations[:0], b.references[:0]
	clear(b.index)
}

// extendChains adds each reference to its page's chain, a few at a time. It first
// only looks at their chains, in a loop so short that the cache misses overlap.
func (t *totals) extendChains(b *batch) {
	var chains [128]*chain
	for references := range slices.Chunk(b.references, len(chains)) {
		for i := range references {
			ref := &references[i]
			runs, n := &b.relations[ref.relation].totals.runs[ref.fork], int(ref.block/runLength)
			if n >= len(*runs) || (*runs)[n] == nil {
				t.addRun(runs, n)
			}
			chains[i] = &(*runs)[n][ref.block%runLength]
		}
		var touched uint32
		for _, c := range chains[:len(references)] {
			touched += c.references
		}
		t.touched = touched
		t.extend(b, references, chains[:len(references)])
	}
}

// extend adds references to their chains. Whether one replaces its page is not
// predictable, so that is arithmetic and not a branch.
func (t *totals) extend(b *batch, references []reference, chains []*chain) {
	var pages, skipped int64
	for i, c := range chains {
		ref := &references[i]
		old, lost := *c, -one(ref.replaces)
		pages += int64(one(old.references == 0))
		skipped += int64(old.references & lost)
		b.relations[ref.relation].totals.skipped += int64(old.bytes & lost)
		if bytes := old.bytes&^lost + ref.bytes; bytes >= ref.bytes {
			*c = chain{old.references&^lost + 1, bytes}
		}
	}
	t.stats.Pages += pages
	t.stats.SkippedReferences += skipped
}

func one(b bool) uint32 {
	if b {
		return 1
	}
	return 0
}

// addRun forgets every page when memory is full, as replay would by flushing.
func (t *totals) addRun(runs *[]*run, i int) {
	if t.memory > t.budget {
		for _, r := range t.relations {
			clear(r.runs[:])
		}
		t.memory = 0
	}
	grow := max(0, i+1-len(*runs))
	*runs = append(*runs, make([]*run, grow)...)
	(*runs)[i] = new(run)
	t.memory += 8 * int64(grow+runLength)
}

func (t *Tally) add(other Tally) {
	t.Records += other.Records
	t.Bytes += other.Bytes
	t.ImageBytes += other.ImageBytes
}

func (t *totals) result() Stats {
	s := t.stats
	s.Types, s.Relations = []TypeStats{}, []RelationStats{}
	for id := range t.types {
		first := len(s.Types)
		for _, tally := range t.types[id] {
			if tally.Records == 0 {
				continue
			}
			s.add(tally.Tally)
			// Some managers keep a flag among the bits of the type.
			if i := slices.IndexFunc(s.Types[first:], func(other TypeStats) bool { return other.Type == tally.name }); i >= 0 {
				s.Types[first+i].add(tally.Tally)
			} else {
				s.Types = append(s.Types, TypeStats{wal.Rmgr(id).String(), tally.name, tally.Tally})
			}
		}
	}
	for id, r := range t.relations {
		s.SkippedBytes += r.skipped
		s.Relations = append(s.Relations, RelationStats{id.String(), r.Tally, r.skipped})
	}
	s.SkippedShare = float64(s.SkippedBytes) / float64(max(s.Bytes, 1))
	slices.SortStableFunc(s.Types, func(a, b TypeStats) int { return cmp.Compare(b.Bytes, a.Bytes) })
	slices.SortFunc(s.Relations, func(a, b RelationStats) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Relation, b.Relation))
	})
	return s
}
