package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// scanSummary is the JSON result of a scan.
type scanSummary struct {
	Rows          int64         `json:"rows"`
	IndexOnlyRows int64         `json:"index_only_rows"`
	SkippedPages  int64         `json:"skipped_pages"`
	SkippedRows   int64         `json:"skipped_rows"`
	SkippedParts  int64         `json:"skipped_parts"`
	OtherLostRows int64         `json:"other_lost_rows,omitempty"`
	Seconds       float64       `json:"seconds"`
	Buffers       []scanBuffers `json:"buffers"`
	IO            ioSummary     `json:"io"`
}

// scanBuffers is what a scan read of one kind of page.
type scanBuffers struct {
	Of           string  `json:"of"`
	Hit          int64   `json:"hit"`
	Read         int64   `json:"read"`
	IOs          int64   `json:"ios"`
	MeanIOBytes  int64   `json:"mean_io_bytes"`
	Waits        int64   `json:"waits"`
	IOSeconds    float64 `json:"io_seconds"`
	MeanDistance float64 `json:"mean_distance"`
	MaxDistance  int     `json:"max_distance"`
}

func summarizeScan(r scan.Result, engine *aio.Engine, elapsed time.Duration) scanSummary {
	summary := scanSummary{r.Rows, r.FromIndex, r.SkippedPages, r.SkippedRows, r.SkippedParts, r.OtherLost, elapsed.Seconds(), nil, summarizeIO(engine)}
	add := func(of string, s readstream.Stats) {
		summary.Buffers = append(summary.Buffers, scanBuffers{
			of, s.Hits, s.Reads, s.IOs, int64(s.MeanIOSize() * page.Size), s.Waits, s.IOTime.Seconds(), s.MeanDistance(), s.MaxDistance,
		})
	}
	names := []string{"table", "index", "toast", "visibility map"}
	var total readstream.Stats
	for i, s := range []readstream.Stats{r.Table, r.Index, r.Toast, r.VisibilityMap} {
		if total.Add(s); s.Blocks > 0 {
			add(names[i], s)
		}
	}
	add("total", total)
	add("catalogs", r.Catalog)
	return summary
}

func (a *app) reportScan(s scanSummary, f *scanFlags) error {
	err := a.result(s, func(w io.Writer) {
		if f.request.Count {
			fmt.Fprintln(w, s.Rows)
		}
	})
	if err != nil || !f.explain || a.json {
		return err
	}
	w := tabwriter.NewWriter(a.stderr, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(w, "buffers\thit\tread\tI/Os\tmean size\twaits\tI/O time\tlook-ahead distance\t")
	for _, b := range s.Buffers {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%s\t%d\t%.1f ms\t%.1f mean, %d max\t\n",
			b.Of, b.Hit, b.Read, b.IOs, units.Size(b.MeanIOBytes), b.Waits, b.IOSeconds*1000, b.MeanDistance, b.MaxDistance)
	}
	fmt.Fprintf(w, "%s, %d from the index alone; I/O method %s; total time %.1f ms\n",
		units.Count(s.Rows, "row"), s.IndexOnlyRows, s.IO.Method, s.Seconds*1000)
	return w.Flush()
}

func (a *app) reportList(databases []scan.Database, damage []string) error {
	return a.verdict(map[string]any{"databases": databases, "damage": damage}, func(out io.Writer) {
		w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		defer w.Flush()
		line := func(indent, name string, bytes int64, kind ...string) {
			fmt.Fprintf(w, "%s%s\t%10s\t%s\n", indent, quote.Printable(name), units.Size(bytes), strings.Join(kind, " "))
		}
		for _, db := range databases {
			line("", db.Name, db.Bytes, append(wordIf(db.Unreadable != "", "unreadable"), "database,", db.Encoding)...)
			for _, t := range db.Tables {
				line("  ", t.Name, t.Bytes, append(wordIf(t.Unlogged, "unlogged"), t.Kind)...)
				for _, x := range t.Indexes {
					kind := append(wordIf(!x.Valid, "invalid"), wordIf(x.Partial, "partial")...)
					line("    ", x.Name, x.Bytes, append(append(kind, wordIf(x.Btree, "B-tree")...), "index")...)
				}
			}
		}
	}, len(damage))
}

func wordIf(condition bool, word string) []string {
	if condition {
		return []string{word}
	}
	return nil
}
