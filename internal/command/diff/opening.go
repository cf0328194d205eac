package diff

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// What a server changes when it opens a directory that has nothing left to
// replay, and so all that a comparison with an unopened directory allows for:
//
//   - After a crash, an unlogged relation becomes a copy of its init fork.
//   - In pg_xact and pg_multixact, the rest of the page after the next id is zeroed.
//   - Recent minor releases store the next multixact's offset, on a new page if
//     need be.
//   - Rewrite mappings that no logical slot needs are removed.

const (
	pagesPerSegment   = 32
	xactsPerPage      = page.Size * 4
	timestampsPerPage = page.Size / 10
	memberGroupSize   = 20 // four bytes of flags and four transaction ids
	membersPerPage    = page.Size / memberGroupSize * 4
)

func (v *view) allowForOpening(ctx context.Context, engine *aio.Engine) error {
	if v.dir.Control.State != control.ShutDown {
		v.resetUnlogged()
	}
	if !v.opened() {
		// With WAL to replay, pg_control does not know the next ids, and what
		// lies after its stale ones is real.
		if !v.nothingToReplay(ctx, engine) {
			return ctx.Err()
		}
		if err := v.trim(); err != nil {
			return err
		}
		v.dropOldMappings()
	}
	return v.forgetNextMultixact()
}

// nothingToReplay reports whether replay would find no record after a shutdown
// checkpoint. WAL that cannot be read counts as left to replay, which allows for less.
func (v *view) nothingToReplay(ctx context.Context, engine *aio.Engine) bool {
	if c := v.dir.Control; c.Copy.Redo != c.Checkpoint || v.dir.Has(backup.LabelFile) {
		return false
	}
	log, err := v.dir.ReadWAL(engine, nil)
	if err != nil {
		return false
	}
	defer log.Close()
	if _, err := log.Next(ctx); err != nil {
		return false
	}
	_, err = log.Next(ctx)
	return err == io.EOF
}

func (v *view) resetUnlogged() {
	for _, f := range v.listing.Files {
		if f.Unlogged && f.Fork != wal.InitFork {
			delete(v.items, f.Path)
		}
	}
	for _, f := range v.listing.Files {
		if f.Fork == wal.InitFork {
			v.items[v.dir.ForkPath(f.Relation, wal.MainFork, f.Segment)] = v.items[f.Path]
		}
	}
}

func (v *view) trim() error {
	next := v.dir.Control.Copy
	if xid := uint64(uint32(next.NextXID)); xid%xactsPerPage != 0 {
		p, err := v.edit(xactDir, xid/xactsPerPage)
		if err != nil {
			return err
		} else if at := xid % xactsPerPage / 4; p != nil {
			p[at] &= 1<<(xid%4*2) - 1
			clear(p[at+1:])
		}
	}
	if group := next.NextMultiOffset % membersPerPage / 4; group != 0 {
		p, err := v.edit(membersDir, next.NextMultiOffset/membersPerPage)
		if err != nil {
			return err
		} else if p != nil {
			clear(p[group*memberGroupSize+4+next.NextMultiOffset%4*4:])
		}
	}
	p, err := v.edit(offsetsDir, uint64(next.NextMulti)/v.multis().OffsetsPerPage())
	if p != nil {
		clear(v.multis().Entry(p[:], slru.Multi(next.NextMulti)))
	}
	return err
}

// forgetNextMultixact takes out what only recent minor releases prepare for the
// multixact that comes next.
func (v *view) forgetNextMultixact() error {
	next := v.dir.Control.Copy
	multis, multi := v.multis(), slru.Multi(next.NextMulti)
	p, err := v.edit(offsetsDir, uint64(multi)/multis.OffsetsPerPage())
	if p == nil {
		return err
	}
	if multis.Offset(p[:], multi) == next.NextMultiOffset {
		multis.SetOffset(p[:], multi, 0)
	}
	return v.dropUnusedPage(offsetsDir, uint64(multi), multis.OffsetsPerPage())
}

func (v *view) multis() slru.MultiLayout { return slru.MultiLayoutOf(v.dir.Control.Version) }

func (v *view) segmentPath(dir string, number uint64) string {
	digits := 4
	if dir == membersDir {
		digits = v.multis().MemberDigits()
	}
	return fmt.Sprintf("%s/%0*X", dir, digits, number/pagesPerSegment)
}

// edit takes a page's segment into memory and returns the page there, or nil if
// it does not exist.
func (v *view) edit(dir string, number uint64) (*page.Page, error) {
	it, start := v.items[v.segmentPath(dir, number)], int64(number%pagesPerSegment)*page.Size
	if it == nil || it.size < start+page.Size || it.size > pagesPerSegment*page.Size {
		return nil, nil
	}
	if it.data == nil {
		data, err := os.ReadFile(it.source)
		if err != nil {
			return nil, err
		} else if int64(len(data)) != it.size {
			return nil, errChanged(it.source)
		}
		it.data = data
	}
	return (*page.Page)(it.data[start:]), nil
}

// dropUnusedPage cuts off the page that the next id would be the first on, if
// it is all zeros and the last in its segment.
func (v *view) dropUnusedPage(dir string, next, perPage uint64) error {
	number := next / perPage
	p, err := v.edit(dir, number)
	path, start := v.segmentPath(dir, number), int64(number%pagesPerSegment)*page.Size
	if p == nil || next%perPage != 0 || v.items[path].size != start+page.Size || !p.IsZero() {
		return err
	}
	if v.items[path].size = start; start == 0 {
		delete(v.items, path)
	}
	return nil
}

func (v *view) dropOldMappings() {
	cutoff := v.oldestDecodable()
	for path := range v.items {
		var database, relation, high, low uint32
		if name, ok := strings.CutPrefix(path, mappingsDir+"/"); ok {
			_, err := fmt.Sscanf(strings.ReplaceAll(name, "_", "-"), "map-%x-%x-%x-%x-", &database, &relation, &high, &low)
			if err == nil && wal.LSN(high)<<32|wal.LSN(low) < cutoff {
				delete(v.items, path)
			}
		}
	}
}

// oldestDecodable is the first position that a logical slot may still decode.
// A slot's state file has its database at byte 80 and that position at 96.
func (v *view) oldestDecodable() wal.LSN {
	oldest := v.dir.Control.Copy.Redo
	slots, _ := os.ReadDir(v.dir.Join("pg_replslot"))
	for _, slot := range slots {
		state, err := os.ReadFile(v.dir.Join("pg_replslot", slot.Name(), "state"))
		if err != nil || len(state) < 104 {
			return 0
		}
		if restart := wal.LSN(le.Uint64(state[96:])); le.Uint32(state[80:]) != 0 && restart != 0 {
			oldest = min(oldest, restart)
		}
	}
	return oldest
}
