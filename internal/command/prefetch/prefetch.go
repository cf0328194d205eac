// Package prefetch reads ahead for a stock server that is replaying WAL.
//
// It reads the coming WAL through the page cache, notes the data pages that
// replay will have to read, and loads those in sorted, combined reads. It writes
// nothing and takes no lock, so nothing that goes wrong here can harm the server.
//
//	replay                                       reader
//	  v                                            v
//	--+-----------+--------------+-----------------+------> WAL
//	  '- stretch -'--- stretch --'---- stretch ----'  together within Memory
package prefetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const (
	pollInterval = 25 * time.Millisecond
	// A short first stretch gets pages coming soon. Longer ones sort better.
	firstStretch   = 16 << 20
	longestStretch = 256 << 20
)

// Options describe a run.
type Options struct {
	Dir        *datadir.Dir
	ConfigFile string
	// Engine must read through the page cache.
	Engine *aio.Engine
	// DSN, if set, is how to ask the server for its position.
	DSN string
	// Archive, if set, is a directory with WAL that is not yet in pg_wal.
	Archive string
	// Memory bounds the WAL and pages that are cached ahead of replay.
	Memory int64

	Warn   func(message string)
	Status func(Status) // called after each stretch and each poll
}

// Status is how a run stands.
type Status struct {
	ReplayLSN  wal.LSN // at most a segment behind the server
	ReadLSN    wal.LSN // pages are loaded for the WAL up to here
	LastCommit time.Time
	WALBytes   int64
	Pages      int64 // loaded
	Skipped    int64 // pages that an image or an initialisation supplies
	Errors     int64
	Waiting    bool // for more WAL, or for replay to catch up
	Promoted   bool // the server has ended recovery
}

// stretch is a part of the WAL whose pages have been loaded.
type stretch struct {
	end   wal.LSN
	bytes int64 // of WAL and pages
}

type prefetcher struct {
	Options
	status Status
	server *server
	source walsource.Source
	pages  *pages

	reader      *wal.Reader
	timeline    wal.Timeline
	ahead       []stretch
	aheadBytes  int64
	stretchSize int64
	lastTrouble string
}

// Run prefetches until the server ends recovery or ctx ends.
func Run(ctx context.Context, opt Options) (Status, error) {
	p := &prefetcher{Options: opt}
	size := opt.Dir.Control.SegmentSize
	p.source = walsource.OpenWAL(opt.Dir.Join("pg_wal"), size)
	if opt.Archive != "" {
		remote, err := walsource.OpenDir(opt.Engine, opt.Archive, size, walsource.Options{Follow: true, Memory: min(opt.Memory/4, 64<<20), Jobs: 1})
		if err != nil {
			return Status{}, err
		}
		p.source = walsource.Chain(remote, p.source)
	}
	defer p.source.Close()
	var err error
	if p.server, err = newServer(&p.Options); err != nil {
		return Status{}, err
	}
	defer p.server.close()
	if p.pages, err = newPages(opt.Dir, opt.Engine, opt.Memory); err != nil {
		return Status{}, err
	}
	defer p.pages.close()
	defer p.closeReader()

	for ctx.Err() == nil && !p.status.Promoted {
		more, err := p.step(ctx)
		if errors.Is(err, errOtherServer) {
			return p.status, err
		} else if err != nil && ctx.Err() == nil {
			p.trouble(err)
		}
		if p.status.Waiting = !more; opt.Status != nil {
			opt.Status(p.status)
		}
		if !more {
			pause := pollInterval
			if err != nil {
				pause = 20 * pollInterval
			}
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	}
	return p.status, nil
}

// trouble notes a failure. Files come and go under a running server, so the
// answer is always to try again from where replay has got to.
func (p *prefetcher) trouble(err error) {
	p.status.Errors++
	if err.Error() != p.lastTrouble {
		p.lastTrouble = err.Error()
		p.Warn(fmt.Sprintf("trying again after: %v", err))
	}
}

func (p *prefetcher) closeReader() {
	if p.reader != nil {
		_ = p.reader.Close() // it has only read
	}
	p.reader = nil
}

// step loads one stretch, if there is WAL and room for it.
func (p *prefetcher) step(ctx context.Context) (more bool, err error) {
	at, err := p.server.position(ctx)
	if p.status.Promoted = at.promoted; err != nil || at.promoted {
		return false, err
	}
	p.status.ReplayLSN = at.lsn
	for len(p.ahead) > 0 && p.ahead[0].end <= at.lsn {
		p.aheadBytes, p.ahead = p.aheadBytes-p.ahead[0].bytes, p.ahead[1:]
	}
	if at.restarted {
		p.ahead, p.aheadBytes, p.status.ReadLSN = nil, 0, 0
		p.pages.forget()
	}
	if at.restarted || at.lsn > p.status.ReadLSN {
		p.closeReader()
		p.status.ReadLSN, p.stretchSize = at.lsn, firstStretch
	}
	// A position that names only a segment says nothing until replay has left it.
	room := p.Memory - p.aheadBytes
	if p.status.ReadLSN < at.limit {
		room = max(room, p.Memory/2)
	}
	if room < p.Memory/4 {
		return false, nil
	}
	if p.reader == nil {
		if err := p.openReader(ctx, at.timeline); err != nil {
			return false, err
		}
	}
	start := p.status.ReadLSN
	end, readErr := p.readStretch(ctx, min(room, p.Memory/2))
	loaded, err := p.pages.load(ctx)
	if end > start {
		s := stretch{end, int64(end-start) + loaded*page.Size}
		p.ahead, p.aheadBytes = append(p.ahead, s), p.aheadBytes+s.bytes
		p.status.ReadLSN, p.status.WALBytes, p.status.Pages = end, p.status.WALBytes+int64(end-start), p.status.Pages+loaded
	}
	if readErr != nil && end == start {
		if tli, _ := p.newestTimeline(ctx, at.timeline); tli != p.timeline {
			p.closeReader()
		}
	}
	if readErr == io.EOF {
		return false, err
	}
	return readErr == nil && err == nil, errors.Join(readErr, err)
}

// newestTimeline is the one that the server most likely follows.
func (p *prefetcher) newestTimeline(ctx context.Context, replayed wal.Timeline) (wal.Timeline, error) {
	if !p.Dir.Signalled() {
		return replayed, nil
	}
	return p.server.targetTimeline(replayed, func() (wal.Timeline, error) { return walsource.Newest(ctx, p.source, replayed) })
}

func (p *prefetcher) openReader(ctx context.Context, replayed wal.Timeline) (err error) {
	if p.timeline, err = p.newestTimeline(ctx, replayed); err != nil {
		return err
	}
	history, err := walsource.History(ctx, p.source, p.timeline)
	if err != nil {
		return err
	}
	p.reader, err = wal.NewReader(p.Engine, p.source, wal.Options{
		Start: p.status.ReadLSN, Seek: true, Follow: true,
		History: history, SegmentSize: p.Dir.Control.SegmentSize, SystemID: p.Dir.Control.SystemID,
	})
	return err
}

// readStretch notes the pages of the next records, until those and their WAL
// fill room, and returns where it stopped.
func (p *prefetcher) readStretch(ctx context.Context, room int64) (wal.LSN, error) {
	start, end := p.status.ReadLSN, p.status.ReadLSN
	var outcome xact.Outcome
	for int64(end-start) < p.stretchSize && int64(end-start)+p.pages.wantedBytes() < room {
		rec, err := p.reader.Next(ctx)
		if err != nil {
			return end, err
		}
		end = rec.End
		p.status.Skipped += p.pages.note(rec)
		if xact.Ends(rec) && outcome.Decode(rec) == nil && outcome.Committed {
			p.status.LastCommit = outcome.Time
		}
	}
	p.stretchSize = min(2*p.stretchSize, longestStretch)
	return end, nil
}
