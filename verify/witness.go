package verify

import (
	"bytes"
	"context"
	"os"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// A witness shows that some blocks held data.
type witness struct {
	first, end page.Number
	lsn        wal.LSN // as of when, or 0 if that does not matter
	says       string
}

// witnesses finds them for the runs of zeros, which it is given in order.
type witnesses struct {
	*checker
	manifest manifest
	hollow   map[wal.OID]bool // databases whose pg_filenode.map is zeros
	lastMap  [wal.InitFork]struct {
		relation wal.Relation
		number   page.Number
		page     *page.Page
	}
}

func (w *witnesses) of(ctx context.Context, run suspect) ([]witness, error) {
	f := run.file
	if f.Unlogged && f.Fork != wal.InitFork && w.result.State != Stopped {
		return nil, nil // nothing keeps its forks in step, and a crash empties it
	}
	whole := func(says string) []witness { return []witness{{run.first, run.end(), 0, says}} }
	if w.isHollow(f.Relation.Database) {
		return whole("so is the database's pg_filenode.map, as after a restore that left the database out"), nil
	}
	if changed, err := w.changedSinceBackup(ctx, f); err != nil {
		return nil, err
	} else if changed {
		return whole("the file does not match its checksum in " + manifestFile), nil
	}
	if f.Fork != wal.MainFork && f.Fork != wal.InitFork {
		return nil, nil
	}
	next := w.readPage(ctx, forkOf(f), run.end())
	if next != nil && next.IsNew() {
		next = nil
	}
	found := w.metapage(ctx, run, next)
	if f.Fork == wal.MainFork {
		found = append(append(found, w.visibility(ctx, run)...), w.freeSpace(ctx, run, next)...)
	}
	return found, ctx.Err()
}

// isHollow recognises what pgBackRest's --db-include leaves of the other
// databases. The server never has zeros in that file.
func (w *witnesses) isHollow(database wal.OID) bool {
	if w.hollow == nil {
		w.hollow = map[wal.OID]bool{}
		for _, db := range w.databases {
			if data, _ := os.ReadFile(w.dir.Join(db.Path, "pg_filenode.map")); len(data) > 0 && len(bytes.Trim(data, "\x00")) == 0 {
				w.hollow[db.OID] = true
			}
		}
	}
	return w.hollow[database]
}

// isDated reports whether a page of the run's relation can bear witness. One that
// was filled without WAL, as wal_level=minimal allows, may belong to a load that a
// crash cut short, and such files stay for good.
func isDated(run suspect, p *page.Page) bool {
	const gistBuild = 1 // GiST's mark for no position
	return p != nil && (p.LSN() > gistBuild || run.file.Unlogged)
}

// visibility finds the all-visible blocks. The server marks only initialised pages.
func (w *witnesses) visibility(ctx context.Context, run suspect) (found []witness) {
	for n := run.first; n < run.end(); n++ {
		if p := w.mapPage(ctx, run, wal.VisibilityFork, vm.PageOf(n)); isDated(run, p) && vm.Bits(p, n) != 0 {
			found = extend(found, witness{n, n + 1, p.LSN(), "the visibility map shows that they held data"})
		}
	}
	return found
}

// freeSpace finds the blocks that are recorded as partly full. The map is not
// logged, so after a crash it may tell of rows that never reached the WAL. Those
// lie at the table's end, so it counts only if a page in use follows, or if the
// whole table is zeros: a checkpoint writes the table before its map.
func (w *witnesses) freeSpace(ctx context.Context, run suspect, next *page.Page) (found []witness) {
	var lsn wal.LSN
	if isDated(run, next) {
		lsn = next.LSN()
	} else if run.first != 0 || int64(run.blocks)*page.Size != run.file.Size || w.result.State != Stopped {
		return nil
	}
	for n := run.first; n < run.end(); n++ {
		p := w.mapPage(ctx, run, wal.FreeSpaceFork, fsm.PageOf(n))
		if p != nil && fsm.Recorded(p, n) != 0 && fsm.Recorded(p, n) != fsm.Empty {
			found = extend(found, witness{n, n + 1, lsn, "the free space map shows that they held data"})
		}
	}
	return found
}

func extend(list []witness, w witness) []witness {
	if n := len(list); n > 0 && list[n-1].end == w.first && list[n-1].lsn == w.lsn {
		list[n-1].end = w.end
		return list
	}
	return append(list, w)
}

// metapage finds that block 0 belongs to a finished index or to a sequence, which
// cannot do without it. Building a B-tree or a GiST writes it last, so the mere
// presence of later pages shows nothing for those.
func (w *witnesses) metapage(ctx context.Context, run suspect, next *page.Page) []witness {
	if run.first != 0 {
		return nil
	}
	const says = "an index or a sequence cannot do without its first page"
	if lsn, ok := w.roots[forkOf(run.file)]; ok {
		return []witness{{0, 1, lsn, says}}
	} else if isDated(run, next) && logsMetapageFirst(next) {
		return []witness{{0, 1, next.LSN(), says}}
	}
	const firstUserOID = 16384 // an extension's index may be laid out in any way
	if _, rel := w.names.Find(ctx, run.file.Relation); rel != nil && w.names.Exact(ctx) &&
		(rel.Index != nil && rel.Index.Valid && rel.Method < firstUserOID || rel.Kind == catalog.Sequence && !rel.Unlogged) {
		return []witness{{0, 1, 0, says}}
	}
	return nil
}

// An index page's last two bytes tell its method. Those of a B-tree are at most
// lastBtreeID, as are those of GIN and BRIN, whose special space is smaller.
const (
	wideSpecial = page.Size - 16 // B-tree, GiST and hash
	slimSpecial = page.Size - 8  // GIN, SP-GiST and BRIN
	lastBtreeID = 0xFF7F
	hashID      = 0xFF80
)

func methodID(p *page.Page) int { return int(p[page.Size-2]) | int(p[page.Size-1])<<8 }

func logsMetapageFirst(p *page.Page) bool {
	return p.Special() == slimSpecial || p.Special() == wideSpecial && methodID(p) == hashID
}

// isBtreeRoot recognises the page that a build writes just before the metapage.
func isBtreeRoot(p *page.Page) bool {
	const flags, root = page.Size - 4, 2
	return p.Special() == wideSpecial && p[flags]&root != 0 && methodID(p) <= lastBtreeID && p.LSN() != 0
}

func (w *witnesses) mapPage(ctx context.Context, run suspect, fork wal.Fork, n page.Number) *page.Page {
	last, rel := &w.lastMap[fork], run.file.Relation
	if last.relation != rel || last.number != n {
		last.relation, last.number, last.page = rel, n, w.readPage(ctx, effect.ForkID{Relation: rel, Fork: fork}, n)
	}
	return last.page
}

// readPage returns a page if it is there and sound. The scan has reported it if it is not.
func (c *checker) readPage(ctx context.Context, id effect.ForkID, n page.Number) *page.Page {
	perFile := c.dir.Control.SegmentBlocks
	file, err := c.Engine.Open(c.dir.Join(c.dir.ForkPath(id.Relation, id.Fork, uint32(n)/perFile)), os.O_RDONLY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	p := new(page.Page)
	if _, err := file.ReadAt(ctx, p[:], int64(uint32(n)%perFile)*page.Size); err != nil || c.checkPage(p, n) != nil {
		return nil
	}
	return p
}
