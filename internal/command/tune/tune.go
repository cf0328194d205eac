// Package tune measures the volume under a data directory and recommends
// PostgreSQL's I/O settings.
//
// It works in three steps. It asks the server's own program what it accepts,
// measures a set of loads on a nameless scratch file, and derives advice from
// the results by pure functions. A setting leaves its present value only for a
// gain that is both large and beyond noise.
package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
)

// DefaultDuration is enough to find a volume's caps.
const DefaultDuration = 30 * time.Second

const (
	// The scratch file takes at most a quarter of the free space, so that a running server keeps room.
	smallestScratch, largestScratch = 32 << 20, 1 << 30
	spaceFactor                     = 4
)

// Options say what to tune.
type Options struct {
	Dir        *datadir.Dir
	ConfigFile string // "" for the directory's own
	PGBin      string // the server's programs; found if ""
	Duration   time.Duration

	Running  func()       // called before any load if a server is using the directory
	Progress func(string) // told of each step
}

// A Result is the advice and what it rests on.
type Result struct {
	Advice []Advice
	Limits Limits
	Notes  []string

	measured *measurements
	machine  report.Machine
	started  time.Time
}

// Run measures and advises. An error before the measuring is a [bench.Refusal].
func Run(ctx context.Context, o Options) (_ *Result, err error) {
	r := &Result{started: time.Now()}
	s, scratchBytes, err := prepare(ctx, o)
	if err != nil {
		return nil, bench.Refusal{Err: err}
	}
	file, err := disk.Create(o.Dir.Path, false)
	if err != nil {
		return nil, bench.Refusef("cannot make a scratch file: %w; run tune as the directory's owner, on a volume that can be written", err)
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	s.checkRing(ctx, file.RingFailure())
	if errors.Is(o.Dir.CheckStopped(), datadir.ErrRunning) {
		o.Running()
		r.notef("A server was running. Its own I/O lowers these figures and can hide a cap.")
	}

	o.Progress("writing a scratch file")
	deadline := time.Now().Add(o.Duration)
	if err := file.Fill(ctx, scratchBytes, o.Duration/10); err != nil {
		return nil, err
	}
	r.measured = newMeasurements(s)
	if err := r.measured.measure(ctx, file, deadline, o.Progress); err != nil {
		return nil, err
	}
	r.machine = bench.Describe(o.Dir.Path, s.installs...)
	r.Limits = r.measured.limits()
	for _, a := range advise(s, r.measured, r.Limits) {
		if why := s.refuses(ctx, a); why != nil {
			r.notef("%s is left out: %v.", a.Name, why)
		} else {
			r.Advice = append(r.Advice, a)
		}
	}
	r.addCaveats(o, s, file)
	return r, ctx.Err()
}

func prepare(ctx context.Context, o Options) (s *server, scratchBytes int64, err error) {
	if o.Duration < time.Second || o.Duration > time.Hour {
		return nil, 0, fmt.Errorf("a duration of %v is out of range: use 1s to 1h", o.Duration)
	}
	settings, err := conf.Load(o.Dir.Path, o.ConfigFile)
	if err != nil {
		return nil, 0, err
	}
	if s, err = newServer(ctx, o.Dir, settings, o.PGBin); err != nil {
		return nil, 0, err
	}
	for scratchBytes = largestScratch; ; scratchBytes /= 2 {
		if err = bench.CheckSpace(o.Dir.Path, spaceFactor*scratchBytes); err == nil {
			return s, scratchBytes, nil
		} else if scratchBytes == smallestScratch {
			return nil, 0, fmt.Errorf("%w; free some first", err)
		}
	}
}

func (r *Result) notef(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Result) addCaveats(o Options, s *server, file *disk.File) {
	if o.Duration < DefaultDuration/2 {
		r.notef("A run of %v is short: noise can hide differences and caps.", o.Duration)
	}
	if !file.HasDirect() {
		r.notef("The file system refuses direct I/O, so its own cache may have served some reads.")
	}
	if s.guessed {
		r.notef("The server's own build is not known, so only what all installed builds of version %d accept is offered. Name it with --pg-bin.", s.major)
	}
	for _, a := range r.Advice {
		if place := s.settings.Place(a.Name); a.Changes() && strings.Contains(place, conf.AutoFile) {
			r.notef("%s is set by ALTER SYSTEM (%s), which overrides postgresql.conf.", a.Name, place)
		}
	}
	r.notef("The scratch file had %s. A cache below the file system, or a cloud disk's burst credit, can make so short a test look better than steady work.",
		report.Bytes.Text(file.Size()))
}
