package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

// reportFlags say where a report goes.
type reportFlags struct {
	app  *app
	html string
}

func addReportFlags(a *app, cmd *cobra.Command) *reportFlags {
	f := &reportFlags{app: a}
	cmd.Flags().StringVar(&f.html, "html", "", "also write the result to `FILE` as a page with charts")
	return f
}

// run makes sure that the page can be written, measures, and prints the report,
// as JSON or with text. A report that comes with an error is printed too.
func (f *reportFlags) run(measure func() (*report.Report, error), text func(*report.Report, io.Writer) error) error {
	if err := checkWritable(f.html); err != nil {
		return refused(fmt.Errorf("%w; name a file that you can write with --html", err))
	}
	r, err := measure()
	if errors.As(err, new(bench.Refusal)) {
		err = refused(err)
	} else if errors.Is(err, bench.ErrDifferent) {
		err = withStatus(statusFound, err)
	}
	if r == nil {
		return err
	}
	r.Command = commandLine(os.Args[1:])
	// The buffered writer keeps any error for result to return.
	printed := f.app.result(r, func(w io.Writer) { _ = text(r, w) })
	return cmp.Or(f.writeHTML(r), printed, err)
}

// checkWritable tries a file, if one is named, and leaves it as it was.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	_, absent := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if absent != nil {
		err = os.Remove(path)
	}
	return errors.Join(err, file.Close())
}

func (f *reportFlags) writeHTML(r *report.Report) error {
	if f.html == "" {
		return nil
	}
	file, err := os.Create(f.html)
	if err != nil {
		return err
	}
	return errors.Join(r.WriteHTML(file), file.Close())
}

// commandLine spells a run so that it can be pasted into a shell.
func commandLine(args []string) string {
	line := "pgahead"
	for _, arg := range args {
		line += " " + quote.Shell(arg)
	}
	return line
}
