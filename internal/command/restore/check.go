package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Stale is the kind of finding for a last commit that is too old.
const Stale failure.Kind = "stale"

// Finding is a reason why a restore would not give all that it should.
type Finding struct {
	Kind    failure.Kind `json:"kind"`
	Backup  string       `json:"backup,omitempty"`
	Message string       `json:"message"`
}

// Span is a stretch of moments to which a backup has been seen to restore.
type Span struct {
	Backup   string       `json:"backup"`
	Timeline wal.Timeline `json:"timeline"`
	Start    wal.LSN      `json:"start_lsn"`
	End      wal.LSN      `json:"end_lsn"`
	From     time.Time    `json:"from,omitzero"`
	// To is the last commit, or the backup's own moment if none follows.
	To time.Time `json:"to"`
}

// Verdict is what Check found. Its Result is that of the backup which a restore would use.
type Verdict struct {
	Result
	Findings []Finding
	// Safe lists the spans that can be recovered to, the latest first.
	Safe []Span
	// Unchecked names what had no checksum to check.
	Unchecked []string
	TempBytes int64
}

// Check does a restore and keeps nothing. If the backup is at fault it goes on to
// older ones, until one restores. An error says that it could not tell.
func Check(ctx context.Context, opt Options, maxAge time.Duration) (v Verdict, err error) {
	for first := true; ; first = false {
		j, err := newScratchJob(&Request{Options: opt, KeepDamaged: true})
		if err != nil {
			return v, err
		}
		c := checker{Verdict: &v, job: j}
		err = c.judge(j.eachBackup(ctx, c.check))
		v.TempBytes = max(v.TempBytes, spaceUsed(j.to.path)+c.unpacked)
		if first {
			v.Result = j.result
			c.checkLaterBackups()
		}
		if err = errors.Join(err, j.to.discard(ctx)); err != nil && (first || ctx.Err() != nil) {
			return v, err
		}
		var blame []string
		for _, o := range j.result.Damage.Objects {
			blame = append(blame, o.Object)
		}
		older, ok := j.olderThan(j.result.Backup, strings.Join(blame, " "))
		if !c.backupFailed || !ok || first && opt.Backup != "" || j.to.holdsOnlyCopy {
			break
		}
		opt.Backup = older.Label
	}
	if len(v.Safe)+len(v.Findings) == 0 {
		v.find(failure.Inconsistent, v.Backup.Label, "the replay ended before the backup was consistent")
	} else if len(v.Safe) > 0 && maxAge > 0 && time.Since(v.Safe[0].To) > maxAge {
		v.find(Stale, "", fmt.Sprintf("the last commit that can be recovered is %v old, more than %v: check that WAL is being archived, and that the cluster has committed anything since",
			time.Since(v.Safe[0].To).Round(time.Second), maxAge))
	}
	return v, nil
}

func (v *Verdict) find(kind failure.Kind, backup, message string) {
	if f := (Finding{kind, backup, message}); !slices.Contains(v.Findings, f) {
		v.Findings = append(v.Findings, f)
	}
}

// IsFinding reports whether an error speaks against the repository, and not against
// the request or this machine.
func IsFinding(err error) bool {
	_, local := errors.AsType[syscall.Errno](err)
	_, unreachable := errors.AsType[*blob.AccessError](err)
	switch failure.KindOf(Classify(err)) {
	case failure.DamagedBackup, failure.DamagedWAL, failure.ForeignWAL, failure.EndInDoubt, failure.Inconsistent,
		failure.MissingData, failure.TargetNotReached, failure.Unsupported, failure.NotDataDirectory:
		return !unreachable
	case "":
		return err != nil && !local
	}
	return false
}

// checker is Check's work on one choice of backup.
type checker struct {
	*Verdict
	job *job
	// backupFailed says that an older backup may do better.
	backupFailed bool
	// unpacked is what the backup has kept in temporary files of its own.
	unpacked int64
}

func (c *checker) check(a *attempt, ctx context.Context) error {
	c.backupFailed = true
	err := a.prepareScratch(ctx, basefiles.Discard, nil)
	if b, ok := a.backup.(fileset.Temp); ok {
		c.unpacked = max(c.unpacked, b.TempBytes())
	}
	if err != nil {
		return err
	} else if err := a.checkMapped(); err != nil {
		return err
	}
	cfg := a.replayConfig()
	cfg.Salvage = true
	report, err := replay.Run(ctx, cfg)
	if a.result.Report = report; err != nil && !IsFinding(err) {
		return err
	} else if report.Flushed {
		err = cmp.Or(a.findDamage(ctx), err)
	}
	if report.Flushed && err == nil {
		if err := a.checkTablespaces(ctx); err != nil {
			return err
		}
	}
	sound := report.Flushed && report.Consistent && a.result.Damage.Count() == 0
	if c.backupFailed = !sound && (report.Flushed || !report.Consistent); sound {
		c.Safe = append(c.Safe, Span{a.info.Label, report.Timeline, report.BackupDone, report.End, a.info.Ended.UTC(),
			cmp.Or(report.LastCommit, time.Unix(a.start.Checkpoint.Time, 0)).UTC()})
		c.noteUnchecked(a)
	}
	if failure.KindOf(err) == failure.DamagedWAL && len(c.Findings) == 0 {
		return errors.Join(c.judge(err), c.checkRest(ctx, a, report.End))
	}
	return err
}

// checkMapped finds what keeps a restore from linking a tablespace, since a check links none.
func (a *attempt) checkMapped() error {
	text, err := os.ReadFile(a.to.join(backup.MapFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	mapped, err := backup.ParseTablespaceMap(text)
	for _, m := range mapped {
		if filepath.IsAbs(m.Path) && !slices.ContainsFunc(a.backup.Tablespaces(), func(t backup.Tablespace) bool { return t.OID == m.OID }) {
			return repo.Damaged("the backup "+a.info.Label, "lacks tablespace %d, which its %s names", m.OID, backup.MapFile)
		}
	}
	return err
}

// judge turns the damage so far and an error into findings, and returns an error that is none.
func (c *checker) judge(err error) error {
	label, damage := c.job.result.Backup.Label, &c.job.result.Damage
	damage.add(Damage{Objects: c.job.to.journal.damage.Objects})
	problems := map[string]int{} // a bundle has one for each of its files
	for _, o := range damage.Objects {
		problems[o.Object]++
	}
	for _, o := range damage.Objects {
		switch count := problems[o.Object]; {
		case count == 1:
			c.find(failure.DamagedBackup, label, o.Object+" "+o.Problem)
		case count > 1:
			c.find(failure.DamagedBackup, label, fmt.Sprintf("%s %s (one of its %d problems)", o.Object, o.Problem, count))
		}
		delete(problems, o.Object)
	}
	for _, p := range damage.Pages {
		c.Findings = append(c.Findings, Finding{failure.DamagedBackup, label, fmt.Sprintf("block %d of %s: %s", p.Block, p.File, p.Reason)})
	}
	if err = Classify(err); IsFinding(err) && len(damage.Objects) > 0 && strings.Contains(err.Error(), c.job.to.join(datadir.HiddenControl)) {
		return nil // the damage has taken pg_control, and the temporary copy tells nobody anything
	}
	noBackups := failure.KindOf(err) == failure.NoBackup && (len(c.job.backups) == 0 || c.job.req.Backup == "")
	if !IsFinding(err) && !noBackups {
		return err
	}
	kind := cmp.Or(failure.KindOf(err), failure.Failed)
	if kind == failure.DamagedWAL {
		label = ""
	}
	c.find(kind, label, err.Error())
	return nil
}

// checkLaterBackups reports those that a restore has to pass over.
func (c *checker) checkLaterBackups() {
	for _, b := range slices.Backward(c.job.backups) {
		if b.Label == c.Backup.Label || c.job.req.Backup != "" {
			return
		} else if b.Problem != nil {
			c.find(failure.DamagedBackup, b.Label, unusable(b).Error())
		}
	}
}

// checkRest reads the WAL behind damage, for more.
func (c *checker) checkRest(ctx context.Context, a *attempt, broken wal.LSN) error {
	log, size := a.start.Log, a.dir.Control.SegmentSize
	// The first segment that follows may be the one that has been reported.
	for first := true; ; first = false {
		later, err := a.hand.Sources.Later(ctx, log.History.At(size.Start(broken)+2*wal.LSN(size)-1), size.Start(broken))
		if err != nil || len(later) == 0 {
			return err
		}
		broken, err = log.ReadOn(ctx, later[0])
		_, gap := errors.AsType[*wal.DamageError](err)
		switch {
		case err == io.EOF:
			return nil
		case !walcursor.Mendable(err):
			return err
		case !first || gap || broken > later[0]:
			c.find(failure.DamagedWAL, "", err.Error())
		}
	}
}

// maxUnchecked bounds the files that are named for having no checksum.
const maxUnchecked = 1000

func (c *checker) noteUnchecked(a *attempt) {
	if !a.dir.Control.Checksums {
		c.Unchecked = append(c.Unchecked, "the pages: the cluster has no data checksums")
	}
	names := a.files.Totals.Unchecked
	if len(names) > maxUnchecked {
		names = append(names[:maxUnchecked:maxUnchecked], fmt.Sprintf("%d more files", len(names)-maxUnchecked))
	}
	c.Unchecked = append(c.Unchecked, names...)
}

// spaceUsed adds up the blocks of the files below a directory.
func spaceUsed(root string) (bytes int64) {
	_ = filepath.WalkDir(root, func(_ string, e fs.DirEntry, err error) error { // a figure for the report alone
		if err != nil {
			return nil
		}
		if info, err := e.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}
