package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/cli/metrics"
	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
)

// checkFlags are those of restore --check.
type checkFlags struct {
	on          bool
	maxAge      time.Duration
	metricsFile string
}

func addCheckFlags(cmd *cobra.Command) *checkFlags {
	f, flags := new(checkFlags), cmd.Flags()
	flags.BoolVar(&f.on, "check", false, "do the whole restore and keep nothing; exit with 1 if anything is wrong")
	flags.Var(durationValue(&f.maxAge), "max-age", "with --check, fail if the last commit is older than this `DURATION`, such as 15m or 1d")
	flags.StringVar(&f.metricsFile, "metrics-file", "", "with --check, write the result to this `FILE` for Prometheus's textfile collector")
	checkFirst(cmd, func() (err error) {
		switch {
		case !f.on && (flags.Changed("max-age") || flags.Changed("metrics-file")):
			return errors.New("--max-age and --metrics-file need --check")
		case flags.Changed("max-age") && f.maxAge <= 0:
			return errors.New("--max-age must be more than zero")
		}
		for _, name := range []string{"pgdata", "dry-run", "standby", "waldir", "keep-damaged"} {
			err = errors.Join(err, atMostOne(cmd, "check", name))
		}
		return err
	})
	return f
}

type checkSummary struct {
	Passed bool `json:"passed"`
	restoreSummary
	Findings        []restore.Finding `json:"findings"`
	RecoverableTime time.Time         `json:"recoverable_time,omitzero"`
	Safe            []restore.Span    `json:"safe"`
	Unchecked       []string          `json:"unchecked"`
	TempBytes       int64             `json:"temp_bytes"`
}

// run writes the metrics whatever happens, so that a failure never leaves a pass standing.
func (f *checkFlags) run(a *app, cmd *cobra.Command, from *backupFlags, flags *ioFlags) error {
	var (
		s       checkSummary
		verdict restore.Verdict
		started = time.Now()
	)
	if f.metricsFile != "" {
		if err := metrics.CheckWritable(f.metricsFile); err != nil {
			return refused(err)
		}
	}
	source, err := from.open(a, cmd, flags, "checking")
	if err == nil {
		defer source.close()
		verdict, err = restore.Check(cmd.Context(), source.Options, f.maxAge)
		source.bar.finish()
		s.restoreSummary = restoreReport{Result: verdict.Result}.summary(source, time.Since(started))
	} else if kind := failure.KindOf(err); kind == failure.DamagedBackup {
		verdict.Findings, err = []restore.Finding{{Kind: kind, Message: err.Error()}}, nil
	}
	s.Ending, s.Passed, s.TempBytes = "checked", err == nil && len(verdict.Findings) == 0, verdict.TempBytes
	s.Findings, s.Safe, s.Unchecked = append([]restore.Finding{}, verdict.Findings...), append([]restore.Span{}, verdict.Safe...), append([]string{}, verdict.Unchecked...)
	if len(s.Safe) > 0 {
		s.RecoverableTime = s.Safe[0].To
	}
	if f.metricsFile != "" {
		result := metrics.Check{Passed: s.Passed, Findings: len(s.Findings), Recoverable: s.RecoverableTime, Took: time.Since(started), TempBytes: s.TempBytes}
		if err := result.WriteFile(f.metricsFile); err != nil {
			return failed(err)
		}
	}
	if err != nil && cmd.Context().Err() == nil {
		return refused(err)
	} else if err != nil {
		return err
	}
	return a.verdict(s, s.print, len(s.Findings))
}

func (s *checkSummary) print(w io.Writer) {
	if s.Backup != "" {
		fmt.Fprintf(w, "Checked the backup %s (%s) and %s of WAL in %.2f s, with %s of temporary space.\n",
			quote.Printable(s.Backup), units.Size(s.Bytes), units.Size(s.WALBytes), s.Seconds, units.Size(s.TempBytes))
	}
	for _, f := range s.Findings {
		for i, line := range strings.Split(f.Message, "\n") {
			fmt.Fprintf(w, "%-9s%s\n", []string{"Problem:", ""}[min(i, 1)], quote.Printable(line))
		}
	}
	if names := s.Unchecked; len(names) > 0 {
		const shown = 10
		if len(names) > shown {
			names = append(names[:shown:shown], "and more, which --json lists")
		}
		fmt.Fprintf(w, "There was no checksum for: %s.\n", quote.Printable(strings.Join(names, ", ")))
	}
	for _, span := range s.Safe {
		if span.To.Before(span.From) { // no commit follows the backup
			span.To = span.From
		}
		fmt.Fprintf(w, "Safe: from the end of the backup %s (%s) to %s (%s), on timeline %d.\n", quote.Printable(span.Backup), moment(span.From), commitTime(span.To), span.End, span.Timeline)
	}
	switch {
	case len(s.Safe) == 0:
		fmt.Fprintln(w, "Failed: no moment was shown to be recoverable.")
	case s.Passed:
		fmt.Fprintf(w, "Passed: the last moment that can be recovered is %s.\n", commitTime(s.RecoverableTime))
	default:
		fmt.Fprintf(w, "Failed: the last moment that can be recovered is %s.\n", commitTime(s.RecoverableTime))
	}
}
