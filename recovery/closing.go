package recovery

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/wal"
)

// persistAll writes and syncs all that has been replayed, for an ending after
// which the server replays nothing.
func (r *replayer) persistAll(ctx context.Context) error {
	if err := r.window.Flush(ctx); err != nil {
		return err
	}
	if err := r.checkWhole(); err != nil {
		return err
	}
	return r.persist(ctx, r.end)
}

// closeWAL ends recovery on the same timeline, with a shutdown checkpoint.
func (r *replayer) closeWAL(ctx context.Context) error {
	tail, tli, size := r.reader.Tail(), r.history.At(r.end), r.control.SegmentSize
	closed := r.newest.shutdown && r.newest.lsn == r.last
	if tail.End != r.end {
		return fmt.Errorf("replay ended at %s and the WAL at %s, so nothing can be appended", r.end, tail.End)
	}
	// A backup of a standby marks its last segment as archived, finished or not.
	name, fromStandby := size.Name(tli, tail.Resume), r.label != nil && r.label.FromStandby
	if !closed && !fromStandby && r.archiveStatus(name) != "" && !r.endAccepted() {
		return fmt.Errorf("the WAL breaks off at %s (%s), though %s is marked as complete for the archiver\n%w. Restore that file from the archive; to give its rest up, run again with --accept-end %s",
			r.end, r.whyEnded(), name, errBroken, r.end)
	}
	if err := r.persistAll(ctx); err != nil {
		return err
	}
	final := r.newest
	if !closed {
		w, err := r.resumeWriting(ctx, tli, tail.Resume)
		if err != nil {
			return err
		}
		if tail.Abandoned != 0 {
			// A standby or an archive may hold the start of the broken record, so
			// it stays, and a flag and a record say that its rest is lost.
			now := time.Since(xact.Timestamp(0).Time()).Microseconds()
			body := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(tail.Abandoned)), uint64(now))
			w.OpenPage(walfmt.Overwrites, 0)
			w.Append(uint8(wal.XLOG), uint8(xlog.OverwriteContrecord), 0, walfmt.MainData(body))
		}
		final = r.appendCheckpoint(w, tli, tli)
		if fromStandby {
			if err := r.remove(ctx, filepath.Join("pg_wal", "archive_status", name+".done")); err != nil {
				return err
			}
		}
		if err := r.writePages(ctx, tli, w); err != nil {
			return err
		}
		for start := size.Start(r.end); r.archiveMode != "off" && start < size.Start(final.end); start += wal.LSN(size) {
			if err := r.markForArchiver(ctx, size.Name(tli, start), ".ready"); err != nil {
				return err
			}
		}
	}
	if err := r.startFrom(ctx, final, consistency{}, r.ledger); err != nil {
		return err
	}
	return r.markPrimary(ctx)
}

// resumeWriting returns a writer that goes on at a position on a timeline.
func (r *replayer) resumeWriting(ctx context.Context, tli wal.Timeline, at wal.LSN) (*walfmt.Writer, error) {
	c, start := &r.control, walfmt.PageStart(at)
	head := make([]byte, at-start)
	if len(head) > 0 {
		if err := r.readWAL(ctx, head, start); err != nil {
			return nil, fmt.Errorf("reading the last page of WAL again: %w", err)
		}
	}
	log := walfmt.Log{Version: uint8(c.Version), SystemID: c.SystemID, SegmentSize: uint32(c.SegmentSize), Timeline: uint32(tli)}
	return walfmt.NewWriter(log, start, head, r.last), nil
}

// readWAL fills p with the WAL at a position. It must lie within one segment.
func (j *job) readWAL(ctx context.Context, p []byte, at wal.LSN) error {
	_, segment, err := j.findSegment(ctx, at+wal.LSN(len(p))-1)
	if err != nil {
		return err
	}
	content, err := j.content(ctx, segment, int64(at-j.control.SegmentSize.Start(at)))
	if err != nil {
		return err
	}
	_, err = io.ReadFull(content, p)
	return errors.Join(err, content.Close())
}

// segmentStart returns the bytes of the segment that holds the WAL just before end.
func (j *job) segmentStart(ctx context.Context, end wal.LSN) (io.ReadCloser, error) {
	_, segment, err := j.findSegment(ctx, end-1)
	if err != nil {
		return nil, err
	}
	return j.content(ctx, segment, 0)
}

// appendCheckpoint adds the shutdown checkpoint that ends recovery, and zeros
// up to the end of the page on which the next record would start.
func (r *replayer) appendCheckpoint(w *walfmt.Writer, tli, previous wal.Timeline) checkpoint {
	c := checkpoint{Checkpoint: r.ledger.Shutdown(w.Next()), shutdown: true, parameters: r.ledger.Parameters()}
	c.Timeline, c.PrevTimeline, c.Time = tli, previous, time.Now().Unix()
	c.lsn = w.Append(uint8(wal.XLOG), uint8(xlog.CheckpointShutdown), 0, walfmt.MainData(c.Encode(r.control.Version)))
	c.end = w.Position()
	w.Seal()
	return c
}

// writePages writes w's pages into pg_wal, each durable before the next, so that
// a power loss leaves no valid page behind an invalid one.
func (j *job) writePages(ctx context.Context, tli wal.Timeline, w *walfmt.Writer) error {
	size := j.control.SegmentSize
	for at, data := w.Bytes(); len(data) > 0; at, data = at+walfmt.PageSize, data[walfmt.PageSize:] {
		name, offset := size.Name(tli, at), int64(at-size.Start(at))
		info, err := os.Stat(j.walPath(name))
		switch {
		case offset == 0 && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0):
			err = j.installSegment(ctx, name, bytes.NewReader(nil))
		case err == nil && info.Size() < int64(size):
			err = os.Truncate(j.walPath(name), int64(size))
		case errors.Is(err, fs.ErrNotExist):
			err = fmt.Errorf("cannot append to the WAL: %w", err)
		}
		if err != nil {
			return err
		}
		if err := j.writeInPlace(ctx, j.walPath(name), data[:walfmt.PageSize], offset); err != nil {
			return err
		}
	}
	return nil
}
