package handover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/slots"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// retention makes pg_wal what the server's own replay would have left. The server
// puts each restored segment there, and removes it when no reader needs it.
// pgahead reads past pg_wal, so it copies those that a reader still needs, and
// keeps the files that it has bypassed from the archiver.
type retention struct {
	files    pgWAL
	sources  *walsource.Set
	settings *Settings

	start     wal.LSN         // of the run's first segment
	next      wal.LSN         // segments before it have been copied or left out
	installed map[string]bool // by this run, and whether whole
}

// oldestNeeded returns the oldest position that a reader of pg_wal may want once
// replay has reached end, and the server would start at redo.
func (r *retention) oldestNeeded(redo, end wal.LSN) (wal.LSN, error) {
	if r.settings.summarizes {
		return 0, nil // the summarizer has seen none of it
	}
	return r.oldestNeededByOthers(redo, end)
}

// oldestNeededByOthers is oldestNeeded for all readers but the summarizer.
func (r *retention) oldestNeededByOthers(redo, end wal.LSN) (wal.LSN, error) {
	s := r.settings
	if s.archiveMode == "always" {
		return 0, nil // nor has the archiver
	}
	back := func(bytes int64) wal.LSN { return end - min(end, wal.LSN(bytes)) }
	oldest := min(redo, back(s.keepBytes))
	all, err := slots.Read(r.files.dir.Data.Path)
	for _, slot := range all {
		needs := slot.Restart
		if s.slotKeepBytes >= 0 {
			needs = max(needs, back(s.slotKeepBytes))
		}
		if slot.Restart != 0 {
			oldest = min(oldest, needs)
		}
	}
	return oldest, err
}

// restored is the status that the server gives a file from the archive.
func (r *retention) restored() status {
	if r.settings.archiveMode == "always" {
		return ready
	}
	return done
}

// fill brings pg_wal up to end, for a server that starts at redo. It comes before
// pg_control moves, and is durable when it returns.
func (r *retention) fill(ctx context.Context, log walcursor.Log, redo, end wal.LSN) error {
	if r.sources.OnlyLocal() {
		return nil
	}
	oldest, err := r.oldestNeeded(redo, end)
	if err == nil {
		err = r.files.dir.beginChange()
	}
	if err != nil {
		return err
	}
	primary := r.sources.Primary
	if primary != nil {
		primary.Forget(oldest)
		if err := r.keepStreamed(ctx, end, true); err != nil {
			return err
		}
		log.Source = r.sources.Stored()
	}
	size := r.files.size
	first := size.Start(oldest)
	if oldest == end {
		first = end
	}
	for start := max(first, r.next); start < end; start += wal.LSN(size) {
		if primary != nil && !r.archived(log.History, start) {
			continue
		}
		if err := r.copy(ctx, log, min(start+wal.LSN(size), end)-1); err != nil {
			return err
		}
	}
	r.next = size.Start(end) // the last may have grown by the next time
	if err := r.shieldBypassed(ctx, log.History, end); err != nil {
		return err
	}
	return r.files.dir.FS.Sync(ctx)
}

// copy puts the segment that holds lsn in pg_wal, unless it was read there.
func (r *retention) copy(ctx context.Context, log walcursor.Log, lsn wal.LSN) error {
	tli, segment, err := r.files.find(ctx, log, lsn)
	name := r.files.size.Name(tli, lsn)
	if err != nil || segment.Path == r.files.path(name) {
		return err
	}
	if r.installed[name] {
		if segment.Content != nil {
			return segment.Content.Close()
		}
		return nil
	}
	// A file that is about to be replaced must not be archived meanwhile, nor a
	// partial one at all. A whole one is queued only when it is there.
	switch err = r.files.setStatus(ctx, name, done); {
	case err != nil:
	case r.sources.Fetches():
		err = r.files.installFetched(ctx, name, segment.Path)
	default:
		err = r.files.installCopy(ctx, name, segment)
	}
	if r.installed[name] = !segment.Partial; err != nil || segment.Partial {
		return err
	}
	return r.files.setStatus(ctx, name, r.restored())
}

// shieldBypassed marks as archived the files of pg_wal that replay has passed
// without reading them: stale and recycled ones, whose names the archive has, and
// those of timelines that it has left. The server would have replaced or removed them.
func (r *retention) shieldBypassed(ctx context.Context, h wal.History, end wal.LSN) error {
	files, err := r.files.segments()
	for _, f := range files {
		origin := r.sources.Origin(f.timeline, f.start)
		passed := f.start < end && f.timeline <= h.At(f.start+wal.LSN(r.files.size)-1)
		switch {
		case err != nil || f.start < r.start || r.installed[f.name]:
		case passed && origin == walsource.FromArchive:
			err = r.files.setStatus(ctx, f.name, done)
		case origin == walsource.FromPrimary && (f.start+wal.LSN(r.files.size) <= end || f.timeline < h.At(end-1)):
			err = r.files.mark(ctx, f.name, r.restored())
		case passed && origin == walsource.Unread, f.start >= end && f.timeline < h.At(end-1):
			err = r.files.mark(ctx, f.name, done)
		}
	}
	return err
}

// shieldExpired is for a standby that is promoted at its target. The server then
// makes a checkpoint while still in recovery, which drops the segments that no
// reader needs without archiving them. pg_basebackup may leave its last one unmarked.
func (r *retention) shieldExpired(ctx context.Context, end wal.LSN) error {
	oldest, err := r.oldestNeededByOthers(end, end)
	if err != nil {
		return err
	}
	if r.settings.summarizes {
		oldest = min(oldest, r.summarized())
	}
	files, err := r.files.segments()
	for _, f := range files {
		if err == nil && f.start < r.files.size.Start(oldest) {
			err = r.files.mark(ctx, f.name, done)
		}
	}
	return err
}

// summarized returns where the summaries in pg_wal end, or 0 if none can be seen.
func (r *retention) summarized() (end wal.LSN) {
	entries, _ := os.ReadDir(r.files.path("summaries"))
	for _, e := range entries {
		var timeline, from, to uint64
		if _, err := fmt.Sscanf(e.Name(), "%8X%16X%16X.summary", &timeline, &from, &to); err == nil {
			end = max(end, wal.LSN(to))
		}
	}
	return end
}

// trim follows a move of pg_control to redo. It removes the segments that no reader
// needs and that replay took from the archive or the primary. Any other may be the only copy.
func (r *retention) trim(ctx context.Context, h wal.History, redo, end wal.LSN) error {
	if r.sources.OnlyLocal() {
		return nil
	}
	oldest, err := r.oldestNeeded(redo, end)
	if err != nil {
		return err
	}
	files, err := r.files.segments()
	if err != nil {
		return err
	}
	var names []string
	for _, f := range files {
		origin := r.sources.Origin(f.timeline, f.start)
		if f.start < r.files.size.Start(oldest) && (origin == walsource.FromArchive || origin == walsource.FromPrimary) && r.files.status(f.name) == done {
			names = append(names, f.name)
			delete(r.installed, f.name)
		}
	}
	if err := r.files.remove(ctx, names...); err != nil {
		return err
	}
	return r.sources.Release(h, redo)
}

// copyHistories puts in pg_wal the history files of the timelines in a range,
// also of those that are not followed: a standby asks its primary for each.
func (r *retention) copyHistories(ctx context.Context, from, to wal.Timeline) error {
	for tli := max(from, 2); tli <= to && !r.sources.OnlyLocal(); tli++ {
		name := timeline.Name(tli)
		data, err := r.sources.ReadFile(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if have, err := r.sources.Local.ReadFile(ctx, name); err == nil && bytes.Equal(have, data) {
			// A backup brings the file along as archived, and the server restores it again.
			if r.restored() == ready && r.sources.ArchivesHistory(ctx, name) {
				if err := r.files.setStatus(ctx, name, ready); err != nil {
					return err
				}
			}
			continue
		}
		if err := r.files.dir.FS.WriteFile(ctx, r.files.path(name), data); err != nil {
			return err
		}
		if err := r.files.mark(ctx, name, r.restored()); err != nil {
			return err
		}
	}
	return nil
}

// readable lists the segments in pg_wal that a log may read from redo on.
func (r *retention) readable(h wal.History, redo wal.LSN) ([]walFile, error) {
	size := r.files.size
	files, err := r.files.segments()
	return slices.DeleteFunc(files, func(f walFile) bool {
		return f.start < size.Start(redo) || f.timeline < h.At(f.start) || f.timeline > h.At(f.start+wal.LSN(size)-1)
	}), err
}
