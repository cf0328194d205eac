package workload

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func chooseOptions(random *rand.Rand, pg pgtest.Install, overrides []string) pgtest.Options {
	compressions := []string{"off", "off", "pglz"}
	if pg.LZ4 {
		compressions = append(compressions, "lz4")
	}
	if pg.Zstd {
		compressions = append(compressions, "zstd")
	}
	o := pgtest.Options{SegmentMB: pick(random, 1, 1, 16)}
	chosen := []string{
		"data_checksums=" + pick(random, "on", "off"),
		"wal_level=" + pick(random, "minimal", "replica", "replica", "logical", "logical"),
		"wal_log_hints=" + pick(random, "on", "off"),
		"full_page_writes=" + pick(random, "on", "on", "off"),
		"wal_compression=" + pick(random, compressions...),
		"track_commit_timestamp=" + pick(random, "on", "on", "off"),
		"shared_buffers=" + pick(random, "2MB", "8MB", "32MB"), // how much reaches the files before a crash
		"wal_skip_threshold=" + pick(random, "0", "2MB"),
		"allow_in_place_tablespaces=on",
	}
	for _, setting := range chosen {
		name, _, _ := strings.Cut(setting, "=")
		if !slices.ContainsFunc(overrides, func(s string) bool { return strings.HasPrefix(s, name+"=") }) {
			o.Settings = append(o.Settings, setting)
		}
	}
	o.Settings = append(o.Settings, overrides...)
	if slices.Contains(o.Settings, "wal_level=minimal") {
		o.Settings = append(o.Settings, "max_wal_senders=0")
	}
	o.NoChecksums = slices.Contains(o.Settings, "data_checksums=off")
	o.Settings = slices.DeleteFunc(o.Settings, func(s string) bool { return strings.HasPrefix(s, "data_checksums=") })
	return o
}

// How many entries the first segment file of each kind holds.
const (
	segmentBytes      = 32 * page.Size
	xidsPerSegment    = segmentBytes * 4
	membersPerSegment = 32 * 1636
)

// advanceCounters puts the new cluster's counters just short of the end of a
// segment, so that a short workload starts new pages and removes old files.
// The WAL may start just short of 4 GB, where an LSN's high half changes.
func (w *Workload) advanceCounters(segmentMB int) {
	w.t.Helper()
	multis := w.Multis()
	multisPerSegment, memberSegment := segmentBytes/multis.OffsetSize(), 0
	if multis.OffsetSize() > 4 {
		memberSegment = pick(w.random, 0, 1<<32/membersPerSegment+1, 1<<33) // offsets and page numbers past 32 bits
	}
	members := w.Path(w.MembersFile(memberSegment))
	w.check(os.Rename(w.Path(w.MembersFile(0)), members))
	for _, path := range []string{w.Path("pg_xact/0000"), w.Path("pg_multixact/offsets/0000"), members} {
		w.check(os.Truncate(path, segmentBytes))
	}
	size := wal.SegmentSize(segmentMB << 20)
	w.Run("pg_resetwal",
		"--epoch", strconv.Itoa(pick(w.random, 0, 0, 7)),
		"--next-transaction-id", strconv.Itoa(xidsPerSegment-400-w.random.IntN(100)),
		"--multixact-ids", fmt.Sprint(multisPerSegment-1-w.random.IntN(20), ",1"),
		"--multixact-offset", strconv.Itoa((memberSegment+1)*membersPerSegment-1-w.random.IntN(40)),
		"--next-wal-file", size.Name(1, pick[wal.LSN](w.random, 0, 1<<32-16<<20)),
		w.Dir)
}
