package cli

import (
	"context"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/sys/machine"
)

// checkOwn refuses a directory whose links lead to another cluster's files.
func checkOwn(ctx context.Context, dir *datadir.Dir) error {
	if err := tablespace.CheckOwn(ctx, dir); err != nil {
		return refusedUnlessStopped(ctx, err)
	}
	return nil
}

// fitOpenFiles lowers the flags for a command in which each job may hold two
// files open, and each read in flight one.
func (f *ioFlags) fitOpenFiles() {
	limit := machine.OpenFiles()
	f.jobs = min(f.jobs, max(limit/8, 1))
	// The default, which is 0 here, fits the lowest usual limit.
	if most := max(limit/4, 1); f.config.Concurrency > most || f.config.Concurrency == 0 && limit < 256 {
		f.config.Concurrency = most
	}
}
