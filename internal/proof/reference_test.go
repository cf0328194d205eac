package proof

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pgtest"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// recoverWithServer returns a copy of crashed that PostgreSQL has recovered.
// It makes up for two faults of the server that pgahead does not imitate.
// Nothing is masked: the reference is put right, and ours must equal it.
func recoverWithServer(t *testing.T, crashed *pgtest.Cluster) *pgtest.Cluster {
	t.Helper()
	c := crashed.CopyFor(t)
	c.Open()
	resetLostSequences(t, c)
	deleteRevivedTimestamps(t, c, timestampsTurnedOffAt(t, crashed))
	return c
}

// resetLostSequences repairs unlogged sequences. Redo leaves their init fork
// in a buffer, so the server may copy a page of zeros to the main fork.
func resetLostSequences(t *testing.T, c *pgtest.Cluster) {
	const sequenceMagic = "\x17\x17\x00\x00"
	initForks, err := filepath.Glob(c.Path("base", "*", "*_init"))
	must(t, err)
	for _, name := range initForks {
		initial, err := os.ReadFile(name)
		must(t, err)
		if len(initial) != page.Size || !bytes.HasPrefix(initial[page.Size-8:], []byte(sequenceMagic)) {
			continue
		}
		mainFork := strings.TrimSuffix(name, "_init")
		current, err := os.ReadFile(mainFork)
		must(t, err)
		if bytes.Equal(current, make([]byte, page.Size)) {
			t.Logf("the server zeroed the unlogged sequence %s", mainFork)
			must(t, os.WriteFile(mainFork, initial, 0o600))
		}
	}
}

// timestampsTurnedOffAt returns the next transaction id at the last time that
// the WAL still to be replayed turns track_commit_timestamp off, or 0.
func timestampsTurnedOffAt(t *testing.T, c *pgtest.Cluster) (at uint32) {
	start := redotest.Control(t, c.Dir)
	next := uint32(start.Copy.NextXID)
	for rec := range redotest.Records(t, c.Dir, start, historyOf(t, c)...) {
		if rec.Rmgr != wal.XLOG {
			continue
		}
		switch xlog.Type(rec) {
		case xlog.CheckpointShutdown:
			checkpoint, err := control.DecodeCheckpoint(rec.Version, rec.Data)
			must(t, err)
			next = uint32(checkpoint.NextXID)
		case xlog.ParameterChange:
			parameters, err := xlog.DecodeParameters(rec)
			if must(t, err); !parameters.TrackCommitTimestamp {
				at = next
			}
		}
	}
	return at
}

// deleteRevivedTimestamps removes the pages of pg_commit_ts before that of
// xid. Turning the feature off deletes their files but not their buffers, so
// the server may write them out again, where nothing will read them.
func deleteRevivedTimestamps(t *testing.T, c *pgtest.Cluster, xid uint32) {
	const perPage, pagesPerFile = 819, 32
	files, err := os.ReadDir(c.Path("pg_commit_ts"))
	must(t, err)
	for _, f := range files {
		number, err := strconv.ParseInt(f.Name(), 16, 64)
		must(t, err)
		name, stale := c.Path("pg_commit_ts", f.Name()), int64(xid/perPage)-number*pagesPerFile
		if stale >= pagesPerFile {
			must(t, os.Remove(name))
		} else if stale > 0 {
			data, err := os.ReadFile(name)
			must(t, err)
			clear(data[:min(int(stale)*page.Size, len(data))])
			must(t, os.WriteFile(name, data, 0o600))
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
