package report

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/pgahead/pgahead/internal/sys/quote"
)

// WriteText prints the report as aligned tables.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n%s\n", quote.Printable(r.Title), quote.Printable(r.Machine.String()))
	for _, t := range r.Tables {
		fmt.Fprintf(&b, "\n%s\n", quote.Printable(t.Title))
		writeGrid(&b, t.cells(true))
	}
	if len(r.Notes) > 0 {
		b.WriteByte('\n')
	}
	for _, note := range r.Notes {
		fmt.Fprintln(&b, quote.Printable(note))
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func writeGrid(b *strings.Builder, grid [][]cell) {
	widths := make([]int, len(grid[0]))
	for _, row := range grid {
		for i := range row {
			row[i].Text = quote.Printable(row[i].Text)
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i].Text))
		}
	}
	for _, row := range grid {
		var line strings.Builder
		for i, c := range row {
			width := widths[i]
			if !c.Numeric {
				width = -width
			}
			fmt.Fprintf(&line, "  %*s", width, c.Text)
		}
		fmt.Fprintln(b, strings.TrimRight(line.String(), " "))
	}
}
