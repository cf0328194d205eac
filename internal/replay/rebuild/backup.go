package rebuild

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// ErrForeign matches the error for a repository whose backups are another cluster's.
var ErrForeign = errors.New("another cluster")

func (r *Rebuilder) errForeign(label string, systemID uint64) error {
	return failure.ForeignWAL.Errorf("the backup %s is of %w: its system identifier is %d, and this cluster's is %d. Name this cluster's repository", label, ErrForeign, systemID, r.Dir.Control.SystemID)
}

// ListBackups reads the repository's list, and refuses one that has only other clusters' backups.
func (r *Rebuilder) ListBackups(ctx context.Context) error {
	if r.Repository == nil || r.listed {
		return nil
	}
	all, err := r.Repository.Backups(ctx)
	if err != nil {
		return err
	}
	for _, b := range slices.Backward(all) {
		if b.SystemID == 0 || b.SystemID == r.Dir.Control.SystemID {
			r.backups = append(r.backups, b)
		}
	}
	if n := len(all); n > 0 && len(r.backups) == 0 {
		return r.errForeign(all[n-1].Label, all[n-1].SystemID)
	}
	r.listed = true
	return nil
}

// eachBackup yields, newest first, the backups that the list does not rule out.
func (r *Rebuilder) eachBackup(ctx context.Context) iter.Seq2[*repo.Info, error] {
	return func(yield func(*repo.Info, error) bool) {
		if err := r.ListBackups(ctx); err != nil {
			yield(nil, err)
			return
		}
		r.gap = 0 // so that the caller meets it, and can tell of it
		for i := range r.backups {
			b := &r.backups[i]
			later := b.Start > r.End.CheckpointLSN && b.Start >= r.End.LSN && !r.End.Open
			elsewhere := b.Timeline != 0 && r.History.At(b.Start) != b.Timeline
			if !later && !elsewhere && b.Start >= r.gap && !yield(b, nil) {
				return
			}
		}
	}
}

// base is a backup, as far as a pass has to know it.
type base struct {
	name    string
	label   backup.Label
	control *control.File
	history wal.History
	// lengths are those of all forks, in pages.
	lengths map[effect.ForkID]page.Number
	// ended says that the WAL so far has reached the backup's end, so that none of its
	// pages is from a later moment, or from another branch.
	ended bool
}

// follow sees each record from the backup's start on.
func (b *base) follow(rec *wal.Record) error {
	if rec.LSN <= b.label.Checkpoint && b.label.Checkpoint < rec.End {
		// A backup's checkpoint opens a segment, so another copy's may well lie in the same place.
		found, ok := checkpointIn(rec)
		if !ok || found.Redo != b.label.Start || b.control.Checkpoint == rec.LSN && !isCopyOf(b.control.Copy, found) {
			return failure.ForeignWAL.Errorf("it is not the checkpoint of the backup %s, which must be of another copy of the cluster", b.name)
		}
	}
	switch c := b.control; {
	case b.ended:
	case b.label.FromStandby:
		b.ended = rec.End >= max(c.MinRecoveryPoint, b.label.Checkpoint+1) && b.history.At(c.MinRecoveryPoint-1) == c.MinRecoveryTimeline
	case rec.Rmgr == wal.XLOG && xlog.Type(rec) == xlog.BackupEnd:
		start, err := xlog.DecodeBackupEnd(rec)
		b.ended = err == nil && start == b.label.Start
	}
	return nil
}

// pageTaker picks the pages that a pass wants of a backup.
type pageTaker interface {
	wants(id effect.ForkID, first, end page.Number) bool
	take(id effect.ForkID, block page.Number, p *page.Page)
	// start follows the last page.
	start(b *base)
}

// run makes a pass: through its backup, if it has one, and then through the WAL.
func (r *Rebuilder) run(ctx context.Context, p *pass, t pageTaker, f follower) (err error) {
	if p.backup == nil {
		return r.read(ctx, p, f)
	}
	carried, err := os.MkdirTemp("", "pgahead-")
	if err != nil {
		return fmt.Errorf("%w: set TMPDIR to a directory for temporary files", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(carried)) }()
	if p.base, err = r.load(ctx, p.backup, t, carried); err != nil {
		if _, damaged := errors.AsType[*repo.DamageError](err); damaged {
			err = failure.DamagedBackup.Mark(err)
		}
		return err
	}
	t.start(p.base)
	if p.from, p.source = p.base.label.Start, r.Sources; !isEmpty(carried) {
		p.source = walsource.Chain(r.Sources, walsource.OpenWAL(carried, r.Dir.Control.SegmentSize))
	}
	if err := r.read(ctx, p, f); err != nil {
		return err
	}
	if p.finished = p.base.ended || p.from == r.End.BackupStart; !p.finished {
		return failure.NoBackup.Errorf("the backup %s does not end within this directory's history, so it may have later changes: an older backup is needed", p.backup.Label)
	}
	return nil
}

func isEmpty(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) == 0
}

// load reads what a pass wants of a backup. Of the WAL that the backup carries, what no
// other source has goes into a directory.
func (r *Rebuilder) load(ctx context.Context, info *repo.Info, t pageTaker, carried string) (_ *base, err error) {
	if info.Problem != nil {
		return nil, failure.DamagedBackup.Errorf("the backup %s cannot be read: %w", info.Label, info.Problem)
	}
	opened, err := r.Repository.Open(ctx, info.Label)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	b := &base{name: info.Label, history: r.History, lengths: map[effect.ForkID]page.Number{}}
	perFile, small := page.Number(r.Dir.Control.SegmentBlocks), map[string][]byte{}
	want := func(e repo.Entry) (bool, error) {
		if e.Mode.IsDir() {
			return false, nil
		} else if tli, start, ok := r.Dir.Control.SegmentSize.ParseName(path.Base(e.Path)); ok && path.Dir(e.Path) == "pg_wal" {
			return !r.Sources.Holds(ctx, tli, start), nil
		}
		rel, fork, segment, ok := datadir.ParsePath(e.Path)
		if !ok || uint64(segment)*uint64(perFile) >= uint64(ToEnd) {
			return e.Path == control.Path || e.Path == backup.LabelFile, nil
		}
		id, first := effect.ForkID{Relation: rel, Fork: fork}, page.Number(segment)*perFile
		end := first + page.Number(min((e.Size+page.Size-1)/page.Size, int64(perFile)))
		if end > first || segment == 0 {
			b.lengths[id] = max(b.lengths[id], end)
		}
		return t.wants(id, first, end), nil
	}
	read := func(_ context.Context, e repo.Entry, content io.Reader) (err error) {
		if rel, fork, segment, ok := datadir.ParsePath(e.Path); ok {
			return takePages(t, effect.ForkID{Relation: rel, Fork: fork}, page.Number(segment)*perFile, content, e.Size)
		} else if path.Dir(e.Path) == "pg_wal" {
			return copyTo(filepath.Join(carried, path.Base(e.Path)), content)
		}
		small[e.Path], err = io.ReadAll(io.LimitReader(content, repo.MaxMetadataSize))
		return err
	}
	if err := cmp.Or(opened.Walk(ctx, repo.Visitor{Want: want, Read: read, Jobs: 1}), context.Cause(ctx)); err != nil {
		return nil, err
	}
	if b.control, err = control.Decode(small[control.Path]); err != nil {
		return nil, repo.Damaged("the backup "+b.name, "has no usable pg_control: %v", err)
	} else if b.control.SystemID != r.Dir.Control.SystemID {
		return nil, r.errForeign(b.name, b.control.SystemID)
	}
	if b.label, err = backup.ParseLabel(small[backup.LabelFile]); err != nil {
		return nil, repo.Damaged("the backup "+b.name, "has no usable %s: %v", backup.LabelFile, err)
	} else if r.History.At(b.label.Start) != b.label.Timeline {
		return nil, failure.NoBackup.Errorf("the backup %s is of timeline %d, which this directory had left by %s: an older backup is needed", b.name, b.label.Timeline, b.label.Start)
	}
	return b, nil
}

// takePages reads a file to its end, since only that vouches for the bytes.
func takePages(t pageTaker, id effect.ForkID, first page.Number, content io.Reader, size int64) error {
	chunk := make([]byte, min(size, 128*page.Size))
	for left := size; left >= page.Size; {
		data := chunk[:min(left, int64(len(chunk)))&^(page.Size-1)]
		// io.ReadFull would drop an error that comes with the last bytes.
		for n := 0; n < len(data); {
			more, err := content.Read(data[n:])
			if n += more; err == io.EOF && n < len(data) {
				return io.ErrUnexpectedEOF
			} else if err != nil && err != io.EOF {
				return err
			}
		}
		for left -= int64(len(data)); len(data) > 0; data, first = data[page.Size:], first+1 {
			t.take(id, first, (*page.Page)(data))
		}
	}
	_, err := io.Copy(io.Discard, content)
	return err
}

func copyTo(name string, content io.Reader) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
