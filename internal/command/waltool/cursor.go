package waltool

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// cursor reads one history. When following it waits at the end, and moves on to
// a newer timeline that continues what it has read.
type cursor struct {
	log     *Log
	source  wal.Source
	history wal.History
	reader  *wal.Reader

	at          wal.LSN // where the last record ended, or reading starts
	first, last wal.LSN // of the segments, for progress
	reported    wal.LSN
	newest      wal.Timeline // that has been considered

	// idle, if set, is called before each wait for more.
	idle func() error
}

const progressStep = 1 << 20

func (l *Log) newCursor(source wal.Source, h wal.History, start wal.LSN) (*cursor, error) {
	c := &cursor{log: l, source: source, history: h, newest: l.timelines()[0]}
	c.first, c.last = l.span(h, l.opt.Start)
	if c.first = min(max(c.first, l.opt.Start), start); l.opt.End != 0 {
		c.last = min(c.last, l.opt.End)
	}
	if l.opt.Follow || l.live {
		c.last = c.first // unknown: pg_wal holds files for the future too
	}
	return c, c.seek(start)
}

// seek makes the first record at or after start the next one.
func (c *cursor) seek(start wal.LSN) (err error) {
	c.close()
	c.at = start
	c.reader, err = c.log.newReader(c.source, c.history, start, nil)
	return err
}

// newReader reads from start, and neither past Options.End nor past reach, if set.
func (l *Log) newReader(source wal.Source, h wal.History, start wal.LSN, reach func() wal.LSN) (*wal.Reader, error) {
	opt := wal.Options{Start: start, Seek: true, History: h, SegmentSize: l.size, SystemID: l.systemID, Follow: l.opt.Follow}
	if opt.Flushed = reach; l.opt.End != 0 {
		opt.Flushed = func() wal.LSN {
			if reach == nil {
				return l.opt.End
			}
			return min(l.opt.End, reach())
		}
	}
	return wal.NewReader(l.opt.Engine, source, opt)
}

func (c *cursor) close() {
	if c.reader != nil {
		c.reader.Close() // it only read
		c.reader = nil
	}
}

func (c *cursor) next(ctx context.Context) (*wal.Record, error) {
	for {
		rec, err := c.reader.Next(ctx)
		if err == nil {
			if c.at = rec.End; c.at-c.reported >= progressStep && c.log.opt.Progress != nil {
				c.reported = c.at
				c.log.opt.Progress(int64(c.at-c.first), int64(c.last-c.first))
			}
			return rec, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if !c.log.opt.Follow || err != io.EOF && !IsDamage(err) || c.stop().bounded {
			return nil, err
		}
		switched, switchErr := c.switchTimeline(ctx)
		switch {
		case switchErr != nil:
			return nil, switchErr
		case switched:
			continue
		case err != io.EOF:
			return nil, err
		}
		if c.idle != nil {
			if err := c.idle(); err != nil {
				return nil, err
			}
		}
		if err := c.log.opt.pause(ctx); err != nil {
			return nil, err
		}
	}
}

// stop is a wal.Tail with what it means for an archive.
type stop struct {
	wal.Tail
	bounded bool // by Options.End
	missing bool // there is no file
	blank   bool // zeros follow a whole record
	partial bool // the file is a partial segment
}

func (c *cursor) stop() stop {
	s := stop{Tail: c.reader.Tail()}
	s.bounded, s.missing = s.Cause == wal.CauseUnflushed, s.Cause == wal.CauseMissing
	s.blank = s.Cause == wal.CauseZeros && s.Abandoned == 0 && s.End != c.log.size.Start(s.End)
	_, s.partial, _ = walsource.SegmentName(filepath.Base(s.File))
	s.partial = s.partial || c.log.partials[s.File]
	return s
}

// premature reports whether an archive cannot end here even with nothing
// beyond, because a segment is archived only when it is complete. One that ends
// blank gets the benefit of the doubt: it may be a copy of one still in use.
func (s stop) premature() bool { return !s.bounded && !s.missing && !s.blank && !s.partial }

func (c *cursor) switchTimeline(ctx context.Context) (bool, error) {
	l, current := c.log, c.history[len(c.history)-1].Timeline
	if l.opt.Timeline != 0 && !l.single {
		return false, nil
	}
	tli, err := walsource.Newest(ctx, l.source, c.newest)
	if err != nil || tli == c.newest {
		return false, err
	}
	h, _, err := l.history(ctx, tli)
	if err != nil || len(h) == 1 {
		return false, nil // its file is still being copied
	}
	c.newest = tli
	if before := max(c.at, 1) - 1; h.At(before) != c.history.At(before) {
		l.opt.Note("timeline %d does not continue what has been read, so staying on timeline %d", tli, current)
		return false, nil
	}
	l.opt.Note("following timeline %d from %s", tli, h[len(h)-1].Start)
	c.history = h
	return true, c.seek(c.at)
}

var errEnough = errors.New("no more records are wanted")

// each calls visit for the records of a history from start on, until it returns
// errEnough. Being interrupted while following is no error.
func (l *Log) each(ctx context.Context, h wal.History, start wal.LSN, idle func() error, visit func(*wal.Record) error) error {
	c, err := l.newCursor(l.source, h, start)
	if err != nil {
		return err
	}
	defer c.close()
	c.idle = idle
	for err == nil {
		var rec *wal.Record
		if rec, err = c.next(ctx); err == nil {
			err = visit(rec)
		}
	}
	if err == io.EOF && !l.live && c.stop().premature() {
		return &wal.DamageError{Tail: c.reader.Tail()}
	}
	if err == io.EOF || err == errEnough || l.opt.Follow && err == ctx.Err() {
		return nil
	}
	return err
}
