package waltool

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/wal"
)

// redoSegment returns the first segment that the server needs, if the log is the
// pg_wal of a data directory and the user has not asked for an earlier position.
func (l *Log) redoSegment() (file, bool) {
	abs, _ := filepath.Abs(l.dir)
	if filepath.Base(abs) != "pg_wal" || l.single || l.opt.Start != 0 {
		return file{}, false
	}
	dir, err := datadir.Open(filepath.Dir(abs))
	if err != nil || dir.Control.SystemID != l.systemID {
		return file{}, false
	}
	label, err := dir.Label()
	if label != nil {
		return file{label.Timeline, l.size.Start(label.Start)}, true
	}
	return file{dir.Control.Copy.Timeline, l.size.Start(dir.Control.Copy.Redo)}, err == nil
}

// dropLeftovers forgets the segments that a gap parts from the redo point. A
// checkpoint removes old segments in no order, so a crash leaves some behind.
func (l *Log) dropLeftovers(ctx context.Context) {
	redo, ok := l.redoSegment()
	if !ok {
		return
	}
	h, _, err := l.history(ctx, redo.timeline)
	if err != nil {
		return // reading will report it
	}
	step := wal.LSN(l.size)
	has := func(start wal.LSN) bool {
		_, found := slices.BinarySearchFunc(l.files, file{h.At(start + step - 1), start}, compareFiles)
		return found
	}
	first := redo.start
	for first >= step && has(first-step) {
		first -= step
	}
	kept := slices.DeleteFunc(slices.Clone(l.files), func(f file) bool { return f.start < first })
	wanted := func(f file) bool {
		return f.start <= redo.start && (l.opt.Timeline == 0 || f.timeline <= l.opt.Timeline)
	}
	if len(kept) < len(l.files) && slices.ContainsFunc(kept, wanted) && (l.opt.End == 0 || l.opt.End > first) {
		l.opt.Note("passing over the segments before %s, which the server had begun to remove; --start reads them", first)
		l.files = kept
	}
}

// wasRecycled reports whether the server no longer needs the segments before a
// position. A running one removes them while they are being read.
func (l *Log) wasRecycled(before wal.LSN) bool {
	redo, ok := l.redoSegment()
	return ok && !l.opt.Follow && before <= redo.start
}
