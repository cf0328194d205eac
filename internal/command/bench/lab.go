package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/bench/volume"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A Lab is a place to measure in. The server's user owns its directories.
type Lab struct {
	Installs []pgserver.Install // at least one if Needs.Server
	Pgahead  string             // the program to run, if Needs.Pgahead
	Dir      string             // empty scratch space on the storage under test
	Host     string             // scratch space that is never on the capped volume
	Volume   *volume.Volume     // nil unless asked for
	Runs     int

	options Options
	started time.Time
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
	switch {
	case o.PrepareOnly && o.Dir == "":
		return errors.New("what --prepare generates needs a place to stay; add --dir")
	case capped:
		space = volume.Footprint(space)
		if err := volume.Check(); err != nil {
			return err
		}
	case len(o.ReadAheadKB) > 0:
		return errors.New("read-ahead is changed only on a volume made for the purpose; add --volume")
	}
	if needs.Server {
		if l.Installs, err = o.Installs(); err != nil {
			return err
		}
	}
	if err := l.makeHost(space + needs.HostBytes); err != nil {
		return err
	}
	if err := l.tryPrograms(ctx, needs); err != nil {
		return err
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

// makeHost makes l.Host, if there is room for so many bytes.
func (l *Lab) makeHost(bytes int64) (err error) {
	parent := cmp.Or(l.options.Dir, DefaultDir)
	if err = os.MkdirAll(parent, 0o755); err == nil {
		l.Host, err = pgserver.MkdirTemp(parent, "pgahead-bench-")
	}
	if err != nil {
		return fmt.Errorf("%w; name a directory that you can write to with --dir", err)
	}
	if err := CheckSpace(parent, bytes); err != nil {
		return fmt.Errorf("%w; free some, measure at a smaller size, or name another place with --dir", err)
	}
	return nil
}

// tryPrograms makes sure that the server's user can run all that it will have to.
func (l *Lab) tryPrograms(ctx context.Context, needs Needs) error {
	for n, i := range l.Installs {
		programs := []string{"initdb"}
		if n == 0 {
			programs = append(programs, needs.Programs...)
		}
		for _, name := range programs {
			if _, err := os.Stat(i.Program(name)); err != nil {
				return fmt.Errorf("%s has no %s; install it, or name another build with --pg-bin", i.Bin, name)
			}
			if err := l.try(ctx, i.Program(name)); err != nil {
				return err
			}
		}
	}
	if !needs.Pgahead {
		return nil
	}
	// That user may not be able to reach the original, and a rebuild must not
	// change it between rounds. A file system mounted noexec leaves no choice.
	l.Pgahead = filepath.Join(l.Host, "pgahead")
	if pgserver.CopyTree(ctx, l.options.Binary, l.Pgahead) == nil && l.try(ctx, l.Pgahead) == nil {
		return nil
	}
	l.Pgahead = l.options.Binary
	return l.try(ctx, l.Pgahead)
}

func (l *Lab) try(ctx context.Context, program string) error {
	cmd := pgserver.Command(ctx, program, "--version")
	cmd.Dir = l.Host
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the server's user cannot run %s in %s: %w; that user must be able to reach both", program, filepath.Dir(l.Host), err)
	}
	return nil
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

// Finish closes the lab and returns the benchmark's outcome. After an interrupt
// that is the context's bare error, and not whatever the interrupt broke.
func (l *Lab) Finish(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if closing := l.Close(); closing != nil {
		return errors.Join(err, closing)
	}
	return err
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
