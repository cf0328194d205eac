package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/recoverdir"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/wal"
)

var targetKinds = map[TargetKind]target.Kind{
	TargetTime: target.Time, TargetXID: target.XID, TargetLSN: target.LSN, TargetName: target.Name,
	TargetImmediate: target.Immediate, NoTarget: target.None,
}

// setDefaults fills in what is not set, and refuses options that contradict each other.
func (opt *Options) setDefaults() error {
	opt.Memory = cmp.Or(opt.Memory, machine.DefaultMemory())
	opt.IO.CombineLimit = cmp.Or(opt.IO.CombineLimit, aio.LargestCombineLimit)
	opt.Jobs = cmp.Or(opt.Jobs, runtime.GOMAXPROCS(0))
	opt.RestartInterval = cmp.Or(opt.RestartInterval, 5*time.Minute)
	for _, tell := range []*func(string){&opt.Warn, &opt.Reconfigured} {
		if *tell == nil {
			*tell = func(string) {}
		}
	}
	switch _, known := targetKinds[opt.Target.Kind]; {
	case !known && opt.Target.Kind != ConfiguredTarget:
		return fmt.Errorf("%d is not a kind of target", opt.Target.Kind)
	case opt.Memory < pagestore.MinMemory:
		return fmt.Errorf("recovery needs at least %d MB of memory", pagestore.MinMemory>>20)
	case opt.Jobs < 0:
		return fmt.Errorf("cannot work with %d jobs", opt.Jobs)
	case opt.Archive != "" && opt.RestoreCommand != "":
		return errors.New("name either an archive or a restore command, not both")
	case opt.Stream && opt.Promote:
		return errors.New("a run that streams leaves a standby: catch up first, and promote in a second run")
	case opt.Follow && opt.DryRun:
		return errors.New("a dry run cannot follow the WAL")
	}
	return nil
}

// inner returns the options as the command takes them.
func (opt *Options) inner() recoverdir.Options {
	kind, given := targetKinds[opt.Target.Kind]
	inner := recoverdir.Options{
		DataDir: opt.DataDir, Repository: opt.Repository, Stanza: opt.Stanza, TablespaceMapping: opt.TablespaceMapping, AcceptEnd: opt.AcceptEnd,
		Overrides: handover.Overrides{
			ConfigFile: opt.ConfigFile, Archive: opt.Archive, RestoreCommand: opt.RestoreCommand,
			HasTarget: given, TargetKind: kind, TargetValue: opt.Target.Value, Inclusive: opt.Target.Inclusive,
			Timeline: opt.Timeline, ArchiveOff: opt.ArchiveOff,
		},
		Promote: opt.Promote, Follow: opt.Follow, Stream: opt.Stream, DryRun: opt.DryRun, StayPrimary: opt.StayPrimary, Unattended: opt.Unattended,
		IO: opt.IO, Memory: opt.Memory, Jobs: opt.Jobs, Fetches: opt.Fetches, RestartInterval: opt.RestartInterval,
		Warn: opt.Warn, Reconfigured: opt.Reconfigured,
	}
	if opt.Progress != nil {
		inner.Progress = func(start wal.LSN, p replay.Progress, io aio.Stats) {
			opt.Progress(Progress{start, p.LSN, p.EstimatedEnd, p.LastCommit, p.Waiting, p.Errors, io})
		}
	}
	return inner
}
