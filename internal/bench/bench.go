// Package bench holds what the benchmarks share. Each benchmark is a package
// below it that opens a [Lab], measures in [Lab.Rounds], and returns a
// [report.Report].
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/pgahead/pgahead/internal/bench/report"
	"github.com/pgahead/pgahead/internal/bench/volume"
	"github.com/pgahead/pgahead/internal/machine"
	"github.com/pgahead/pgahead/internal/pgserver"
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
	Progress    func(string)  // told of each step; may be nil
}

// Needs is what a benchmark must have before it starts.
type Needs struct {
	Bytes     int64 // the most that it keeps in Lab.Dir
	HostBytes int64 // the most that it adds in Lab.Host and Options.Dir
	Server    bool  // it runs PostgreSQL
}

// A Refusal is an error found before any work began.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

// Refusef returns a [Refusal].
func Refusef(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// A Lab is a place to measure in. The server's user owns its directories.
type Lab struct {
	Installs []pgserver.Install // at least one if Needs.Server
	Dir      string             // empty scratch space on the storage under test
	Host     string             // scratch space that is never on the capped volume
	Volume   *volume.Volume     // nil unless asked for
	Runs     int

	options Options
	started time.Time
}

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

// Open checks for a server, disk space and privilege, and makes the scratch
// space. Every error is a [Refusal]. The caller must Close the lab, which is
// what cleans up after an interrupt too.
func Open(ctx context.Context, o Options, needs Needs) (*Lab, error) {
	l := &Lab{Runs: cmp.Or(o.Runs, 3), options: o, started: time.Now()}
	if err := l.open(ctx, needs); err != nil {
		return nil, Refusal{errors.Join(err, l.Close())}
	}
	return l, nil
}

func (l *Lab) open(ctx context.Context, needs Needs) (err error) {
	o, space := l.options, needs.Bytes
	capped := o.Volume != volume.Limits{}
	if capped {
		space = volume.Footprint(space)
		if err := volume.Check(); err != nil {
			return err
		}
	} else if len(o.ReadAheadKB) > 0 {
		return errors.New("read-ahead is changed only on a volume made for the purpose; add --volume")
	}
	if needs.Server {
		if l.Installs, err = o.Installs(); err != nil {
			return err
		}
	}
	parent := cmp.Or(o.Dir, DefaultDir)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return fmt.Errorf("%w; name a directory that you can write to with --dir", err)
	}
	if err := CheckSpace(parent, space+needs.HostBytes); err != nil {
		return fmt.Errorf("%w; free some, measure at a smaller size, or name another place with --dir", err)
	}
	if l.Host, err = pgserver.MkdirTemp(parent, "pgahead-bench-"); err != nil {
		return fmt.Errorf("%w; name a directory that you can write to with --dir", err)
	}
	for _, i := range l.Installs {
		cmd := pgserver.Command(ctx, i.Program("initdb"), "--version")
		cmd.Dir = l.Host
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("the server's user cannot run initdb in %s: %w; it must be able to reach that directory and %s", parent, err, i.Bin)
		}
	}
	l.Dir = filepath.Join(l.Host, "work")
	if capped {
		l.Stepf("making a volume of %s", o.Volume)
		if l.Volume, err = volume.Make(ctx, l.Host, needs.Bytes, o.Volume); err != nil {
			return err
		}
		l.Dir = filepath.Join(l.Volume.Dir, "work")
	}
	return pgserver.Mkdir(l.Dir)
}

// CheckSpace fails unless the file system of dir has so many bytes free.
func CheckSpace(dir string, bytes int64) error {
	free, err := machine.FreeSpace(dir)
	if err != nil {
		return &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if free < bytes {
		return fmt.Errorf("too little disk space in %s: %s is needed and %s is free", dir, report.Bytes.Text(bytes), report.Bytes.Text(free))
	}
	return nil
}

// Close removes the volume and the scratch space. Stop servers first.
func (l *Lab) Close() (err error) {
	if l.Volume != nil {
		err = l.Volume.Close()
	}
	return errors.Join(err, os.RemoveAll(l.Host))
}

// Stepf tells the user what is happening.
func (l *Lab) Stepf(format string, args ...any) {
	if l.options.Progress != nil {
		l.options.Progress(fmt.Sprintf(format, args...))
	}
}

// Rounds calls measure for each of the named contenders in turn, in [Lab.Runs]
// rounds of alternating order, so that drift favours none. An uncounted round
// comes first, since the first touch of memory and disk blocks is slow.
func (l *Lab) Rounds(ctx context.Context, names []string, measure func(contender int, counted bool) error) error {
	first := 0
	if l.options.NoWarmUp {
		first = 1
	}
	for round := first; round <= l.Runs; round++ {
		for i := range names {
			if round%2 == 0 {
				i = len(names) - 1 - i
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			if round == 0 {
				l.Stepf("warm-up: %s", names[i])
			} else {
				l.Stepf("round %d of %d: %s", round, l.Runs, names[i])
			}
			if err := measure(i, round > 0); err != nil {
				return fmt.Errorf("%s: %w", names[i], err)
			}
		}
	}
	return nil
}

// EachReadAhead calls f under each kernel read-ahead that was asked for, or
// once with the present one, which is -1 if unknown.
func (l *Lab) EachReadAhead(f func(kB int) error) error {
	if len(l.options.ReadAheadKB) == 0 {
		return f(DeviceOf(l.Dir).ReadAheadKB())
	}
	for _, kB := range l.options.ReadAheadKB {
		if err := l.Volume.SetReadAhead(kB); err != nil {
			return err
		}
		if err := f(kB); err != nil {
			return err
		}
	}
	return nil
}

// Report starts a report with the description of the machine and its caveats.
func (l *Lab) Report(title string) *report.Report {
	r := &report.Report{Title: title, Started: l.started, Machine: Describe(l.Dir, l.Installs...)}
	if l.Volume != nil {
		r.Machine.Storage = "xfs on a loop device capped at " + l.Volume.Limits.String()
		r.Notef("The capped volume budgets reads and writes apart, where a cloud disk has one budget for both.")
	} else if fileSystem(l.Dir) == "tmpfs" {
		r.Notef("The work was done on tmpfs, where nothing is ever cold. Name a directory on a disk with --dir.")
	}
	return r
}
