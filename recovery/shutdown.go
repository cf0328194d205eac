package recovery

import (
	"context"
	"os"
	"strings"

	"github.com/pgahead/pgahead/internal/machine"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
)

// markShutDown lets the server open a recovered primary at once, where it would
// sync every file again and make a checkpoint. It is the last change of a run,
// and is left out if the server has anything else to put right after the crash.
func (j *job) markShutDown(ctx context.Context) error {
	if j.hasLeftovers() || j.walNeedsCheckpoint() {
		return nil
	}
	const firstUnloggedLSN = 1000 // where the server starts that counter after a crash
	return j.updateControl(ctx, func(c *control.File) { c.State, c.UnloggedLSN = control.ShutDown, firstUnloggedLSN })
}

// hasLeftovers reports whether there may be something that a crash has spoilt
// and that a clean shutdown would vouch for: statistics, exported snapshots, or
// relations that are not in the WAL.
func (j *job) hasLeftovers() bool {
	if snapshots, err := os.ReadDir(j.dir.Join("pg_snapshots")); err != nil || len(snapshots) > 0 || j.dir.Has(datadir.StatisticsFile) {
		return true
	}
	found, err := j.dir.HasRelationsOutsideWAL()
	return found || err != nil
}

// walNeedsCheckpoint reports whether pg_wal may suffer if it has to wait for
// the server's first regular checkpoint. That is when the server frees the old
// segments, and notices any that the archiver has not been told of.
func (j *job) walNeedsCheckpoint() bool {
	entries, err := os.ReadDir(j.walPath(""))
	if err != nil {
		return true
	}
	var old int64
	size := j.control.SegmentSize
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), walTempPrefix) {
			return true
		}
		if _, start, ok := size.ParseName(e.Name()); ok && start < size.Start(j.current.Redo) {
			if old += int64(size); j.archiveMode != "off" && j.archiveStatus(e.Name()) == "" {
				return true
			}
		}
	}
	free, err := machine.FreeSpace(j.walPath(""))
	return err != nil || old > free/10
}
