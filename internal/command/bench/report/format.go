package report

import (
	"fmt"
	"math"
	"reflect"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/units"
)

// A Format says how people are shown a column's numbers. JSON has them in the
// base unit.
type Format int

// The formats.
const (
	Plain   Format = iota // three significant digits, or all those before the point
	Seconds               // s, ms or µs
	Bytes                 // kB, MB or GB, in powers of 1024 as PostgreSQL has them
	Rate                  // bytes a second
	Factor                // 2.50x
	Percent               // of a fraction: 0.25 is 25%
)

// unit returns the unit that suits a magnitude x, and its size in the base unit.
func (f Format) unit(x float64) (name string, size float64) {
	switch f {
	case Seconds:
		switch {
		case x == 0 || x >= 0.1:
			return " s", 1
		case x >= 1e-4:
			return " ms", 1e-3
		}
		return " µs", 1e-6
	case Bytes:
		name, size = " B", 1
		for _, larger := range []string{" kB", " MB", " GB", " TB"} {
			if x >= size*1024 {
				name, size = larger, size*1024
			}
		}
		return name, size
	case Rate:
		return " MB/s", 1 << 20
	case Factor:
		return "x", 1
	case Percent:
		return "%", 0.01
	}
	return "", 1
}

// Text formats a value of any type that [Table.Add] takes.
func (f Format) Text(value any) string {
	e, ok := numeric(value)
	switch {
	case value == nil || ok && !finite(e.Mean):
		return "-"
	case value == true:
		return "yes"
	case value == false:
		return "no"
	case !ok:
		return fmt.Sprint(value)
	}
	magnitude := math.Abs(e.Mean)
	if finite(e.CI95) {
		magnitude = max(magnitude, e.CI95)
	}
	name, size := f.unit(magnitude)
	mean, decimals := e.Mean/size, 0
	whole := mean == math.Trunc(mean) && (f == Plain || f == Bytes) && !finite(e.CI95)
	if magnitude != 0 && !whole {
		decimals = min(max(2-int(math.Floor(math.Log10(magnitude/size))), 0), 3)
	}
	text := units.Decimal(mean, decimals)
	if finite(e.CI95) {
		text += " ± " + units.Decimal(e.CI95/size, decimals)
	}
	return text + name
}

// numeric returns a number or an Estimate as an Estimate.
func numeric(value any) (Estimate, bool) {
	switch value := value.(type) {
	case Estimate:
		return value, true
	case fmt.Stringer:
		return Estimate{}, false
	}
	switch v := reflect.ValueOf(value); {
	case v.CanInt(), v.CanUint(), v.CanFloat():
		return Estimate{Mean: v.Convert(reflect.TypeFor[float64]()).Float(), CI95: math.NaN()}, true
	}
	return Estimate{}, false
}

// A cell is a formatted value.
type cell struct {
	Text    string
	Numeric bool
}

// cells formats the heading and rows of the columns that people see.
func (t *Table) cells(brief bool) [][]cell {
	grid := make([][]cell, 1+len(t.Rows))
	for i, c := range t.Columns {
		if c.Title == "" {
			continue
		}
		isNumeric := false
		for _, row := range t.Rows {
			_, ok := numeric(row[i])
			isNumeric = isNumeric || ok
		}
		grid[0] = append(grid[0], cell{c.Title, isNumeric})
		for j, row := range t.Rows {
			value := row[i]
			if e, ok := value.(Estimate); ok && brief && c.Brief {
				value = e.Mean
			}
			grid[j+1] = append(grid[j+1], cell{c.Format.Text(value), isNumeric})
		}
	}
	return grid
}

// String describes the machine in one line.
func (m Machine) String() string {
	parts := []string{m.System, strings.TrimSuffix(fmt.Sprintf("%d cores of %s", m.Cores, m.CPU), " of ")}
	if m.MemoryBytes > 0 {
		parts = append(parts, Bytes.Text(m.MemoryBytes)+" of memory")
	}
	if m.Storage != "" {
		parts = append(parts, m.Storage)
	}
	for _, version := range m.PostgreSQL {
		parts = append(parts, "PostgreSQL "+version)
	}
	return strings.Join(parts, "; ")
}
