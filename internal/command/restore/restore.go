// Package restore makes a cluster from a backup repository in one pass: it picks a
// backup, replays the WAL in memory, and writes the backup's files with the
// replayed pages already in them. Package basefiles has the method.
//
// Until the last step pg_control has another name, so no server starts on a partial
// directory, and a journal lets the same request go on where it stopped.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/wal"
)

// ErrRefused matches an error after which nothing is changed. After any other the
// directory holds a partial restore.
var ErrRefused = errors.New("refused")

type refusal struct{ error }

func (r refusal) Unwrap() []error { return []error{r.error, ErrRefused} }

// Source is where the backups and the WAL are.
type Source struct {
	Repository repo.Repository
	// Remote says that the repository answers slowly, and many requests at once.
	Remote bool
	// Archive or RestoreCommand takes the place of the repository's own WAL.
	Archive, RestoreCommand string
	Fetches                 int
}

// Point is the moment to recover to.
type Point struct {
	Kind      target.Kind `json:"kind,omitempty"`
	Value     string      `json:"value,omitempty"`
	Exclusive bool        `json:"exclusive,omitempty"`
	Timeline  string      `json:"timeline,omitempty"` // "latest", "current" or a number
}

// Options are those of every job that starts from a backup.
type Options struct {
	Source
	Point Point
	// Backup is the label of the one to use, or "" for the newest that fits.
	Backup    string
	AcceptEnd wal.LSN

	Engine *aio.Engine
	Memory int64
	Jobs   int

	// These may be nil. Progress and Warn may be called from any goroutine.
	Progress   func(done, total int64)
	Note, Warn func(message string)
}

func (o *Options) setDefaults() {
	o.Memory, o.Jobs = cmp.Or(o.Memory, machine.DefaultMemory()), cmp.Or(o.Jobs, runtime.GOMAXPROCS(0))
	for _, tell := range []*func(string){&o.Note, &o.Warn} {
		if *tell == nil {
			*tell = func(string) {}
		}
	}
	if o.Progress == nil {
		o.Progress = func(int64, int64) {}
	}
	if o.Point.Timeline == "latest" {
		o.Point.Timeline = ""
	}
}

func (o *Options) warnf(format string, args ...any) { o.Warn(fmt.Sprintf(format, args...)) }

// Layout says what to make. A journal pins it.
type Layout struct {
	// Standby leaves a standby in place of a promoted cluster.
	Standby bool `json:"standby,omitempty"`
	// Tablespaces leads from old paths to new ones.
	Tablespaces map[string]string `json:"tablespaces,omitempty"`
	WALDir      string            `json:"wal_dir,omitempty"`
	// Database, if set, is the only one to restore, and Only the only tables of it.
	Database string   `json:"database,omitempty"`
	Only     []string `json:"only,omitempty"`
	// Choice is what those come to. Run sets it.
	Choice *Choice `json:"choice,omitempty"`
}

// Request is a restore.
type Request struct {
	Options
	Layout
	DataDir    string
	ArchiveOff bool
	// Stream catches a Standby up from the primary that the backup's configuration names.
	Stream bool
	// KeepDamaged finishes in spite of damage in the backup.
	KeepDamaged bool
	// Reconfigured, if set, is told of each change to postgresql.auto.conf.
	Reconfigured func(change string)
}

// Result is what a job did, as far as it got.
type Result struct {
	Backup   repo.Info
	Files    basefiles.Totals
	StartLSN wal.LSN
	replay.Report
	// Target describes the target, or is empty.
	Target  string
	Resumed bool
	Damage  Damage
	// BeforeStart lists what has to be done before the server will start.
	BeforeStart []string
	// Plan is set by DryRun.
	Plan *replay.Plan
}

// Run restores into req.DataDir, or goes on with a restore that has stopped there.
func Run(ctx context.Context, req Request) (Result, error) {
	req.setDefaults()
	to, err := openDestination(ctx, &req)
	if err != nil {
		return Result{}, refusal{Classify(err)}
	}
	j := &job{req: &req, to: to, restartEvery: 5 * time.Minute}
	j.result.Resumed = to.journal.backup != nil
	if to.published() {
		err = j.describePublished()
	} else if err = j.pinChoice(ctx); err == nil {
		err = j.eachBackup(ctx, (*attempt).restore)
	}
	if err != nil {
		return j.result, to.abandon(ctx, Classify(err))
	}
	if err := to.publish(context.WithoutCancel(ctx)); err != nil {
		return j.result, err
	}
	// The backup's configuration may lead a server to the directory that was backed up.
	if _, _, err := conf.Locate(to.path, ""); err != nil {
		j.result.BeforeStart = append(j.result.BeforeStart, err.Error())
	}
	return j.result, nil
}

// Classify gives a kind to the errors of packages that know nothing of kinds.
func Classify(err error) error {
	_, unreachable := errors.AsType[*blob.AccessError](err)
	_, damaged := errors.AsType[*repo.DamageError](err)
	switch {
	case errors.Is(err, context.Canceled):
		return failure.Interrupted.Mark(err)
	case unreachable:
		return failure.Unreachable.Mark(err)
	case damaged:
		return failure.DamagedBackup.Mark(err)
	}
	return replay.Classify(err)
}
