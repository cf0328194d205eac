// Package repair finds the damaged pages of a stopped cluster and rebuilds them in place,
// from the WAL and a backup. Package rebuild has the method.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/owners"
	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/rebuild"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// ErrRefused matches an error after which nothing is changed.
var ErrRefused = errors.New("refused")

type refusal struct{ error }

func (r refusal) Unwrap() []error { return []error{r.error, ErrRefused} }

// Request is a repair.
type Request struct {
	DataDir string
	// Pages, if there are any, are rebuilt in place of those that a check would find.
	Pages  []Page
	DryRun bool

	// Repository may be nil. Archive or RestoreCommand takes the place of its WAL.
	Repository              repo.Repository
	Archive, RestoreCommand string
	Fetches                 int
	// Recover replays the WAL of a crashed primary.
	Recover func(context.Context) (changed bool, err error)

	Engine *aio.Engine
	Memory int64
	Jobs   int

	Progress   func(done, total int64)
	Note, Warn func(message string)
}

// job is one call of Run.
type job struct {
	Request
	dir     *datadir.Dir
	running bool
	changed bool
	result  Result
}

// Run repairs what it can. Damage that it cannot repair is in Result.Left, and is an
// error only if there is nothing else to do.
func Run(ctx context.Context, req Request) (Result, error) {
	j := &job{Request: req, result: Result{DryRun: req.DryRun, Repaired: []Damage{}, Left: []Damage{}}}
	err := j.prepare(ctx)
	if err == nil {
		err = j.withSources(ctx)
	}
	if err = restore.Classify(err); err != nil && !j.changed && ctx.Err() == nil {
		err = refusal{err}
	}
	return j.result, err
}

// prepare opens the directory, recovers it if it has crashed, and refuses one of which it
// is not known how far its files have got.
func (j *job) prepare(ctx context.Context) (err error) {
	if j.dir, err = datadir.Open(j.DataDir); err != nil {
		return err
	}
	switch err := j.dir.CheckStopped(); {
	case errors.Is(err, datadir.ErrRunning) && j.DryRun:
		j.running = true
	case errors.Is(err, datadir.ErrRunning):
		return fmt.Errorf("%w\nWith --dry-run, repair shows what it would do while the server runs", err)
	case err != nil:
		return err
	}
	if err := tablespace.CheckOwn(ctx, j.dir); err != nil {
		return err
	}
	c := j.dir.Control
	switch {
	case j.dir.Has(backup.LabelFile) || c.BackupStart != 0 || c.BackupEndRequired:
		return failure.Inconsistent.Errorf("%s is a base backup that is not consistent yet: run pgahead recover --repo on it first", j.dir.Path)
	case c.State == control.ShutDownInRecovery && c.MinRecoveryPoint == 0 && !j.running:
		return failure.Inconsistent.Errorf("%s was stopped while it recovered from a crash: start the server and stop it once it is up, then run again", j.dir.Path)
	case c.State == control.ShutDown || c.State == control.ShutDownInRecovery || j.DryRun:
		return nil
	case c.InRecovery() || j.dir.Signalled():
		return failure.Inconsistent.Errorf("%s is in recovery and was not stopped cleanly: start the server and stop it, then run again. If replay meets the damage, run pgahead recover --repo first", j.dir.Path)
	}
	if j.changed, err = j.Recover(ctx); err != nil {
		return fmt.Errorf("the cluster has crashed, and pgahead recover has to finish first: %w", err)
	}
	j.result.Recovered = j.changed
	if j.dir, err = datadir.Open(j.DataDir); err != nil {
		return err
	}
	names := j.newFinder()
	defer names.Close()
	if names.NeedsRecovery(ctx) {
		return failure.Inconsistent.Errorf("%s still has WAL to replay: start the server and stop it, then run again", j.dir.Path)
	}
	return nil
}

func (j *job) newFinder() *owners.Finder {
	return owners.New(j.dir, scan.Options{Engine: j.Engine, Memory: j.Memory, Jobs: j.Jobs})
}

// withSources opens the WAL for the length of the repair.
func (j *job) withSources(ctx context.Context) (err error) {
	c := j.dir.Control
	sources := walsource.NewSet(j.Engine, j.dir.Join("pg_wal"), c.SegmentSize)
	defer func() {
		if ctx.Err() == nil {
			err = errors.Join(err, sources.Tidy(ctx))
		}
		err = errors.Join(err, sources.Close())
	}()
	history, err := walsource.History(ctx, sources, max(c.Copy.Timeline, c.MinRecoveryTimeline))
	if err != nil {
		return err
	}
	// Pages are as of the checkpoint unless this is a standby, or its server has not shut down.
	end := rebuild.End{Checkpoint: c.Copy, CheckpointLSN: c.Checkpoint, LSN: c.MinRecoveryPoint}
	end.Open = j.running || j.DryRun && c.State != control.ShutDown && !c.InRecovery()
	j.result.EndLSN, j.result.Timeline = max(end.CheckpointLSN, end.LSN), history[len(history)-1].Timeline
	r := rebuild.New(rebuild.Config{
		Engine: j.Engine, Dir: j.dir, Sources: sources, Repository: j.Repository, History: history, End: end, Progress: j.Progress, Note: j.Note,
	})
	defer func() { err = errors.Join(err, r.Close()) }()
	if err := r.ListBackups(ctx); err != nil {
		return err
	}
	if err := j.addArchive(ctx, sources); err != nil {
		return err
	}
	if len(history) == 1 && j.result.Timeline > 1 { // pg_wal has lost the history file
		if r.History, err = walsource.History(ctx, sources, j.result.Timeline); err != nil {
			return err
		}
	}
	return j.repair(ctx, r)
}

func (j *job) addArchive(ctx context.Context, sources *walsource.Set) error {
	c := j.dir.Control
	_, memory := replay.ShareMemory(j.Memory, true)
	opts := walsource.Options{Memory: memory, Jobs: j.Jobs, Fetches: j.Fetches, SystemID: c.SystemID, Provisional: true, Keep: j.keep, Warn: j.Warn}
	switch {
	case j.Archive != "":
		return sources.AddFolder(j.Archive, opts)
	case j.RestoreCommand != "":
		return sources.AddCommand(j.RestoreCommand, j.dir.Path, opts)
	case j.Repository == nil:
		return nil
	}
	archive, err := j.Repository.Archive(ctx, c.SystemID)
	if archive != nil && err == nil {
		sources.AddRepository(archive, 0, opts)
	}
	return err
}

// keep puts a file that a restore command may have taken out of the archive into pg_wal,
// from where the server archives it again.
func (j *job) keep(ctx context.Context, name, path string) error {
	fs, to := durable.New(j.Engine, j.dir.FileMode(), j.dir.DirMode()), j.dir.Join("pg_wal", name)
	if _, err := os.Lstat(to); err == nil {
		ours, err := fs.ReadFile(ctx, to)
		if fetched, _ := fs.ReadFile(ctx, path); err == nil && !slices.Equal(ours, fetched) {
			err = errors.New("it has another file of that name")
		}
		return err
	}
	if err := fs.CopyFile(ctx, path, to+durable.TempSuffix); err != nil {
		return err
	}
	return fs.Rename(ctx, to+durable.TempSuffix, to)
}

func (j *job) repair(ctx context.Context, r *rebuild.Rebuilder) (err error) {
	earlier, err := r.Unfinished(ctx)
	if err != nil {
		return err
	}
	found, err := j.find(ctx, r)
	if err != nil {
		return err
	}
	// The checks take a directory that anyone has locked for a running one, so this comes after them.
	unlock, check := func() error { return nil }, func() error { return nil }
	if !j.DryRun {
		if unlock, check, err = j.lock(); err != nil {
			return err
		}
	}
	outcomes, err := r.Rebuild(ctx, append(found.suspects, earlier.Suspects...))
	if err == nil && !j.DryRun {
		err = j.write(ctx, r, outcomes, earlier, check)
	}
	if err = errors.Join(err, unlock()); err != nil {
		return err
	}
	return j.conclude(ctx, append(outcomes, found.hopeless...), found)
}

// lock takes the directory, and makes sure that no server has used it since it was opened.
func (j *job) lock() (unlock, check func() error, err error) {
	before := *j.dir.Control
	lock, err := j.dir.Lock()
	if err != nil {
		return nil, nil, err
	}
	if now := j.dir.Control; now.State != before.State || now.Checkpoint != before.Checkpoint || now.Time != before.Time || now.MinRecoveryPoint != before.MinRecoveryPoint {
		return nil, nil, errors.Join(failure.Running.Errorf("a server has used %s during the check: run again", j.dir.Path), lock.Undo())
	}
	return func() error {
		if j.changed {
			return lock.Release()
		}
		return lock.Undo()
	}, lock.Verify, nil
}

func (j *job) write(ctx context.Context, r *rebuild.Rebuilder, outcomes []*rebuild.Outcome, earlier rebuild.Unfinished, check func() error) (err error) {
	j.result.Saved, err = r.Write(ctx, outcomes, check)
	if j.changed = j.changed || j.result.Saved != ""; err != nil && j.result.Saved != "" {
		return fmt.Errorf("%w\nSome pages may be half written: run again before you start the server", err)
	} else if err != nil || len(earlier.Folders) == 0 {
		return err
	}
	for _, o := range outcomes {
		if o.Err != nil && slices.ContainsFunc(earlier.Suspects, func(s rebuild.Suspect) bool { return s.ForkID == o.ForkID && s.First >= o.First && s.First < o.End }) {
			return nil
		}
	}
	j.changed = true
	return r.Finish(ctx, earlier)
}

// conclude fills in the result, and refuses a run that has done nothing where something is or may be wrong.
func (j *job) conclude(ctx context.Context, outcomes []*rebuild.Outcome, found findings) error {
	slices.SortStableFunc(outcomes, func(a, b *rebuild.Outcome) int { return cmp.Or(a.Compare(b.ForkID), cmp.Compare(a.First, b.First)) })
	cause := j.report(ctx, outcomes)
	switch res, unchecked := &j.result, found.unchecked; {
	case len(res.Repaired) == 0 && len(res.Left) > 0:
		return cmp.Or(failure.KindOf(cause), failure.Refused).Mark(errLeft(res.Left))
	case len(res.Repaired) == 0 && len(j.Pages) > 0 && unchecked == nil:
		return j.checkNamedExist()
	case unchecked != nil && len(res.Repaired) == 0:
		return fmt.Errorf("no page is damaged, but a file may be missing or cut short, which cannot be checked: %w", unchecked)
	case unchecked != nil:
		j.Warn(fmt.Sprintf("a file that is missing or cut short may have gone unnoticed: %v", unchecked))
	case found.unread && len(res.Repaired) == 0:
		return failure.MissingData.Errorf("no page is damaged, but some catalogs cannot be read (databases: %q): pgahead scan --list says why. For a lost pg_filenode.map or directory, restore the cluster from a backup", found.unreadNames)
	}
	return nil
}

// isLogged reports whether a fork is one whose pages the WAL accounts for.
func isLogged(fork wal.Fork) bool { return fork == wal.MainFork || fork == wal.InitFork }
