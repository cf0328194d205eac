package prefetch

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/wal"
)

// position is how far the server has replayed: to lsn at least, and no further
// than limit if that is known to be less than a segment on.
type position struct {
	lsn, limit wal.LSN
	timeline   wal.Timeline
	restarted  bool // replay has begun again, from lsn
	promoted   bool
}

// server watches the server of a data directory, which may not be running.
type server struct {
	*Options
	session  *session // nil without a DSN
	settings *conf.Settings

	postmaster, startup int // process ids, or 0
	last                position
}

func newServer(opt *Options) (*server, error) {
	s := &server{Options: opt}
	var err error
	if opt.DSN != "" {
		if s.session, err = newSession(opt.DSN, opt.Dir.Control.SystemID, opt.Warn); err != nil {
			return nil, err
		}
	}
	s.readSettings()
	return s, nil
}

func (s *server) close() { s.session.close() }

// position asks the server if it takes connections, else looks at its startup
// process, else says where it will start.
func (s *server) position(ctx context.Context) (position, error) {
	file, err := control.Read(s.Dir.Path)
	if err != nil {
		return position{}, err
	}
	at := position{lsn: file.Copy.Redo, timeline: max(file.Copy.Timeline, file.MinRecoveryTimeline)}
	if label, _ := s.Dir.Label(); label != nil { // a bad one is the server's to report
		at.lsn, at.timeline = label.Start, label.Timeline
	}
	pid, ready := s.Dir.Postmaster()
	// pg_control was read first, and a crashed server's says "in production" too.
	if again, err := control.Read(s.Dir.Path); ready && err == nil && again.State == control.InProduction {
		at.promoted = true
		return at, nil
	}
	if pid != s.postmaster {
		// A server that starts for the first time starts where this run did.
		at.restarted = s.postmaster != 0
		if s.postmaster, s.startup = pid, 0; pid != 0 {
			s.readSettings()
			s.warnOfSettings()
		}
	}
	if !at.restarted && s.last.lsn > at.lsn {
		at.lsn, at.limit = s.last.lsn, s.last.limit
	}
	lsn, recovering, answered, err := s.session.ask(ctx, pid != 0)
	switch {
	case err != nil:
		return at, err
	case answered:
		at.lsn, at.limit, at.promoted = max(lsn, at.lsn), 0, !recovering
	case pid != 0:
		s.askStartup(&at)
	}
	s.last = at
	return at, nil
}

func (s *server) askStartup(at *position) {
	if !isStartup(s.startup, s.postmaster) {
		before := s.startup
		if s.startup = findStartup(s.postmaster); before != 0 && s.startup != 0 {
			// A backend crashed, and the postmaster has begun recovery again.
			*at, s.last = position{lsn: at.lsn, timeline: at.timeline, restarted: true}, position{}
			if file, err := control.Read(s.Dir.Path); err == nil {
				at.lsn = file.Copy.Redo
			}
		}
	}
	size := s.Dir.Control.SegmentSize
	if tli, start, ok := segmentInUse(s.startup, size); ok && start+wal.LSN(size) > at.lsn {
		at.lsn, at.limit, at.timeline = max(at.lsn, start), start+wal.LSN(size), max(at.timeline, tli)
	}
}

func (s *server) readSettings() {
	// Without its configuration the server will not start; it says why itself.
	s.settings, _ = conf.Load(s.Dir.Path, s.ConfigFile)
}

// setting returns a parameter from the server's command line or its files.
func (s *server) setting(name string) string {
	value := s.settings.String(name)
	line, _ := os.ReadFile(s.Dir.Join("postmaster.opts"))
	for arg := range strings.SplitSeq(strings.TrimRight(string(line), "\"\n"), `" "`) {
		key, v, ok := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(arg, "--"), "-c"), "=")
		if ok && strings.EqualFold(strings.ReplaceAll(strings.TrimSpace(key), "-", "_"), name) {
			value = v
		}
	}
	return value
}

func (s *server) warnOfSettings() {
	switch strings.ToLower(s.setting("recovery_prefetch")) {
	case "off", "false", "no", "0":
	default:
		s.Warn("the server's recovery_prefetch works against this one: its small reads use up the volume's IOPS; set recovery_prefetch=off")
	}
	if direct := s.setting("debug_io_direct"); strings.Contains(strings.ToLower(direct), "data") {
		s.Warn(fmt.Sprintf("with debug_io_direct=%s the server uses direct I/O and never sees the pages that are loaded; unset it", direct))
	}
}

// targetTimeline is the timeline that the configuration asks for.
func (s *server) targetTimeline(current wal.Timeline, latest func() (wal.Timeline, error)) (wal.Timeline, error) {
	tli, isLatest, err := target.Timeline(s.settings.String("recovery_target_timeline"), current)
	if err != nil || !isLatest {
		return tli, err
	}
	return latest()
}
