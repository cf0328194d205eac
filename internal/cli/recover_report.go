package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/recovery"
	"github.com/pgahead/pgahead/wal"
)

type recoverySummary struct {
	Streamed      bool            `json:"streamed,omitempty"`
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
	LastFetch     string          `json:"last_fetch,omitempty"`
	Rescued       int             `json:"rescued_files,omitempty"`
	Changes       []string        `json:"configuration_changes,omitempty"`
	BeforeStart   []string        `json:"before_start,omitempty"`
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

// recoveryReport is a result, with what else its description needs.
type recoveryReport struct {
	recovery.Result
	dir        *datadir.Dir
	configFile string
	changes    []string
	streamed   bool
	took       time.Duration
}

func (r recoveryReport) summary() recoverySummary {
	s := recoverySummary{
		Streamed: r.streamed, Ending: r.Ending, StartLSN: r.StartLSN, EndLSN: r.EndLSN, Timeline: r.Timeline,
		Records: r.Records, WALBytes: int64(r.EndLSN - r.StartLSN), PagesWritten: r.PagesWritten,
		FirstCommit: r.FirstCommit.UTC(), LastCommit: r.LastCommit.UTC(), Target: r.Target, TargetReached: r.TargetReached,
		ServerBytes: r.ServerBytes, Seconds: r.took.Seconds(), IO: newIOSummary(r.Method, r.IO),
		LastFetch: r.LastFetch, Changes: r.changes, BeforeStart: r.BeforeStart, Rescued: r.Rescued,
	}
	if r.Plan == nil {
		return s
	}
	s.Plan = &planSummary{Paths: append([]string{}, r.Plan.Paths...), Pages: r.Plan.Pages, SpaceBytes: r.Plan.SpaceBytes, Obstacles: []string{}}
	for _, b := range r.Plan.Timelines {
		s.Plan.Timelines = append(s.Plan.Timelines, branchSummary(b))
	}
	for _, err := range r.Plan.Obstacles {
		s.Plan.Obstacles = append(s.Plan.Obstacles, err.Error())
	}
	return s
}

func (a *app) warnOfSteps(beforeStart []string) {
	for _, step := range beforeStart {
		a.warnf("the server cannot take over yet: %s", step)
	}
}

func (a *app) reportRecovery(r recoveryReport) error {
	s := r.summary()
	a.warnOfSteps(r.BeforeStart)
	if r.Ending == recovery.SteppedAside {
		return a.result(s, func(w io.Writer) { fmt.Fprintln(w, "Stepped aside: starting the server loses no data.") })
	}
	if r.Plan == nil {
		return a.result(s, func(w io.Writer) {
			s.print(w, r.dir)
			fmt.Fprintln(w, r.nextStep())
		})
	}
	return a.verdict(s, s.printPlan, len(s.Plan.Obstacles))
}

func (r recoveryReport) nextStep() string {
	if len(r.BeforeStart) > 0 {
		return "The server cannot take over yet: first put right what the warnings name."
	}
	if manager, _ := r.dir.Manager(); manager != "" && r.dir.Has(datadir.StandbySignal) {
		return "Next: start the server, through " + manager + " if that manages this node."
	}
	settings, err := conf.Load(r.dir.Path, r.configFile)
	if err != nil || settings.StartCommand() == "" {
		return "Next: start the server."
	}
	return "Next: start the server, as with " + quote.Printable(settings.StartCommand())
}

// describeRescue continues a sentence that says that nothing was changed.
func describeRescue(files int) string {
	if files == 0 {
		return ""
	}
	return fmt.Sprintf(", except that pg_wal now has %s that restore_command could not deliver a second time", units.Count(files, "file"))
}

func commitTime(t time.Time) string {
	if t.IsZero() {
		return "none"
	}
	return t.Format("2006-01-02 15:04:05.000000-07")
}

func (s *recoverySummary) print(w io.Writer, dir *datadir.Dir) {
	if s.Ending == recovery.NothingToDo {
		fmt.Fprintln(w, "Nothing to do: there is no WAL to replay.")
		return
	}
	verb := "Replayed"
	if s.Ending == recovery.NoCheckpoint {
		verb = "Read"
	}
	fmt.Fprintf(w, "%s %s (%s of WAL) from %s to %s in %.2f s.\n", verb, units.Count(s.Records, "record"), units.Size(s.WALBytes), s.StartLSN, s.EndLSN, s.Seconds)
	fmt.Fprintf(w, "Wrote %s. I/O by %s: %s (%s), %s (%s).\n", units.Count(s.PagesWritten, "page"), s.IO.Method,
		units.Count(s.IO.Reads, "read"), units.Size(s.IO.BytesRead), units.Count(s.IO.Writes, "write"), units.Size(s.IO.BytesWritten))
	s.printReach(w)
	switch s.Ending {
	case recovery.Finished:
		fmt.Fprintln(w, "Recovery is complete, and the server has nothing to redo.")
	case recovery.Promoted:
		fmt.Fprintf(w, "Promoted to timeline %d, and the server has nothing to redo.\n", s.Timeline)
	default:
		standby := dir.Has(datadir.StandbySignal)
		if s.Ending == recovery.NoCheckpoint && s.Streamed {
			fmt.Fprint(w, "The WAL is in pg_wal, and holds no later checkpoint to go on from. ")
		} else if s.Ending == recovery.NoCheckpoint && standby {
			fmt.Fprint(w, "Nothing to do: the WAL at hand holds no later checkpoint to go on from. ")
		} else if s.Ending == recovery.NoCheckpoint {
			fmt.Fprint(w, "Nothing to do without --promote: the WAL holds no later checkpoint to go on from. ")
		}
		fmt.Fprintf(w, "The server replays the last %s and %s.\n", units.Size(s.ServerBytes), s.serverEnding(standby))
		if standby && !s.Streamed && s.LastFetch == "" && s.Target == "" {
			fmt.Fprintln(w, "pgahead read only pg_wal. If the standby is far behind, use --stream, or name its primary's archive with --archive or --restore-command.")
		}
	}
}

func (s *recoverySummary) printReach(w io.Writer) {
	if !s.LastCommit.IsZero() {
		fmt.Fprintf(w, "The last commit was at %s.\n", commitTime(s.LastCommit))
	}
	if s.TargetReached {
		fmt.Fprintf(w, "Reached the target: %s.\n", quote.Printable(s.Target))
	}
}

// serverEnding says what the server does when it has replayed what is left.
func (s *recoverySummary) serverEnding(standby bool) string {
	switch {
	case s.Target != "":
		return "does at the target what recovery_target_action says"
	case standby:
		return "goes on as a standby"
	}
	return "ends recovery"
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
	line("Pages to write", "%s (%s)", units.Number(s.Plan.Pages), units.Size(s.Plan.Pages*page.Size))
	line("Space needed", "%s", units.Size(s.Plan.SpaceBytes))
	line("Left for the server", "%s of WAL", units.Size(s.ServerBytes))
	if len(s.Plan.Obstacles) == 0 {
		line("Gaps and obstacles", "none")
		line("Ending", "%s", strings.ReplaceAll(string(s.Ending), "_", " "))
	}
	for _, obstacle := range s.Plan.Obstacles {
		line("Would stop", "%s", strings.ReplaceAll(obstacle, "\n", "\n"+strings.Repeat(" ", 24)))
	}
	fmt.Fprintf(w, "This was a dry run: nothing was changed%s.\n", describeRescue(s.Rescued))
}
