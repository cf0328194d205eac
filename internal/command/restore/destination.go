package restore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// commitInterval is how often finished files are made durable and put in the journal.
const commitInterval = time.Second

// destination is the directory that a job makes, with those outside that it links to.
type destination struct {
	req     *Request
	path    string
	fs      *durable.FS
	journal journal
	// scratch says that no server will use it: it has no journal file and no links.
	scratch bool
	// holdsOnlyCopy says that pg_wal may have files that a command has taken out of the archive.
	holdsOnlyCopy bool

	lock    *os.File
	made    []string // the directories that this run has made, outermost first
	oldMode fs.FileMode
	dirMode fs.FileMode // 0 until the first file has shown it
	spaces  func() []backup.Tablespace
	linked  map[wal.OID]bool

	stopCommitting func() error
}

func newDestination(req *Request, path string) *destination {
	return &destination{req: req, path: path, fs: durable.New(req.Engine, 0o600, 0o700), stopCommitting: func() error { return nil }}
}

// checkDestination refuses a directory that cannot be restored into. It changes nothing.
func checkDestination(req *Request) (*destination, error) {
	path, err := filepath.Abs(req.DataDir)
	if err != nil {
		return nil, err
	}
	d := newDestination(req, path)
	if d.has(datadir.RestoreJournal) {
		return d, nil
	}
	if err := d.checkEmpty(path); err != nil || req.WALDir == "" {
		return d, err
	}
	return d, d.checkPlace(req.WALDir, "--waldir")
}

// peekDestination is checkDestination, and reads any journal.
func peekDestination(req *Request) (*destination, error) {
	d, err := checkDestination(req)
	if err != nil || !d.has(datadir.RestoreJournal) {
		return d, err
	}
	file, err := os.Open(d.join(datadir.RestoreJournal))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return d, d.journal.read(file)
}

// openDestination takes a directory that is absent or empty, or holds an earlier run's journal.
func openDestination(ctx context.Context, req *Request) (*destination, error) {
	d, err := checkDestination(req)
	if err != nil {
		return nil, err
	}
	if err := d.makeDir(d.path); err != nil {
		return nil, fmt.Errorf("%w: make the directory, and give it to the user that PostgreSQL runs as", err)
	}
	if err = d.openJournal(ctx); err != nil {
		if d.close(); d.journal.file != nil && d.journal.size == 0 && d.journal.Format == 0 && d.checkEmpty(d.path) == nil {
			_ = d.fs.Remove(d.join(datadir.RestoreJournal)) // only tidiness: an empty journal counts as none
		}
		d.unmake()
		return nil, err
	}
	return d, nil
}

func (d *destination) join(name string) string { return filepath.Join(d.path, name) }

func (d *destination) has(name string) bool {
	_, err := os.Lstat(d.join(name))
	return err == nil
}

// published reports whether a server could start here.
func (d *destination) published() bool { return d.has(control.Path) }

func (d *destination) openJournal(ctx context.Context) (err error) {
	j, name := &d.journal, d.join(datadir.RestoreJournal)
	if d.lock, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600); err != nil {
		return err
	}
	if err := syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return failure.Running.Errorf("another pgahead is restoring into %s: wait for it to finish", d.path)
	}
	if j.file, err = d.fs.Open(name, os.O_RDWR); err != nil {
		return err
	}
	if err := j.load(ctx); err != nil {
		return err
	}
	same := j.Point == d.req.Point && j.Layout.equal(d.req.Layout) && (d.req.Backup == "" || j.backup == nil || j.backup.Label == d.req.Backup)
	// An earlier run may have fetched with a command that takes files out of the archive.
	d.holdsOnlyCopy = j.fetched && d.has("pg_wal")
	switch {
	case j.Format == 0 || d.published() && (!same || !j.merged):
		if err := d.checkEmpty(d.path); err != nil {
			return err
		}
	case same:
		return nil
	case j.files > 0 && !j.stopped:
		return failure.Usage.Errorf("%s holds an unfinished restore of the backup %s with other flags, which %s has: repeat that command to go on, or empty the directory and its tablespaces to begin another", d.path, j.backup.Label, name)
	default:
		d.req.Note("discarding the unfinished restore that had other flags")
	}
	return d.restart(ctx)
}

func (l Layout) equal(o Layout) bool {
	return l.Standby == o.Standby && l.WALDir == o.WALDir && maps.Equal(l.Tablespaces, o.Tablespaces) &&
		l.Database == o.Database && slices.Equal(l.Only, o.Only)
}

// restart empties the directory and begins a new journal.
func (d *destination) restart(ctx context.Context) error {
	// The journal must not vouch for files that are being removed.
	h := d.journal.header
	if d.journal.backup != nil {
		if err := d.journal.reset(ctx, h); err != nil {
			return err
		}
	}
	if err := d.clear(ctx); err != nil {
		return err
	}
	d.fs.Touch(d.join(datadir.RestoreJournal))
	return errors.Join(d.journal.reset(ctx, header{journalFormat, cmp.Or(h.ID, rand.Text()), d.req.Point, d.req.Layout}), d.sync(ctx))
}

// begin starts on a backup, or goes on with it.
func (d *destination) begin(ctx context.Context, b repo.Info) error {
	if err := d.stopCommitting(); err != nil {
		return err
	}
	if pinned := d.journal.backup; pinned == nil || !pinned.is(b) {
		if err := d.restart(ctx); err != nil {
			return err
		}
		if err := d.record(ctx, entry{Backup: &pinnedBackup{b.Label, b.SystemID, b.Start}}); err != nil {
			return err
		}
	}
	if err := d.reach(ctx, stageFetching, d.journal.fetched || d.req.RestoreCommand == ""); err != nil {
		return err
	}
	d.linked = map[wal.OID]bool{}
	d.commitRegularly(ctx)
	return nil
}

func (d *destination) commitRegularly(ctx context.Context) {
	stop, done := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for tick := time.Tick(commitInterval); err == nil; {
			select {
			case <-stop:
				done <- nil
				return
			case <-tick:
				err = d.journal.commit(context.WithoutCancel(ctx), d.sync)
			}
		}
		done <- err
	}()
	d.stopCommitting = sync.OnceValue(func() error {
		close(stop)
		return <-done
	})
}

// sync makes all that has been written durable.
func (d *destination) sync(ctx context.Context) error {
	if d.scratch {
		return nil
	}
	links, err := d.links()
	return errors.Join(err, d.fs.SyncFileSystems(ctx, append(links, d.path)...), d.fs.Sync(ctx))
}

func (d *destination) record(ctx context.Context, e entry) error {
	d.journal.note(e)
	return d.journal.commit(ctx, d.sync)
}

func (d *destination) reach(ctx context.Context, s stage, already bool) error {
	if already {
		return nil
	}
	return d.record(ctx, entry{Stage: s})
}

// finishLaying adds what the backup has no entries for.
func (d *destination) finishLaying(ctx context.Context) error {
	for _, t := range d.spaces() {
		if err := d.linkTablespace(ctx, t.OID); err != nil {
			return err
		}
	}
	signal := datadir.RecoverySignal
	if d.req.Standby {
		signal = datadir.StandbySignal
	}
	if err := d.fs.Stage(ctx, d.join(signal), nil); err != nil {
		return err
	}
	return d.reach(ctx, stageLaid, d.journal.laid && d.journal.lost == nil)
}

func (d *destination) choose(ctx context.Context) error {
	return d.reach(ctx, stageChosen, d.journal.chosen)
}

// The methods of basefiles.Destination that the journal answers.

func (d *destination) Path() string                            { return d.path }
func (d *destination) Laid(path string) bool                   { return d.journal.laid && !d.journal.lost[path] }
func (d *destination) Finished() map[string]basefiles.Suspects { return d.journal.finished }
func (d *destination) Merged(ctx context.Context) error {
	return d.reach(ctx, stageMerged, d.journal.merged)
}

func (d *destination) Lose(ctx context.Context, path string) error {
	return d.record(ctx, entry{Lost: path})
}

func (d *destination) Finish(path string, s basefiles.Suspects) {
	d.journal.note(entry{File: path, Suspects: s})
}

// publish lets a server start.
func (d *destination) publish(ctx context.Context) error {
	defer d.close()
	if err := d.stopCommitting(); err != nil {
		return err
	}
	if !d.published() {
		if err := errors.Join(d.journal.commit(ctx, d.sync), d.sync(ctx)); err != nil {
			return err
		}
		if err := d.fs.Rename(ctx, d.join(datadir.HiddenControl), d.join(control.Path)); err != nil {
			return err
		}
	}
	if err := d.removeMarkers(); err != nil {
		return err
	}
	return errors.Join(d.fs.Sync(ctx), d.fs.Remove(d.join(datadir.RestoreJournal)), d.fs.Sync(ctx))
}

// passing are the kinds of failure after which the same request may succeed.
var passing = []failure.Kind{"", failure.Interrupted, failure.NoSpace, failure.Unreachable, failure.LockLost}

// abandon ends a run that has failed. If the request was at fault and little has been
// done, it takes all of that back.
func (d *destination) abandon(ctx context.Context, cause error) error {
	defer d.close()
	ctx, j, kind := context.WithoutCancel(ctx), &d.journal, failure.KindOf(cause)
	stopErr, final := d.stopCommitting(), !slices.Contains(passing, kind)
	if kind == failure.Interrupted {
		cause = failure.Interrupted.Errorf("interrupted before the work was done")
	}
	worthKeeping := d.holdsOnlyCopy || d.published() || j.files > 0 || j.merged || j.backup != nil && !final
	if !worthKeeping {
		if err := cmp.Or(j.reset(ctx, j.header), d.clear(ctx)); err == nil && d.fs.Remove(d.join(datadir.RestoreJournal)) == nil {
			d.unmake()
			return refusal{cause}
		}
	}
	if final {
		j.note(entry{Stage: stageStopped})
	}
	if stopErr == nil {
		_ = j.commit(ctx, d.sync) // without these entries the next run only does more
	}
	next := "Remove the cause, and run the same command to go on"
	switch {
	case final:
		next = "The next restore into it goes on from there if it can"
	case kind == failure.NoSpace:
		next = "Make room, and run the same command to go on. With --dry-run it prints the space needed"
	case kind == failure.Interrupted:
		next = "Run the same command to go on"
	}
	return fmt.Errorf("%w\n%s is partly restored, and no server will start on it. %s", cause, d.path, next)
}

func (d *destination) close() {
	if d.journal.file != nil {
		d.journal.file.Close()
	}
	d.lock.Close()
}
