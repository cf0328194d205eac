// Package stage labels goroutines, so that a CPU profile shows how much of a replay
// only one core can do. A goroutine inherits the label of the one that started it.
package stage

import (
	"context"
	"runtime/pprof"
)

// A Stage is a part of replay.
type Stage struct{ labels context.Context }

// The stages.
var (
	Serial = named("serial") // all that has to follow the order of the WAL
	Read   = named("read")   // reading WAL, and finding and checking its records
	Apply  = named("apply")  // finding pages, and changing them in memory
	Write  = named("write")  // finishing pages and storing them
)

func named(name string) Stage {
	return Stage{pprof.WithLabels(context.Background(), pprof.Labels("stage", name))}
}

// Enter labels the calling goroutine.
func (s Stage) Enter() { pprof.SetGoroutineLabels(s.labels) }

// Do labels the calling goroutine during f, and then gives it the labels of ctx.
func (s Stage) Do(ctx context.Context, f func()) {
	defer pprof.SetGoroutineLabels(ctx)
	s.Enter()
	f()
}
