// Package report holds a benchmark's results and prints them three ways: as
// text tables, as JSON, and as one offline HTML page with charts.
//
// A benchmark declares columns and adds rows:
//
//	t := r.AddTable("Direct reads",
//		report.Column{Key: "order", Title: "Order"},
//		report.Column{Key: "read_bytes", Title: "Read size", Format: report.Bytes},
//		report.Column{Key: "bytes_per_second", Title: "Throughput", Format: report.Rate})
//	t.Add("forward", 8192, report.Summarize(samples))
//	t.Charts = []report.Chart{{X: "read_bytes", Y: "bytes_per_second", Series: "order", Lines: true}}
package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// A Report is the outcome of one command.
type Report struct {
	Title   string
	Command string
	Started time.Time
	Machine Machine
	Tables  []*Table
	Notes   []string // whole sentences: conclusions and caveats
}

// Machine describes where a report was measured. Unknown fields are empty.
type Machine struct {
	System      string   `json:"system"`
	CPU         string   `json:"cpu"`
	Cores       int      `json:"cores"`
	MemoryBytes int64    `json:"memory_bytes"`
	Storage     string   `json:"storage"`
	PostgreSQL  []string `json:"postgresql,omitempty"`
}

// A Table is rows of values under typed columns.
type Table struct {
	Title   string
	Key     string // the JSON list that its rows join; "results" if empty
	Columns []Column
	Rows    [][]any
	Charts  []Chart
}

// NotInJSON is the Key of a table that only shows people what another holds.
const NotInJSON = "-"

// A Column names one value of each row.
type Column struct {
	Key    string // for JSON and charts, in snake_case, with the unit last
	Title  string // for people; a column without one appears only in JSON
	Format Format
	Brief  bool // in the text table, leave out an Estimate's interval
}

// A Chart plots one numeric column of its table against another column, which
// it takes as labels, evenly spaced in the order of the rows.
type Chart struct {
	X, Y   string // column keys
	Series string // key of a column whose values each get a colour; optional
	Lines  bool   // lines along X, in place of bars
}

// AddTable appends an empty table.
func (r *Report) AddTable(title string, columns ...Column) *Table {
	t := &Table{Title: title, Columns: columns}
	r.Tables = append(r.Tables, t)
	return t
}

// Notef appends a note, unless the report has it already.
func (r *Report) Notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.Notes, note) {
		r.Notes = append(r.Notes, note)
	}
}

// Add appends a row with one value for each column: a string, a bool, a number,
// an [Estimate], or nil for none.
func (t *Table) Add(values ...any) {
	if len(values) != len(t.Columns) {
		panic(fmt.Sprintf("report: %d values for the %d columns of %q", len(values), len(t.Columns), t.Title))
	}
	t.Rows = append(t.Rows, values)
}

func (t *Table) column(key string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.Key == key })
}

// MarshalJSON writes one object. Each row is an object in its table's list.
func (r *Report) MarshalJSON() ([]byte, error) {
	object := map[string]any{
		"title": r.Title, "command": r.Command, "started": r.Started.UTC().Format(time.RFC3339),
		"machine": r.Machine, "notes": append([]string{}, r.Notes...),
	}
	for _, t := range r.Tables {
		key := cmp.Or(t.Key, "results")
		if key == NotInJSON {
			continue
		}
		list, _ := object[key].([]map[string]any)
		for _, row := range t.Rows {
			entry := map[string]any{"table": t.Title}
			for i, value := range row {
				if x, ok := value.(float64); ok {
					value = orNull(x)
				}
				entry[t.Columns[i].Key] = value
			}
			list = append(list, entry)
		}
		object[key] = append([]map[string]any{}, list...)
	}
	return json.Marshal(object)
}
