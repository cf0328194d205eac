package walstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

const (
	// lookAhead is how far receiving may run ahead of reading.
	lookAhead = 32 << 20
	// longestStall is how long a connection waits for the reader. The primary
	// cannot shut down meanwhile.
	longestStall = 10 * time.Second
	// patience is how long a stream that does not follow tries to get WAL again.
	patience   = 15 * time.Second
	retryPause = 500 * time.Millisecond
	// largestPiece is what a server sends at most, and is passed on at once.
	largestPiece = 128 << 10
)

// receiver is a goroutine that takes one timeline's WAL, over as many connections
// as it needs. Stream.mu guards at, settled and finished.
type receiver struct {
	timeline wal.Timeline
	at       wal.LSN
	settled  bool // the primary has answered, or failed to
	finished bool

	cancel context.CancelFunc
	done   chan struct{}
	buffer []byte // for WAL on its way to a file
}

func (s *Stream) startReceiver(tli wal.Timeline, at wal.LSN) {
	ctx, cancel := context.WithCancel(context.Background())
	r := &receiver{timeline: tli, at: at, cancel: cancel, done: make(chan struct{})}
	s.receiver = r
	go func() {
		defer close(r.done)
		s.receive(ctx, r)
		s.update(func() { r.finished = true })
	}()
}

func (s *Stream) stopReceiver() {
	if r := s.receiver; r != nil {
		r.cancel()
		<-r.done
		s.receiver = nil
	}
}

// update changes what the reader waits for.
func (s *Stream) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	signal(s.arrived)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *Stream) receive(ctx context.Context, r *receiver) {
	for failing := time.Now(); ; {
		before := r.at
		err := s.session(ctx, r)
		if err == nil || ctx.Err() != nil {
			return
		}
		if r.at > before {
			failing = time.Now()
		}
		_, local := errors.AsType[spoolError](err)
		removed := sqlState(err) == undefinedFile
		givesUp := local || !removed && !s.cfg.Follow && (lasting(err) || time.Since(failing) > patience)
		s.update(func() {
			switch s.gaveUp = givesUp; {
			case local:
				s.broken = err
			case removed:
				s.removed, s.trouble = s.cfg.SegmentSize.Start(r.at), nil
			case !errors.Is(err, errTimelineEnded) || givesUp:
				s.trouble, r.settled = errPrimary(err), true
			}
		})
		if removed || givesUp {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryPause):
		}
	}
}

func errPrimary(err error) error {
	return failure.Unreachable.Mark(fmt.Errorf("cannot stream from the primary: %w", err))
}

// connect opens a connection, and notes where the primary stands.
func (s *Stream) connect(ctx context.Context) (*pgconn.PgConn, error) {
	conn, err := conninfo(s.cfg.Conninfo).connect(ctx, s.cfg.DataDir, "replication", true)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	p, err := identify(ctx, conn, &s.cfg, s.primary.files)
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	s.update(func() {
		if s.primary.history == nil || p.timeline() != s.primary.timeline() {
			s.goal, s.lastLap = p.end, never
		}
		s.primary = p
	})
	return conn, nil
}

func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // nothing that was sent on it matters
}

// session takes WAL over one connection. It returns nil if no more is wanted.
func (s *Stream) session(ctx context.Context, r *receiver) error {
	conn, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	if r.at >= s.primary.leaves(r.timeline) {
		return nil
	}
	w, err := startStreaming(ctx, conn, &s.cfg, r.timeline, r.at)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { w.interrupt() })()
	for ctx.Err() == nil {
		if wanted, err := s.awaitRoom(ctx, r, w); !wanted {
			return err
		}
		p, err := w.next(ctx, r.at)
		if err != nil {
			return err
		}
		if p.start != r.at {
			return fmt.Errorf("it sent the WAL at %s in place of %s", p.start, r.at)
		}
		s.update(func() {
			if s.trouble, r.settled = nil, true; r.timeline == s.primary.timeline() {
				s.primary.end = max(s.primary.end, p.serverEnd)
			}
		})
		for left := p.length; left > 0; {
			n, err := s.take(ctx, r, w, left)
			if left -= n; err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitRoom waits until more WAL is wanted, and reports whether it is.
func (s *Stream) awaitRoom(ctx context.Context, r *receiver, w *wire) (bool, error) {
	for since := time.Now(); ; {
		s.mu.Lock()
		arrived, room := !s.cfg.Follow && r.timeline == s.primary.timeline() && r.at >= s.goal, r.at < s.wanted+lookAhead
		s.mu.Unlock()
		if arrived || room || time.Since(since) > longestStall {
			w.heard = time.Now()
			return room && !arrived, nil
		}
		select {
		case <-s.consumed:
		case <-ctx.Done():
			return false, nil
		case <-time.After(statusInterval):
			if err := w.tell(r.at, false); err != nil {
				return false, err
			}
		}
	}
}

// take moves at most limit bytes from the wire to their segment.
func (s *Stream) take(ctx context.Context, r *receiver, w *wire, limit int) (int, error) {
	size := s.cfg.SegmentSize
	offset := int(r.at - size.Start(r.at))
	n := min(limit, largestPiece, int(size)-offset)
	s.mu.Lock()
	seg, err := s.spool.hold(segmentID{r.timeline, size.Start(r.at)}, s.wanted)
	fresh := err == nil && seg.filled < offset+n
	s.mu.Unlock()
	if err != nil {
		return 0, spoolError{err}
	}
	if r.buffer == nil {
		r.buffer = make([]byte, largestPiece)
	}
	into := r.buffer[:n]
	if fresh && seg.memory != nil {
		into = seg.memory.Bytes()[offset:][:n]
	}
	if err := w.read(into); err != nil {
		return 0, err
	}
	if fresh && seg.memory == nil {
		if err := s.spool.write(ctx, seg.file, into, offset); err != nil {
			return 0, spoolError{err}
		}
	}
	s.update(func() {
		seg.filled, r.at = max(seg.filled, offset+n), r.at+wal.LSN(n)
		if r.timeline == s.primary.timeline() && r.at >= s.goal {
			s.extendGoal()
		}
	})
	return n, nil
}

// spoolError is a failure of this machine's, which no new connection mends.
type spoolError struct{ error }

func (e spoolError) Unwrap() error { return e.error }
