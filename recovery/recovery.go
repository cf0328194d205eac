// Package recovery replays the WAL of a stopped PostgreSQL data directory: a
// crashed cluster, a restored base backup or a standby, of version 15 to 19.
//
// It makes two promises. The files end up with the same bytes as after the
// server's own recovery, except for free space maps. And wherever a run stops,
// the server can be started on the directory as it is, and recovers it. The
// few limits of both are listed in docs/safety.md.
//
// The directory decides what is done, as it does for the server. After a crash,
// Run replays to the end of WAL and appends a shutdown checkpoint. With
// backup_label or a signal file it replays to the target and leaves a
// restartpoint, from which the server goes on; or, with Options.Promote, it ends
// recovery itself.
package recovery

import (
	"context"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/recoverdir"
	"github.com/pgahead/pgahead/wal"
)

// ErrRefused matches an error of Run that came before anything was changed.
// After any other, the directory may be partly recovered.
var ErrRefused = recoverdir.ErrRefused

// Run recovers a data directory. If the context ends it stops with that error,
// except under Follow, where that is the normal way to finish.
//
// While it runs it keeps servers and other runs out of the directory, and it
// refuses one that is in use. An error can match [ErrRefused] or wal.ErrForeign,
// and wrap a *wal.DamageError. After an error or a kill, Run can be called again.
func Run(ctx context.Context, opt Options) (Result, error) {
	if err := opt.setDefaults(); err != nil {
		return Result{}, recoverdir.Misused(err)
	}
	r, err := recoverdir.Run(ctx, opt.inner())
	return Result{
		Ending: Ending(r.Ending), StartLSN: r.Start, EndLSN: r.End, Timeline: r.Timeline, Records: r.Records, PagesWritten: r.PagesWritten,
		FirstCommit: r.FirstCommit, LastCommit: r.LastCommit, Target: r.Target, TargetReached: r.TargetReached, ServerBytes: r.ServerBytes,
		LastFetch: r.LastFetch, Rescued: r.Rescued, BeforeStart: r.BeforeStart, Method: r.Method, IO: r.IO, Plan: (*Plan)(r.Plan),
	}, err
}

// Options describe a run. Only DataDir is needed. The fields from Archive to
// Timeline override the directory's configuration and need a signal file. They
// are written to postgresql.auto.conf, so that they hold for the server too, and
// are taken out again once they have served.
type Options struct {
	// DataDir is the data directory. The process should run as its owner. As
	// root, Run refuses a directory whose configuration has commands to run.
	DataDir string
	// ConfigFile is the server's postgresql.conf, if it lies elsewhere.
	ConfigFile string

	// Archive is a directory of WAL to read in place.
	Archive string
	// Repository is a backup repository whose WAL to read: a directory, or
	// s3://BUCKET/PREFIX with the AWS variables of the environment. Stanza chooses
	// among its clusters. Alone, it is looked up in the backup tool's configuration.
	// Archive or RestoreCommand takes the place of its WAL. A damaged page that
	// replay needs is rebuilt from its backups, also after a plain crash.
	Repository, Stanza string
	// RestoreCommand fetches WAL, as the setting of that name does.
	RestoreCommand string
	// Fetches bounds how many copies of a restore_command run at once. Zero
	// means as many as fetch 512 MB, from 2 to 32; and a command that is a
	// plain cp from a directory is not run, but the directory read in place.
	Fetches int
	// Target is where to stop.
	Target Target
	// Timeline is "latest", "current" or a number.
	Timeline string

	// Promote ends recovery at the target or the end of WAL.
	Promote bool
	// Follow waits for more WAL until the context ends or the target is met.
	Follow bool
	// Stream catches a standby up from the server that its primary_conninfo names.
	// An archive then supplies only what that server has removed.
	Stream bool
	// DryRun changes nothing and fills in Result.Plan.
	DryRun bool
	// TablespaceMapping leads from tablespaces' old paths to their new ones.
	// Mapping a path to itself vouches that its files are this cluster's.
	TablespaceMapping map[string]string
	// AcceptEnd takes this position for the end of the WAL, though the WAL
	// breaks off there or its end cannot be shown.
	AcceptEnd wal.LSN
	// ArchiveOff sets archive_mode to off for good, as a scratch copy needs.
	ArchiveOff bool
	// StayPrimary lets the run append WAL in a directory that a failover manager owns.
	StayPrimary bool
	// Unattended turns every failure after which the server may be started
	// without losing data into the ending SteppedAside, and a warning.
	Unattended bool
	// RestartInterval is the time after which the next checkpoint in the WAL
	// becomes a restartpoint, so that a new run goes on from there. Zero means
	// five minutes.
	RestartInterval time.Duration

	// IO configures the I/O. Its combine limit defaults to the largest.
	IO aio.Config
	// Memory bounds what the run takes, in bytes, if it is at least 128 MB. Below
	// that the run takes half of it, and up to 64 MB more. Zero means a quarter
	// of the machine's or the cgroup's.
	Memory int64
	// Jobs is the number of CPUs to use. Zero means all.
	Jobs int

	// These, if set, are called from the goroutine that runs Run. Reconfigured
	// is told of each change to postgresql.auto.conf.
	Progress     func(Progress)
	Warn         func(message string)
	Reconfigured func(change string)
}

// TargetKind says how a Target's value is read.
type TargetKind int

// The kinds of target. Each is the recovery_target setting of the same name.
const (
	ConfiguredTarget TargetKind = iota // whatever the configuration says, if anything
	TargetTime
	TargetXID
	TargetLSN
	TargetName
	TargetImmediate
	NoTarget // the end of the WAL, whatever the configuration says
)

// Target is a point at which recovery stops.
type Target struct {
	Kind  TargetKind
	Value string // as the server's setting takes it
	// Inclusive overrides recovery_target_inclusive, unless it is nil.
	Inclusive *bool
}

// Progress is how far a run has got.
type Progress struct {
	StartLSN, LSN wal.LSN
	// EndLSN estimates where the WAL ends. It is 0 if that is unknown.
	EndLSN     wal.LSN
	LastCommit time.Time // zero before the first
	// Waiting is set while Follow has replayed all that there is.
	Waiting bool
	// Errors counts the failures that Follow has waited out.
	Errors int64
	IO     aio.Stats
}

// Ending says how a run left the directory.
type Ending string

// The endings.
const (
	// NothingToDo: the server has nothing to replay, and had nothing before.
	NothingToDo Ending = "nothing_to_do"
	// Finished: all WAL is replayed, and the cluster stays on its timeline.
	Finished Ending = "finished"
	// Promoted: recovery has ended, on a new timeline.
	Promoted Ending = "promoted"
	// Restartpoint: the server goes on from a later checkpoint than before.
	Restartpoint Ending = "restartpoint"
	// NoCheckpoint: the WAL holds no later checkpoint for the server to go
	// on from, so it starts where it would have.
	NoCheckpoint Ending = "no_checkpoint"
	// SteppedAside: an Unattended run has left the rest to the server.
	SteppedAside Ending = "stepped_aside"
)

// Result is what a run did, or with DryRun would do. Run fills it in as far as
// it got, also with an error.
type Result struct {
	Ending           Ending
	StartLSN, EndLSN wal.LSN // of the WAL that was read
	Timeline         wal.Timeline
	Records          int64
	PagesWritten     int64
	// FirstCommit and LastCommit are zero if no transaction committed.
	FirstCommit, LastCommit time.Time
	// Target describes the target in force, or is empty.
	Target        string
	TargetReached bool
	// ServerBytes is how much of the WAL that was read the server replays again.
	ServerBytes int64
	// LastFetch describes the fetch from the archive that ended replay, if one did.
	LastFetch string
	// Rescued counts the fetched files that were put in pg_wal because they may be
	// the only copy. That happens in a dry or refused run too.
	Rescued int
	// BeforeStart lists what has to be done before the server will start.
	BeforeStart []string

	Method aio.Method
	IO     aio.Stats
	Plan   *Plan // set by DryRun
}

// Plan is what a dry run adds to its Result.
type Plan struct {
	Timelines wal.History
	// Paths are the directories outside the data directory that would be written.
	Paths []string
	// Pages is the number of distinct pages to write, and SpaceBytes about
	// how much the files would grow.
	Pages, SpaceBytes int64
	// Obstacles are the errors at which a run would stop, such as a gap in
	// the WAL or a target that cannot be reached.
	Obstacles []error
}
