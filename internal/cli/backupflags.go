package cli

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo/formats"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/recovery"
)

// backupFlags are the flags of a command that starts from a backup.
type backupFlags struct {
	*repoFlags
	label  string
	replay recovery.Options // its source, target and end
}

func addBackupFlags(cmd *cobra.Command) *backupFlags {
	f := &backupFlags{repoFlags: addRepoFlags(cmd)}
	cmd.Flags().StringVar(&f.label, "backup", "", "use the backup with this `LABEL` (default the newest that can reach the target)")
	addSourceFlags(cmd, &f.replay)
	addTargetFlags(cmd, &f.replay)
	return f
}

var targetKinds = map[recovery.TargetKind]target.Kind{
	recovery.TargetTime: target.Time, recovery.TargetXID: target.XID, recovery.TargetLSN: target.LSN,
	recovery.TargetName: target.Name, recovery.TargetImmediate: target.Immediate,
}

// backupSource is an open repository, with a progress bar for the work on it.
type backupSource struct {
	restore.Options
	repository formats.Opened
	bar        *progress
}

// open starts the I/O engine and opens the repository. Errors count as refusals.
func (f *backupFlags) open(a *app, cmd *cobra.Command, io *ioFlags, work string) (*backupSource, error) {
	engine, err := io.engine(a)
	if err != nil {
		return nil, err
	}
	opened, err := f.repoFlags.open(cmd.Context(), a, engine, io.memory)
	if err != nil {
		engine.Close()
		return nil, refused(restore.Classify(err))
	}
	r, bar := &f.replay, a.progress(work, bytesUnit)
	var lastNote atomic.Value // a second pass over the same backup is no news
	note := func(text string) {
		if lastNote.Swap(text) != text {
			a.notef("%s", quote.Printable(text))
		}
	}
	return &backupSource{repository: opened, bar: bar, Options: restore.Options{
		Source: restore.Source{Repository: opened.Repository, Remote: opened.Store.Remote(), Archive: r.Archive, RestoreCommand: r.RestoreCommand, Fetches: r.Fetches},
		Point:  restore.Point{Kind: targetKinds[r.Target.Kind], Value: r.Target.Value, Exclusive: r.Target.Inclusive != nil && !*r.Target.Inclusive, Timeline: r.Timeline},
		Backup: f.label, AcceptEnd: r.AcceptEnd, Engine: engine, Memory: io.memory, Jobs: io.jobs,
		Progress: bar.set, Warn: a.warn, Note: note,
	}}, nil
}

func (s *backupSource) close() {
	s.bar.finish()
	s.Engine.Close()
}

// adviseOnDrop adds the likeliest cause to an error about a table that the target does not have.
func adviseOnDrop(err error) error {
	if _, missing := errors.AsType[*catalog.NotFoundError](err); missing {
		return fmt.Errorf("%w\nIf it has been dropped, find that transaction with pgahead wal transactions, and pass --target-xid XID --target-inclusive=false", err)
	}
	return err
}
