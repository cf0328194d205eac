package proof

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// TestEachRecord compares each page after each record with the image that the
// server logged, so that a fault in a routine is pinned to one record.
func TestEachRecord(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		compared := map[string]int{}
		var missing []string
		// In some orders of work an open transaction keeps vacuum from logging a type. That of seed 0 logs all.
		for _, seed := range []uint64{pgtest.Seed(t), 0} {
			redotest.Replay(t, pg, seed, redotest.Play(), func(rec *wal.Record, blk *wal.Block, _ *page.Page) {
				if blk.Image.Len() > 0 {
					compared[typeOf(rec)]++
				}
			})
			missing = nil
			for _, typ := range rmgr.Types(wal.Version(pg.Major)) {
				if name := typ.String(); typ.Pages && compared[name] == 0 && !onlyImages[name] && neverLogged[name] == "" {
					missing = append(missing, name)
				}
			}
			if missing == nil {
				return
			}
		}
		t.Errorf("no page was compared after %v", missing)
	})
}
