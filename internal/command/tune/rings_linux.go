package tune

import (
	"fmt"

	"github.com/pgahead/pgahead/internal/sys/uring"
)

// tryRings makes as many rings as the server would at its start, under this
// process's limits on locked memory and open files.
func tryRings(n int) error {
	const entries = 64 // the most that io_max_concurrency defaults to

	// The postmaster holds a descriptor for each, and often has a soft limit of
	// 1024. Go raises this process's, so trying would not show it.
	const most = 900
	if n > most {
		return fmt.Errorf("the server would need %d rings, more than a usual limit on open files (ulimit -n) allows", n)
	}
	for range n {
		ring, err := uring.New(entries, 2*entries)
		if err != nil {
			return fmt.Errorf("the server would need %d rings, and %w", n, err)
		}
		defer ring.Close()
	}
	return nil
}
