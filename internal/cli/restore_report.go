package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/recovery"
)

type restoreSummary struct {
	Backup        string `json:"backup"`
	RepoBytesRead int64  `json:"repo_bytes_read"`
	Files         int64  `json:"files,omitempty"`
	Bytes         int64  `json:"backup_bytes,omitempty"`
	Resumed       bool   `json:"resumed"`
	recoverySummary
	DamagedObjects []restore.DamagedObject `json:"damaged_objects,omitempty"`
	DamagedPages   []basefiles.DamagedPage `json:"problems,omitempty"`
	Unlisted       int64                   `json:"unlisted_problems,omitempty"`
}

// restoreReport is a result, with what else its description needs.
type restoreReport struct {
	restore.Result
	dir     string
	changes []string
	partial bool // with -d
}

func (r restoreReport) asRecovery(source *backupSource, took time.Duration) recoveryReport {
	return recoveryReport{changes: r.changes, took: took, Result: recovery.Result{
		Ending: recovery.Ending(r.Ending), StartLSN: r.StartLSN, EndLSN: r.End, Timeline: r.Timeline,
		Records: r.Records, PagesWritten: r.PagesWritten, FirstCommit: r.FirstCommit, LastCommit: r.LastCommit,
		Target: r.Target, TargetReached: r.TargetReached, ServerBytes: r.ServerBytes, LastFetch: r.LastFetch, BeforeStart: r.BeforeStart,
		Method: source.Engine.Method(), IO: source.Engine.Stats(), Plan: (*recovery.Plan)(r.Plan),
	}}
}

func (r restoreReport) summary(source *backupSource, took time.Duration) restoreSummary {
	return restoreSummary{
		Backup: r.Backup.Label, RepoBytesRead: source.repository.Store.BytesRead(), Files: r.Files.Files, Bytes: r.Files.Bytes, Resumed: r.Resumed,
		recoverySummary: r.asRecovery(source, took).summary(),
		DamagedObjects:  r.Damage.Objects, DamagedPages: r.Damage.Pages, Unlisted: r.Damage.Unlisted,
	}
}

func (a *app) reportRestore(r restoreReport, source *backupSource, took time.Duration) (err error) {
	s, recovered := r.summary(source, took), r.asRecovery(source, took)
	if s.Plan != nil {
		return a.verdict(s, func(w io.Writer) {
			fmt.Fprintf(w, "%-24s%s, %s in %s\n", "Backup:", quote.Printable(s.Backup), units.Size(s.Bytes), units.Count(s.Files, "file"))
			s.printPlan(w)
		}, len(s.Plan.Obstacles))
	}
	if recovered.dir, err = datadir.Open(r.dir); err != nil {
		return err
	}
	a.warnOfSteps(r.BeforeStart)
	return a.verdict(s, func(w io.Writer) {
		s.print(w)
		if settings, err := conf.Load(recovered.dir.Path, ""); err == nil && recovered.dir.Has(datadir.StandbySignal) && r.Target == "" && settings.String("primary_conninfo") == "" {
			fmt.Fprintln(w, "To stream from the primary, set primary_conninfo: the backup has none.")
		}
		printDamage(w, &r.Damage)
		fmt.Fprintln(w, recovered.nextStep())
		if r.partial {
			fmt.Fprintln(w, "Beside the original server it needs another port: add -o '-p 5433'. pg_dump --table then takes a table out.")
		}
	}, r.Damage.Count())
}

func (s *restoreSummary) print(w io.Writer) {
	fmt.Fprintf(w, "Restored the backup %s and %s of WAL, from %s to %s, in %.2f s.\n", quote.Printable(s.Backup), units.Size(s.WALBytes), s.StartLSN, s.EndLSN, s.Seconds)
	fmt.Fprintf(w, "Read %s from the repository, and wrote %s.\n", units.Size(s.RepoBytesRead), units.Size(s.IO.BytesWritten))
	s.printReach(w)
	if s.Ending == recovery.Promoted {
		fmt.Fprintf(w, "Promoted to timeline %d, and the server has nothing to redo.\n", s.Timeline)
	} else {
		fmt.Fprintf(w, "The server replays the last %s and %s.\n", units.Size(s.ServerBytes), s.serverEnding(true))
	}
}

func printDamage(w io.Writer, d *restore.Damage) {
	for _, o := range d.Objects {
		fmt.Fprintf(w, "Damaged: %s %s\n", quote.Printable(o.Object), quote.Printable(o.Problem))
	}
	for _, p := range d.Pages {
		fmt.Fprintf(w, "Damaged: block %d of %s: %s\n", p.Block, quote.Printable(p.File), p.Reason)
	}
	if d.Unlisted > 0 {
		fmt.Fprintf(w, "Damaged: %s\n", units.Count(d.Unlisted, "further page"))
	}
}
