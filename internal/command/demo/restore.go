package demo

import (
	"context"
	_ "embed"
	"encoding/json"
	"path/filepath"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/formats"
	"github.com/pgahead/pgahead/recovery"
)

var (
	//go:embed accident.json
	accident []byte
	//go:embed restored.json
	restoredDigests []byte
)

// An Accident is the DELETE from the table orders that should not have been run.
type Accident struct {
	XID    uint32 `json:"xid"`
	Rows   int64  `json:"rows"`
	Before string `json:"before"` // a time between the commit before it and its own
}

// Restored is what the restore to just before the accident came to.
type Restored struct {
	Accident Accident
	restore.Result
	Elapsed time.Duration
	// Differences are from PostgreSQL's own recovery to that time, which is their first directory.
	Differences []diff.Difference
	Digests     int
}

// openBackup unpacks the backup and the archive in scratch, and opens them.
func openBackup(ctx context.Context, engine *aio.Engine, scratch string, o recovery.Options) (restore.Options, error) {
	if err := unpack(ctx, "repository", scratch); err != nil {
		return restore.Options{}, err
	}
	opened, err := formats.Open(ctx, engine, filepath.Join(scratch, "backup"), repo.Options{Warn: o.Warn})
	return restore.Options{
		Source: restore.Source{Repository: opened.Repository, Archive: filepath.Join(scratch, "archive")},
		Engine: engine, Memory: o.Memory, Jobs: o.Jobs, Warn: o.Warn,
	}, err
}

// undoAccident restores into dir, to the time just before the accident, and checks the result.
func undoAccident(ctx context.Context, from restore.Options, dir string) (r Restored, err error) {
	if err := json.Unmarshal(accident, &r.Accident); err != nil {
		return r, err
	}
	from.Point = restore.Point{Kind: target.Time, Value: r.Accident.Before}
	start := time.Now()
	if r.Result, err = restore.Run(ctx, restore.Request{Options: from, DataDir: dir}); err != nil {
		return r, err
	}
	r.Elapsed = time.Since(start)
	r.Differences, r.Digests, err = compare(ctx, restoredDigests, dir)
	return r, err
}
