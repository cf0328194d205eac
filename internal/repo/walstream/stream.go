// Package walstream takes WAL from a standby's primary, over the replication protocol.
//
// One goroutine receives a little ahead of the reader, into a spool: memory, and
// then files that are not synced. Nothing reaches pg_wal until Keep is called. WAL
// that the primary's slot holds may be forgotten once replay has passed a later
// checkpoint, so a long catch-up writes little more than its last stretch.
//
//	       forgotten         |         spool          | on its way
//	-------------------------+---------------+--------+------------>
//	                 last checkpoint       reader  receiver     primary
//
// All methods are for one goroutine.
package walstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// Config describes a standby and its primary.
type Config struct {
	// Conninfo, Slot and Timeout are primary_conninfo, primary_slot_name and
	// wal_receiver_timeout.
	Conninfo, Slot string
	Timeout        time.Duration

	DataDir     string
	Version     wal.Version
	SystemID    uint64
	SegmentSize wal.SegmentSize
	Timeline    wal.Timeline // the standby's
	// Replayed is how far the standby's data has got, on ReplayedOn.
	Replayed   wal.LSN
	ReplayedOn wal.Timeline

	Engine *aio.Engine
	FS     *durable.FS
	// Memory bounds the segments that are held in memory.
	Memory int64
	// Follow never gives up on the primary, and never waits for it either.
	Follow bool
	// Provisional writes no file. What does not fit in memory is received again.
	Provisional bool
}

func (c *Config) walDir() string { return filepath.Join(c.DataDir, "pg_wal") }

// Stream is a primary's WAL.
type Stream struct {
	cfg       Config
	receiver  *receiver
	floors    map[segmentID]int // how much of a segment pg_wal had before
	installed int               // whole segments, since all were last kept
	refreshed time.Time
	// forgotten is the end of the last segment that was dropped unwritten, and
	// leftOut says that Keep has passed over one since it last kept all.
	forgotten wal.LSN
	leftOut   bool

	arrived, consumed chan struct{} // wake the reader and the receiver

	mu      sync.Mutex
	spool   spool
	primary primary
	wanted  wal.LSN // the reader has asked for the WAL before it
	// goal is where a stream that does not follow ends, and lastLap how far it last moved.
	goal, lastLap wal.LSN
	removed       wal.LSN // the last segment that the primary no longer had
	trouble       error   // why the last attempt failed
	gaveUp        bool
	broken        error // the spool's failure
}

// The errors of Open for a segment that the primary does not supply. Both match fs.ErrNotExist.
var (
	ErrAhead       = fmt.Errorf("the primary has not written it: %w", fs.ErrNotExist)
	ErrUnavailable = fmt.Errorf("the primary cannot send it: %w", fs.ErrNotExist)
)

var slotName = lazyre.New(`^[a-z0-9_]{0,63}$`)

// Connect makes sure that the primary answers. The Stream must be closed.
func Connect(ctx context.Context, cfg Config) (*Stream, error) {
	if !slotName.MatchString(cfg.Slot) {
		return nil, failure.Configuration.Errorf("primary_slot_name %q is not a slot's name: it takes lower-case letters, digits and underscores", cfg.Slot)
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, time.Minute)
	s := &Stream{cfg: cfg, floors: map[segmentID]int{}, arrived: make(chan struct{}, 1), consumed: make(chan struct{}, 1)}
	s.spool = spool{cfg: &s.cfg, segments: map[segmentID]*segment{}}
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, errPrimary(err)
	}
	hangUp(conn)
	return s, s.spool.removeFiles()
}

// Close drops what has not been kept.
func (s *Stream) Close() error {
	s.stopReceiver()
	return s.spool.close()
}

// Position returns the primary's timeline and the end of its WAL, as last heard.
func (s *Stream) Position() (wal.Timeline, wal.LSN) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.primary.timeline(), s.primary.end
}

// History returns one of the primary's history files.
func (s *Stream) History(tli wal.Timeline) (data []byte, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, ok = s.primary.files[tli]
	return data, ok
}

// Later lists the segments that have arrived after the one at start.
func (s *Stream) Later(tli wal.Timeline, start wal.LSN) (starts []wal.LSN) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.spool.segments {
		if id.timeline == tli && id.start > start {
			starts = append(starts, id.start)
		}
	}
	slices.Sort(starts)
	return starts
}

// Open returns a segment, whose content waits for the bytes that are on their way.
// local says how much of it pg_wal has; a shorter one is not returned. With
// ErrUnavailable, there may be content all the same: the part that came before.
func (s *Stream) Open(ctx context.Context, tli wal.Timeline, start wal.LSN, local func() (int64, error)) (wal.Segment, error) {
	id := segmentID{tli, start}
	s.mu.Lock()
	seg := s.spool.segments[id]
	s.mu.Unlock()
	if seg == nil || !seg.opened {
		floor, err := local()
		if err != nil {
			return wal.Segment{}, err
		}
		if delete(s.floors, id); floor > 0 {
			s.floors[id] = int(floor)
		}
	}
	seg, filled, err := s.await(ctx, id, max(s.floors[id], 1))
	if err != nil && !errors.Is(err, fs.ErrNotExist) || filled < max(s.floors[id], 1) {
		return wal.Segment{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !seg.opened {
		seg.opened, seg.spared = true, start >= s.primary.keepsFrom && s.floors[id] == 0
	}
	partial := filled < int(s.cfg.SegmentSize)
	if partial && (s.gaveUp || start <= s.removed || s.cfg.Follow && s.trouble != nil) {
		err = ErrUnavailable
	}
	content := &content{view: view{spool: &s.spool, seg: seg}, stream: s, ctx: ctx}
	return wal.Segment{Path: "the primary's " + s.cfg.SegmentSize.Name(tli, start), Content: content, Partial: partial}, err
}

// Supersede drops the part of a segment that has arrived, since all of it has been found elsewhere.
func (s *Stream) Supersede(tli wal.Timeline, start wal.LSN) error {
	id := segmentID{tli, start}
	s.mu.Lock()
	seg := s.spool.segments[id]
	s.mu.Unlock()
	if seg == nil {
		return nil
	}
	s.stopReceiver()
	err := s.spool.leave()
	s.spool.release(seg)
	return err
}

// await waits until a segment has n bytes, or says why it has fewer.
func (s *Stream) await(ctx context.Context, id segmentID, n int) (seg *segment, filled int, err error) {
	for {
		s.mu.Lock()
		if seg, filled = s.spool.segments[id], 0; seg != nil {
			filled = seg.filled
		}
		at, r := id.start+wal.LSN(filled), s.receiver
		if filled < n {
			err = s.obstacle(id, at)
		}
		serves := r != nil && !r.finished && r.timeline == id.timeline && r.at == at
		if err == nil {
			s.wanted = id.start + wal.LSN(n)
		}
		if err == nil && filled < n && serves && s.cfg.Follow && r.settled {
			if s.trouble != nil {
				err = ErrUnavailable
			} else if id.timeline == s.primary.timeline() && at >= s.primary.end {
				err = ErrAhead
			}
		}
		s.mu.Unlock()
		signal(s.consumed)
		switch {
		case filled >= n || err != nil:
			return seg, filled, err
		case !serves:
			s.stopReceiver()
			s.startReceiver(id.timeline, at)
		}
		select {
		case <-s.arrived:
		case <-ctx.Done():
			return nil, 0, context.Cause(ctx)
		}
	}
}

// obstacle says why it is of no use to ask for the WAL at a position.
func (s *Stream) obstacle(id segmentID, at wal.LSN) error {
	switch leaves := s.primary.leaves(id.timeline); {
	case s.broken != nil:
		return fmt.Errorf("cannot hold the primary's WAL in %s: %w", s.cfg.walDir(), s.broken)
	case leaves == 0, s.gaveUp, id.start <= s.removed:
		return ErrUnavailable
	case at >= leaves, leaves == never && !s.cfg.Follow && at >= s.goal:
		return ErrAhead
	case leaves == never && s.cfg.Follow && at > s.primary.end && s.trouble == nil:
		return ErrAhead
	}
	return nil
}

// extendGoal moves the goal to where the primary has got meanwhile, for as long
// as that halves the distance. A primary that is never idle is thus caught too.
func (s *Stream) extendGoal() {
	const near = 1 << 20
	lap := s.primary.end - min(s.goal, s.primary.end)
	if lap < near || lap > s.lastLap/2 {
		s.lastLap = 0
		return
	}
	s.goal, s.lastLap = s.primary.end, lap
}

// Refresh asks where the primary stands, unless the receiver is in touch with it.
// It follows the end of what could be read.
func (s *Stream) Refresh(ctx context.Context) {
	s.mu.Lock()
	needless := s.gaveUp || s.receiver != nil && !s.receiver.finished || !s.cfg.Follow && s.lastLap == 0
	s.mu.Unlock()
	if needless || s.cfg.Follow && time.Since(s.refreshed) < 2*time.Second {
		return
	}
	s.stopReceiver()
	conn, err := s.connect(ctx)
	if s.refreshed = time.Now(); err != nil {
		s.trouble = cmp.Or(s.trouble, errPrimary(err))
		return
	}
	hangUp(conn)
	s.trouble = nil
	s.extendGoal()
}

// Shortfall says why a reader of a history that has stopped at tail has not
// caught up, or returns nil. latest says that it follows new timelines.
func (s *Stream) Shortfall(h wal.History, tail wal.Tail, latest bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := h[len(h)-1]
	if !slices.Contains(s.primary.history, last) {
		return failure.Inconsistent.Errorf("the primary is on timeline %d, which does not descend from this standby's timeline %d: correct primary_conninfo or recovery_target_timeline, or use pg_rewind",
			s.primary.timeline(), last.Timeline)
	}
	var atGoal error
	goal := s.primary.leaves(last.Timeline)
	switch {
	case goal == never:
		goal = s.goal
	case !latest:
		atGoal = failure.Inconsistent.Errorf("the primary has gone on to timeline %d, and this standby stays on timeline %d, which ends at %s: set recovery_target_timeline to latest",
			s.primary.timeline(), last.Timeline, goal)
	case !s.cfg.Follow:
		atGoal = failure.Inconsistent.Errorf("the primary has gone on to timeline %d just now: run again", s.primary.timeline())
	}
	cut := tail.Cause == wal.CauseShort || tail.Cause == wal.CauseMissing
	switch {
	case tail.End >= goal && (!s.cfg.Follow || atGoal != nil):
		return atGoal
	case s.cfg.SegmentSize.Start(tail.Resume) <= s.removed:
		return failure.Inconsistent.Errorf("the primary has removed %s, and no archive has supplied it: name one with --archive, --repo or --restore-command, or make the standby anew",
			s.cfg.SegmentSize.Name(h.At(tail.Resume), tail.Resume))
	case s.cfg.Follow:
		return s.trouble
	case cut && tail.Resume >= walfmt.PageStart(goal) && s.trouble == nil:
		return atGoal // the primary has flushed only a part of its last record
	case s.trouble != nil:
		return fmt.Errorf("the standby has got to %s, and the primary to %s: %w", tail.End, goal, s.trouble)
	}
	return failure.DamagedWAL.Errorf("the WAL breaks off at %s (%s: %s), though the primary's goes on to %s", tail.End, tail.File, tail.Reason, goal)
}

// Advance moves the slot to a position from which pg_wal is whole. That takes an
// SQL connection, since the replication protocol moves a slot only by a flush position.
func (s *Stream) Advance(ctx context.Context, to wal.LSN) error {
	if s.cfg.Slot == "" {
		return nil
	}
	info := conninfo(s.cfg.Conninfo)
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	conn, err := info.connect(ctx, s.cfg.DataDir, info.database(), false)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	s.stopReceiver() // which has the slot
	const sql = `select pg_catalog.pg_replication_slot_advance(slot_name, $2::pg_catalog.pg_lsn)
		from pg_catalog.pg_replication_slots, pg_catalog.pg_control_system()
		where slot_name = $1 and restart_lsn < $2::pg_catalog.pg_lsn and system_identifier = $3`
	values := [][]byte{[]byte(s.cfg.Slot), []byte(to.String()), fmt.Append(nil, int64(s.cfg.SystemID))}
	for since := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := conn.ExecParams(ctx, sql, values, nil, nil, nil).Read().Err; sqlState(err) != slotInUse || time.Since(since) > patience {
			return err
		}
	}
}

// content is a segment's bytes from its start.
type content struct {
	view
	stream *Stream
	ctx    context.Context
	offset int
}

func (c *content) Read(into []byte) (int, error) {
	n := min(len(into), int(c.stream.cfg.SegmentSize)-c.offset)
	seg, filled, err := c.stream.await(c.ctx, c.seg.segmentID, c.offset+n)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	if n = min(n, filled-c.offset); n <= 0 || seg != c.seg {
		return 0, io.EOF
	}
	if err := c.read(c.ctx, into[:n], c.offset); err != nil {
		return 0, err
	}
	c.offset += n
	return n, nil
}
