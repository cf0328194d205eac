package restore

import (
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// The other comparisons use the newest release of each version.
func TestRestoreOnOldestMinors(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.Sample(t, pgtest.OldestMinors(t)), func(t *testing.T, pg pgtest.Install) {
		base, archive, stops := threeTimelines(t, pg)
		settings := append(stops[pg.Major%2].settings(), from(archive)) // a time or an xid, on a later timeline
		theirs := restored(t, base, settings...)
		if pg.Major == 15 && pg.Minor < 2 { // it sets no LSN on a page that becomes all-visible
			theirs.Install = pgtest.Major(t, 15)
		}
		theirs.Open()
		for _, ending := range []string{byServer, promote} {
			ours := restored(t, base, settings...)
			recoverIt(t, ours, ending)
			ours.Install = theirs.Install
			opensAs(t, ours, theirs)
		}
	})
}
