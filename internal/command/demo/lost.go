package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/replay/target"
)

// Lost is the rows that the accident deleted, as they came out of the repository.
type Lost struct {
	Rows    []string // in COPY's text format
	Elapsed time.Duration
}

// bringBack does what scan --lost-by does.
func bringBack(ctx context.Context, from restore.Options, accident Accident) (lost Lost, err error) {
	start := time.Now()
	from.Point = restore.Point{Kind: target.XID, Value: fmt.Sprint(accident.XID), Exclusive: true}
	request := scan.Request{Database: "postgres", Table: "orders", Loss: new(scan.Loss)}
	e, err := restore.ExtractTable(ctx, from, &request, false)
	if err != nil {
		return lost, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	plan, err := e.Cluster.Prepare(ctx, request)
	if err != nil {
		return lost, err
	}
	var text strings.Builder
	result, err := plan.Run(ctx, &text)
	if err == nil && result.Rows != accident.Rows {
		err = fmt.Errorf("found %d of the %d deleted rows. That is a bug in pgahead; please report it", result.Rows, accident.Rows)
	}
	return Lost{slices.Collect(strings.Lines(text.String())), time.Since(start)}, err
}
