package indexbench

import (
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/page"
)

// results turns samples into the report's tables.
type results struct {
	*report.Report
	capped      bool
	readAheadKB int

	tables map[string]*report.Table // by title
	memory *report.Table
}

func newResults(r *report.Report, capped bool) *results {
	return &results{Report: r, capped: capped, tables: map[string]*report.Table{}}
}

// tableFor returns the table that a query's rows go in.
func (r *results) tableFor(q query) *report.Table {
	title := fmt.Sprintf("Range scans of the %s table, scale %d", q.layout, q.scale)
	if q.limit > 0 {
		title = fmt.Sprintf("Scans with a limit of the %s table, scale %d, %s", q.layout, q.scale, q.mode)
	}
	if r.capped {
		title += fmt.Sprintf(", read-ahead %d kB", r.readAheadKB)
	}
	if r.tables[title] != nil {
		return r.tables[title]
	}
	t := r.AddTable(title,
		report.Column{Key: "table"}, report.Column{Key: "scale"}, report.Column{Key: "read_ahead_kb"},
		report.Column{Key: "mode"}, report.Column{Key: "direction"}, report.Column{Key: "limit"},
		report.Column{Key: "scan", Title: "Scan"},
		report.Column{Key: "name", Title: "Contender"},
		report.Column{Key: "rows"},
		report.Column{Key: "seconds", Title: "Time", Format: report.Seconds},
		report.Column{Key: "speedup", Title: "Speed-up", Format: report.Factor},
		report.Column{Key: "backward_over_forward", Title: "Of forward", Format: report.Factor, Brief: true},
		report.Column{Key: "pages_read", Title: "Pages read"},
		report.Column{Key: "reads"},
		report.Column{Key: "device_reads", Title: "Device reads", Brief: true},
		report.Column{Key: "device_bytes_read", Title: "Device bytes", Format: report.Bytes, Brief: true},
		report.Column{Key: "peak_memory_bytes", Title: "Memory", Format: report.Bytes})
	t.Charts = []report.Chart{{X: "scan", Y: "seconds", Series: "name"}}
	r.tables[title] = t
	return t
}

func (e *entry) seconds() report.Estimate {
	return report.SummarizeBy(e.samples, func(s sample) float64 { return s.seconds })
}

func orNothing(n int64) any {
	if n == 0 {
		return nil
	}
	return n
}

func (r *results) addRace(entries []*entry) {
	for _, e := range entries {
		// The first entry for a query is the baseline, if it is a server's.
		var speedup, ofForward any
		base := entries[slices.IndexFunc(entries, func(other *entry) bool { return other.query == e.query })]
		if _, isServer := base.contender.(server); isServer && base != e {
			speedup = report.Ratio(base.seconds(), e.seconds())
		}
		if forward := entries[slices.IndexFunc(entries, func(other *entry) bool { return other.contender == e.contender })]; forward != e {
			ofForward = report.Ratio(e.seconds(), forward.seconds())
		}
		scan, last := fmt.Sprintf("%s, %s", e.mode, e.direction()), e.samples[len(e.samples)-1]
		if e.limit > 0 {
			scan = fmt.Sprint("limit ", e.limit)
		}
		r.tableFor(e.query).Add(string(e.layout), e.scale, r.readAheadKB, string(e.mode), e.direction(), orNothing(int64(e.limit)),
			scan, e.name(), last.rows, e.seconds(), speedup, ofForward, orNothing(last.pages), orNothing(last.reads),
			report.SummarizeBy(e.samples, func(s sample) float64 { return float64(s.device.Reads) }),
			report.SummarizeBy(e.samples, func(s sample) float64 { return float64(s.device.BytesRead) }),
			orNothing(last.peakBytes))
	}
	r.Notef("The server runs COPY of an index scan to /dev/null, in a session that has already planned it. " +
		"pgahead's time is that of its whole process, which reads the catalogs first; it formats its rows and discards them.")
	r.Notef("Pages read counts the table and the index. The device's figures count everything, other programs' reads too.")
	r.Notef("pgahead's rows were compared with the server's, byte for byte, in both directions.")
}

func (r *results) addMemory(t table, order string, s sample) {
	if r.memory == nil {
		r.memory = &report.Table{Title: "Exporting a whole table with direct I/O, once", Key: "memory", Columns: []report.Column{
			{Key: "table", Title: "Table"}, {Key: "scale", Title: "Scale"}, {Key: "read_ahead_kb"},
			{Key: "order", Title: "Order"}, {Key: "rows", Title: "Rows"},
			{Key: "bytes_read", Title: "Read", Format: report.Bytes},
			{Key: "seconds", Title: "Time", Format: report.Seconds},
			{Key: "peak_memory_bytes", Title: "Peak memory", Format: report.Bytes},
		}}
	}
	r.memory.Add(string(t.layout), t.scale, r.readAheadKB, order, s.rows, s.pages*page.Size, s.seconds, s.peakBytes)
}

func (r *results) finish() *report.Report {
	if r.memory != nil {
		r.Tables = append(r.Tables, r.memory)
	}
	return r.Report
}
