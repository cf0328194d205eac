package replay

import (
	"context"
	"errors"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay/clusterstate"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// CheckFolders refuses a directory that has lost a folder's files, but accepts an
// empty pg_xact that the WAL explains: a vacuum can remove its last file while the
// next is still only in the server's memory. The WAL then has every status that counts.
func CheckFolders(ctx context.Context, dir *datadir.Dir, start *walcursor.Start) error {
	lost := failure.MissingData.Mark(dir.CheckFolders())
	if lost == nil || dir.CheckFolders("pg_xact") != nil {
		return lost
	}
	c, err := start.NewCursor(0, nil)
	if err != nil {
		return err
	}
	defer c.Close()
	for {
		rec, err := c.Next(ctx)
		if rec == nil {
			return errors.Join(lost, err)
		}
		if clusterstate.CutsAllStatuses(rec, start.Checkpoint.Checkpoint) {
			return nil
		}
	}
}
