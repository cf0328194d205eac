package report

import "math"

// A Field is a column and the way to fill it from what a row describes.
type Field[T any] struct {
	Column
	Value func(T) any
}

// NewField returns a field. One without a title appears only in JSON.
func NewField[T any](key, title string, format Format, value func(T) any) Field[T] {
	return Field[T]{Column{Key: key, Title: title, Format: format}, value}
}

// Constant returns a field for JSON alone that is the same in each row.
func Constant[T any](key string, value any) Field[T] {
	return NewField(key, "", Plain, func(T) any { return value })
}

// Measured returns a brief field that is empty where the figure is not known.
func Measured[T any](key, title string, format Format, of func(T) Estimate) Field[T] {
	return Field[T]{Column{Key: key, Title: title, Format: format, Brief: true}, func(row T) any {
		if estimate := of(row); !math.IsNaN(estimate.Mean) {
			return estimate
		}
		return nil
	}}
}

// Tabulate appends a table with a row for each of rows.
func Tabulate[T any](r *Report, title string, fields []Field[T], rows []T) *Table {
	table := r.AddTable(title)
	for _, f := range fields {
		table.Columns = append(table.Columns, f.Column)
	}
	for _, row := range rows {
		values := make([]any, len(fields))
		for i, f := range fields {
			values[i] = f.Value(row)
		}
		table.Add(values...)
	}
	return table
}
