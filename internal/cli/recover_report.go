package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/quote"
	"github.com/pgahead/pgahead/internal/units"
	"github.com/pgahead/pgahead/recovery"
	"github.com/pgahead/pgahead/wal"
)

type recoverySummary struct {
	Ending        recovery.Ending `json:"ending"`
	StartLSN      wal.LSN         `json:"start_lsn"`
	EndLSN        wal.LSN         `json:"end_lsn"`
	Timeline      wal.Timeline    `json:"timeline"`
	Records       int64           `json:"records"`
	WALBytes      int64           `json:"wal_bytes"`
	PagesWritten  int64           `json:"pages_written"`
	FirstCommit   time.Time       `json:"first_commit,omitzero"`
	LastCommit    time.Time       `json:"last_commit,omitzero"`
	Target        string          `json:"target,omitempty"`
	TargetReached bool            `json:"target_reached"`
	ServerBytes   int64           `json:"server_replay_bytes"`
	Seconds       float64         `json:"seconds"`
	IO            ioSummary       `json:"io"`
	Plan          *planSummary    `json:"plan,omitempty"`
}

type planSummary struct {
	Timelines  []branchSummary `json:"timelines"`
	Paths      []string        `json:"outside_paths"`
	Pages      int64           `json:"pages_to_write"`
	SpaceBytes int64           `json:"space_needed_bytes"`
	Obstacles  []string        `json:"obstacles"`
}

type branchSummary struct {
	Timeline wal.Timeline `json:"timeline"`
	Start    wal.LSN      `json:"start_lsn"`
}

func (a *app) reportRecovery(dir *datadir.Dir, r recovery.Result, took time.Duration) error {
	s := recoverySummary{
		r.Ending, r.StartLSN, r.EndLSN, r.Timeline, r.Records, int64(r.EndLSN - r.StartLSN), r.PagesWritten,
		r.FirstCommit.UTC(), r.LastCommit.UTC(), r.Target, r.TargetReached, r.ServerBytes, took.Seconds(),
		ioSummary{r.Method.String(), r.IO.Reads, r.IO.Writes, r.IO.BytesRead, r.IO.BytesWritten}, nil,
	}
	if r.Plan == nil {
		return a.result(s, func(w io.Writer) { s.print(w, dir) })
	}
	s.Plan = &planSummary{Paths: append([]string{}, r.Plan.Paths...), Pages: r.Plan.Pages, SpaceBytes: r.Plan.SpaceBytes, Obstacles: []string{}}
	for _, b := range r.Plan.Timelines {
		s.Plan.Timelines = append(s.Plan.Timelines, branchSummary(b))
	}
	for _, err := range r.Plan.Obstacles {
		s.Plan.Obstacles = append(s.Plan.Obstacles, err.Error())
	}
	if err := a.result(s, s.printPlan); err != nil || len(s.Plan.Obstacles) == 0 {
		return err
	}
	return errFound
}

func commitTime(t time.Time) string {
	if t.IsZero() {
		return "none"
	}
	return t.Format("2006-01-02 15:04:05.000000-07")
}

func (s *recoverySummary) print(w io.Writer, dir *datadir.Dir) {
	start := "Next: start the server, as with pg_ctl -D " + quote.Printable(dir.Path) + " start"
	if s.Ending == recovery.NothingToDo {
		fmt.Fprintf(w, "Nothing to do: there is no WAL to replay.\n%s\n", start)
		return
	}
	verb := "Replayed"
	if s.Ending == recovery.NoCheckpoint {
		verb = "Read"
	}
	fmt.Fprintf(w, "%s %s (%s of WAL) from %s to %s in %.2f s.\n", verb, units.Count(s.Records, "record"), units.Size(s.WALBytes), s.StartLSN, s.EndLSN, s.Seconds)
	fmt.Fprintf(w, "Wrote %s. I/O by %s: %s (%s), %s (%s).\n", units.Count(s.PagesWritten, "page"), s.IO.Method,
		units.Count(s.IO.Reads, "read"), units.Size(s.IO.BytesRead), units.Count(s.IO.Writes, "write"), units.Size(s.IO.BytesWritten))
	if !s.LastCommit.IsZero() {
		fmt.Fprintf(w, "The last commit was at %s.\n", commitTime(s.LastCommit))
	}
	if s.TargetReached {
		fmt.Fprintf(w, "Reached the target: %s.\n", quote.Printable(s.Target))
	}
	switch s.Ending {
	case recovery.Finished:
		fmt.Fprintln(w, "Recovery is complete, and the server has nothing to redo.")
	case recovery.Promoted:
		fmt.Fprintf(w, "Promoted to timeline %d, and the server has nothing to redo.\n", s.Timeline)
	default:
		if s.Ending == recovery.NoCheckpoint {
			fmt.Fprint(w, "Nothing to do without --promote: the WAL holds no later checkpoint. ")
		}
		then := "ends recovery"
		if s.Target != "" {
			then = "does at the target what recovery_target_action says"
		} else if dir.Has(datadir.StandbySignal) {
			then = "goes on as a standby"
		}
		fmt.Fprintf(w, "The server replays the last %s and %s.\n", units.Size(s.ServerBytes), then)
	}
	fmt.Fprintln(w, start)
}

func (s *recoverySummary) printPlan(w io.Writer) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(w, "%-24s%s\n", label+":", fmt.Sprintf(format, args...))
	}
	line("WAL", "%s to %s, %s in %s", s.StartLSN, s.EndLSN, units.Size(s.WALBytes), units.Count(s.Records, "record"))
	var timelines, paths []string
	for i, b := range s.Plan.Timelines {
		if timelines = append(timelines, fmt.Sprint(b.Timeline)); i > 0 {
			timelines[i] += " from " + b.Start.String()
		}
	}
	line("Timelines", "%s", strings.Join(timelines, ", "))
	line("First commit", "%s", commitTime(s.FirstCommit))
	line("Last commit", "%s", commitTime(s.LastCommit))
	switch {
	case s.Target == "":
		line("Target", "the end of WAL")
	case s.TargetReached:
		line("Target", "%s, which is reached", quote.Printable(s.Target))
	default:
		line("Target", "%s, which cannot be reached with this WAL", quote.Printable(s.Target))
	}
	for _, path := range s.Plan.Paths {
		paths = append(paths, quote.Printable(path))
	}
	if len(paths) == 0 {
		paths = []string{"none"}
	}
	line("Paths outside", "%s", strings.Join(paths, ", "))
	line("Pages to write", "%d (%s)", s.Plan.Pages, units.Size(s.Plan.Pages*8192))
	line("Space needed", "%s", units.Size(s.Plan.SpaceBytes))
	line("Left for the server", "%s of WAL", units.Size(s.ServerBytes))
	if len(s.Plan.Obstacles) == 0 {
		line("Gaps and obstacles", "none")
		line("Ending", "%s", strings.ReplaceAll(string(s.Ending), "_", " "))
	}
	for _, obstacle := range s.Plan.Obstacles {
		line("Would stop", "%s", strings.ReplaceAll(obstacle, "\n", "\n"+strings.Repeat(" ", 24)))
	}
	fmt.Fprintln(w, "This was a dry run: nothing was changed.")
}
