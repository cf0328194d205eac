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
		redotest.Replay(t, pg, pgtest.Seed(t), redotest.Play(), func(rec *wal.Record, blk *wal.Block, _ *page.Page) {
			if blk.Image.Len() > 0 {
				compared[typeOf(rec)]++
			}
		})
		for _, typ := range rmgr.Types(wal.Version(pg.Major)) {
			if name := typ.String(); typ.Pages && compared[name] == 0 && !onlyImages[name] && neverLogged[name] == "" {
				t.Errorf("no page was compared after %s", name)
			}
		}
	})
}
