// Package bench holds what the benchmarks share. Each benchmark is a package
// below it that opens a [Lab], measures in [Lab.Rounds], and returns a
// [report.Report].
package bench

import (
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/command/bench/volume"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// DefaultDir is where benchmarks work unless told otherwise. It is on a disk
// more often than /tmp is.
const DefaultDir = "/var/tmp"

// Options are the choices that every benchmark offers.
type Options struct {
	PGBin       []string      // builds of PostgreSQL; the newest found if empty
	Dir         string        // where to work; DefaultDir if empty
	Runs        int           // counted rounds; 3 if zero
	NoWarmUp    bool          // do not run an uncounted round first
	Volume      volume.Limits // if not zero, work on a volume with these caps
	ReadAheadKB []int         // the volume's kernel read-ahead, to sweep
	Binary      string        // pgahead itself, for a benchmark that runs it
	PrepareOnly bool          // generate the data in Dir, and measure nothing
	Progress    func(string)  // told of each step; may be nil
}

// Needs is what a benchmark must have before it starts.
type Needs struct {
	Bytes     int64    // the most that it keeps in Lab.Dir
	HostBytes int64    // the most that it adds in Lab.Host and Options.Dir
	Server    bool     // it runs PostgreSQL
	Programs  []string // those of the first build that it runs, besides postgres and initdb
	Pgahead   bool     // it runs Options.Binary as the server's user
}

// ErrDifferent matches the error of a benchmark whose contenders did not all
// come to the same result.
var ErrDifferent = errors.New("the contenders' results differ")

// A Refusal is an error found before any work began.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

// Refusef returns a [Refusal].
func Refusef(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// Installs returns the builds that o names, or else the newest found.
func (o Options) Installs() ([]pgserver.Install, error) {
	if len(o.PGBin) == 0 {
		newest, err := pgserver.Newest()
		if err != nil {
			return nil, Refusef("%w; install one, or name its bin directory with --pg-bin", err)
		}
		return []pgserver.Install{newest}, nil
	}
	installs := make([]pgserver.Install, len(o.PGBin))
	for n, bin := range o.PGBin {
		i, err := pgserver.Open(bin)
		if err != nil {
			return nil, Refusal{err}
		}
		if i.Major < pgserver.OldestMajor || i.Major > pgserver.NewestMajor {
			return nil, Refusef("%s holds PostgreSQL %s; name a build of version %d to %d", bin, i, pgserver.OldestMajor, pgserver.NewestMajor)
		}
		installs[n] = i
	}
	return installs, nil
}

// OrDefault fills a list of options with values if it is empty.
func OrDefault[T any](list *[]T, values ...T) {
	if len(*list) == 0 {
		*list = values
	}
}
