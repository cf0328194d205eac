package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/page"
)

// server is what the advice has to fit.
type server struct {
	major          int
	installs       []pgserver.Install // its own build, or if guessed all that it could be
	guessed        bool
	settings       *conf.Settings
	now            values
	fullPageWrites bool
	processes      int   // that would each get a ring
	noRing         error // why it cannot use io_uring

	device      string
	readAheadKB int // -1 if unknown
}

func newServer(ctx context.Context, dir *datadir.Dir, settings *conf.Settings, bin string) (s *server, err error) {
	device := bench.DeviceOf(dir.Path)
	s = &server{major: int(dir.Control.Version), settings: settings, device: device.Name(), readAheadKB: device.ReadAheadKB()}
	if err := s.findInstalls(dir, bin); err != nil {
		return nil, err
	}
	if err := s.accepts(ctx, "recovery_prefetch", "off"); err != nil {
		return nil, fmt.Errorf("cannot ask the server what it accepts: %w; name a working build with --pg-bin", err)
	}
	// The last checkpoint also knows of a setting on the command line and, on a standby, of the primary's.
	if s.fullPageWrites, err = settings.Bool("full_page_writes", true); err != nil {
		return nil, err
	}
	s.fullPageWrites = s.fullPageWrites && dir.Control.Copy.FullPageWrites
	const auxiliaries = 8
	s.processes = auxiliaries
	for name, usual := range map[string]int{"max_connections": 100, "autovacuum_worker_slots": 16, "max_worker_processes": 8, "max_wal_senders": 10} {
		n, err := settings.Int(name, usual)
		if err != nil {
			return nil, err
		}
		s.processes += n
	}
	return s, s.readValues()
}

func (s *server) findInstalls(dir *datadir.Dir, bin string) (err error) {
	var install pgserver.Install
	if bin != "" {
		if install, err = pgserver.Open(bin); err != nil {
			return err
		}
		if install.Major != s.major {
			return fmt.Errorf("%s holds PostgreSQL %s, but %s is of version %d; name that version's programs with --pg-bin", bin, install, dir.Path, s.major)
		}
	} else if bin = lastBin(dir); bin != "" {
		install, _ = pgserver.Open(bin) // it may have been removed since
	}
	if install.Major == s.major {
		s.installs = []pgserver.Install{install}
		return nil
	}
	s.guessed = true
	s.installs = slices.DeleteFunc(pgserver.Find(), func(i pgserver.Install) bool { return i.Major != s.major })
	if len(s.installs) == 0 {
		return fmt.Errorf("no PostgreSQL %d server was found to check the settings with; name its bin directory with --pg-bin", s.major)
	}
	return nil
}

// lastBin returns the directory of the program that last served dir, or "".
// A program that came with the directory is not one to run.
func lastBin(dir *datadir.Dir) string {
	opts, _ := os.ReadFile(dir.Join("postmaster.opts"))
	program, _, _ := strings.Cut(strings.TrimSpace(string(opts)), ` "`)
	if program = filepath.Clean(program); !filepath.IsAbs(program) || filepath.Base(program) != "postgres" || strings.HasPrefix(program, dir.Path+"/") {
		return ""
	}
	return filepath.Dir(program)
}

// accepts has the server's program parse a setting. It reads no configuration and starts nothing.
func (s *server) accepts(ctx context.Context, name, value string) error {
	for _, i := range s.installs {
		out, err := pgserver.Command(ctx, i.Program("postgres"), "-C", name, "-D", "/", "-c", "config_file="+os.DevNull, "-c", name+"="+value).CombinedOutput()
		if err != nil {
			if _, why, found := strings.Cut(string(out), "FATAL:"); found {
				why, _, _ = strings.Cut(why, "\n")
				err = errors.New(strings.TrimSpace(why))
			}
			return fmt.Errorf("%s: %w", i.Program("postgres"), err)
		}
	}
	return nil
}

// refuses returns why the server would not take a piece of advice, or nil.
func (s *server) refuses(ctx context.Context, a Advice) error {
	if a.Applies == Kernel {
		return nil
	}
	return s.accepts(ctx, a.Name, a.Value)
}

// checkRing finds out whether the server could start with io_uring. ours is why this process cannot use it.
func (s *server) checkRing(ctx context.Context, ours error) {
	switch {
	case s.major < 18:
		s.noRing = errors.New("the server is older than 18")
	case s.accepts(ctx, "io_method", "io_uring") != nil:
		s.noRing = errors.New("the server was built without it")
	case ours != nil:
		s.noRing = ours
	default:
		s.noRing = tryRings(s.processes)
	}
}

// values are the I/O settings in force.
type values struct {
	method, prefetch        string
	workers                 int
	combineKB, maxCombineKB int
	effective, maintenance  int
}

// readKB is the largest read that the server makes.
func (v values) readKB() int { return min(v.combineKB, v.maxCombineKB) }

// readValues takes them from the configuration, or else the version's defaults.
func (s *server) readValues() error {
	var errs []error
	number := func(name string, byDefault, least, most int) int {
		n, err := s.settings.Int(name, byDefault)
		errs = append(errs, err)
		return min(max(n, least), most)
	}
	kilobytes := func(name string) int {
		bytes, err := s.settings.Size(name, page.Size, defaultCombineKB<<10)
		errs = append(errs, err)
		return int(min(max(bytes&^(page.Size-1), page.Size), 1<<20) >> 10)
	}
	workers, usualWorkers := s.workersSetting()
	effective, maintenance := s.concurrencyDefaults()
	s.now = values{
		method: strings.ToLower(cmp.Or(s.settings.String("io_method"), "worker")), prefetch: "try",
		workers: number(workers, usualWorkers, 1, 32), combineKB: kilobytes("io_combine_limit"), maxCombineKB: kilobytes("io_max_combine_limit"),
		effective: number("effective_io_concurrency", effective, 0, 1000), maintenance: number("maintenance_io_concurrency", maintenance, 0, 1000),
	}
	if s.major < 18 {
		s.now.maxCombineKB = s.now.combineKB
	}
	if text := s.settings.String("recovery_prefetch"); text != "" && !strings.EqualFold(text, "try") {
		on, err := s.settings.Bool("recovery_prefetch", true)
		s.now.prefetch, errs = map[bool]string{true: "on", false: "off"}[on], append(errs, err)
	}
	return errors.Join(errs...)
}

// concurrencyDefaults returns those of effective_ and maintenance_io_concurrency.
func (s *server) concurrencyDefaults() (effective, maintenance int) {
	if s.major < 18 {
		return 1, 10
	}
	return 16, 16
}

// workersSetting names what limits the I/O workers. From 19 on the server starts
// them as it needs them, up to that limit.
func (s *server) workersSetting() (name string, byDefault int) {
	if s.major >= 19 {
		return "io_max_workers", defaultMaxWorkers
	}
	return "io_workers", defaultWorkers
}
