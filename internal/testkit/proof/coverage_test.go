package proof

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// neverLogged gives the reason why no workload can provoke a type. Each has a
// test in package rmgr.
var neverLogged = map[string]string{
	"XLOG/NOOP":            "no code in PostgreSQL writes it",
	"Heap/HOT_UPDATE+INIT": "a HOT update stays on its page, which is therefore not new",
}

// onlyImages are the types whose pages always come as images.
var onlyImages = map[string]bool{"XLOG/FPI": true, "XLOG/FPI_FOR_HINT": true, "Hash/SPLIT_PAGE": true, "Gin/VACUUM_PAGE": true}

// TestEveryRecordType fails for a type that has no bearing on any comparison
// with the server's recovery.
func TestEveryRecordType(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		t.Parallel()
		_, rewound := playAndCrash(t, pg, 1, "wal_level=logical", "full_page_writes=off", "track_commit_timestamp=on", "data_checksums=on")
		agreeWithWaldump(t, rewound)
		covered := map[string]bool{}
		for _, c := range []*pgtest.Cluster{rewound, withoutWAL(t, pg), justPromoted(t, pg)} {
			noteTypes(t, covered, c, recoverBothWays(t, c))
		}
		for _, typ := range rmgr.Types(wal.Version(pg.Major)) {
			switch reason := neverLogged[typ.String()]; {
			case covered[typ.String()] && reason != "":
				t.Errorf("%v was logged, although %s", typ, reason)
			case !covered[typ.String()] && reason == "":
				t.Errorf("no workload replayed %v", typ)
			}
		}
	})
}

// withoutWAL returns a crashed cluster that built an index without logging it.
func withoutWAL(t *testing.T, pg pgtest.Install) *pgtest.Cluster {
	w := workload.New(t, pg, 1, "wal_level=minimal", "track_commit_timestamp=on")
	w.Start()
	w.Play("gist", "transactions")
	w.Crash()
	return w.Cluster
}

// justPromoted returns a cluster that crashed twice since its last checkpoint:
// in the middle of a record, and just after it had moved to a new timeline.
func justPromoted(t *testing.T, pg pgtest.Install) *pgtest.Cluster {
	c := pgtest.Start(t, pg, "wal_keep_size=1GB")
	c.Exec("create table t as select generate_series(1, 30000) n", "checkpoint")
	before := c.Copy()
	lost := c.Value("select pg_walfile_name(pg_logical_emit_message(true, 'long', repeat('x', 1100000)))")
	c.Crash()
	must(t, os.Remove(c.Path("pg_wal", lost)))
	c.Start()
	c.Exec("update t set n = -n")
	if pg.Major >= 19 { // a slot switches logical decoding on
		c.Exec("select pg_create_logical_replication_slot('s', 'pgoutput')")
	}
	c.Crash()

	takeWAL(t, before, c)
	before.WriteFile("standby.signal", "")
	before.Start()
	// The checkpoint after a promotion is paced, and has hundreds of pages to write.
	before.Exec("select pg_promote(false)")
	before.WaitUntil("select not pg_is_in_recovery()")
	before.Exec("delete from t where n % 2 = 0")
	before.Crash()
	return before
}

func typeOf(rec *wal.Record) string { return rec.Rmgr.String() + "/" + rmgr.TypeName(rec) }

// noteTypes adds to covered the types of the records that crashed has yet to
// replay. One that changes pages counts only if it does so without an image,
// and if the page is neither replaced later nor missing from recovered.
func noteTypes(t *testing.T, covered map[string]bool, crashed, recovered *pgtest.Cluster) {
	type address struct {
		effect.ForkID
		page.Number
	}
	shapedBy := map[address]map[string]bool{}
	for rec := range redotest.Records(t, crashed.Dir, redotest.Control(t, crashed.Dir), historyOf(t, crashed)...) {
		name := typeOf(rec)
		if len(rec.Blocks) == 0 || onlyImages[name] {
			covered[name] = true
		}
		for i := range rec.Blocks {
			blk := &rec.Blocks[i]
			at := address{effect.ForkOf(blk), blk.Number}
			if shapedBy[at] == nil || rmgr.Overwrites(blk) {
				shapedBy[at] = map[string]bool{}
			}
			if !blk.Image.Applies() && rmgr.Reads(rec, blk) {
				shapedBy[at][name] = true
			}
		}
	}
	dir, err := datadir.Open(recovered.Dir)
	must(t, err)
	for at, names := range shapedBy {
		info, err := os.Stat(filepath.Join(dir.Path, dir.ForkPath(at.Relation, at.Fork, 0)))
		if err == nil && info.Size() > int64(at.Number)*page.Size {
			maps.Copy(covered, names)
		}
	}
}

// historyOf returns the history of timeline 2, or nil if c has none.
func historyOf(t *testing.T, c *pgtest.Cluster) wal.History {
	data, err := os.ReadFile(c.Path("pg_wal", timeline.Name(2)))
	if os.IsNotExist(err) {
		return nil
	}
	history, err := timeline.Parse(2, data)
	must(t, err)
	return history
}

// agreeWithWaldump checks the names of the types, and how many records have each.
func agreeWithWaldump(t *testing.T, c *pgtest.Cluster) {
	control := redotest.Control(t, c.Dir)
	ours, theirs, end := map[string]int{}, map[string]int{}, wal.LSN(0)
	for rec := range redotest.Records(t, c.Dir, control) {
		ours[typeOf(rec)]++
		end = rec.End
	}
	stats := c.Run("pg_waldump", "--stats=record", "--path", c.Path("pg_wal"), "--start", control.Copy.Redo.String(), "--end", end.String())
	for _, m := range regexp.MustCompile(`(?m)^(\w+/\S+) +(\d+)`).FindAllStringSubmatch(stats, -1) {
		theirs[m[1]], _ = strconv.Atoi(m[2])
	}
	if !maps.Equal(ours, theirs) {
		t.Errorf("counted %v\npg_waldump %v", ours, theirs)
	}
}
