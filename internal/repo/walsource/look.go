package walsource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

// Sight is what a folder shows of WAL beyond the place where replay ended.
type Sight struct {
	// Empty says that the folder holds nothing that is named like WAL.
	Empty bool
	// Continues has the paths of files with valid WAL of this cluster that
	// continues the history, under any name or compression. Recycled segments,
	// other branches and the mere start of a record do not count.
	Continues []string
	// Unreadable names the files that could hold such WAL, or a later timeline's
	// history, and are not understood; and the folders that cannot be listed.
	Unreadable []error
	// Timelines are those that have a history file or a segment there, in order.
	Timelines []wal.Timeline
}

// enoughFindings is the number of files after which Look opens no more segments.
const enoughFindings = 16

// Look searches an archive or a pg_wal for WAL that continues h past end, which
// is where the last replayed record ends. A missing folder gives an error that
// matches fs.ErrNotExist.
func Look(ctx context.Context, e *aio.Engine, dir string, size wal.SegmentSize, systemID uint64, h wal.History, end wal.LSN) (Sight, error) {
	if _, err := os.Stat(dir); err != nil {
		return Sight{}, err
	}
	l, err := findLayout(dir)
	if err != nil {
		return Sight{Unreadable: []error{err}}, nil
	}
	return probe{e, size, systemID, h, end, folderFiles{e, size}}.look(ctx, l.walk, l.strays(size.Name(0, end)[8:])...)
}

// A walker goes through an archive's files, as layout.walk does.
type walker func(enter func(subfolder string) bool, visit func(File)) []error

func (p probe) look(ctx context.Context, walk walker, strays ...File) (Sight, error) {
	sight, suspects := p.byNames(walk)
	var understood string // the last name for which a whole file was read
	for _, f := range append(suspects, strays...) {
		if f.IsSegment() && len(sight.Continues)+len(sight.Unreadable) >= enoughFindings {
			continue
		}
		continues, err := p.examine(ctx, f)
		switch {
		case ctx.Err() != nil:
			return Sight{}, ctx.Err()
		case continues:
			sight.Continues = append(sight.Continues, f.Path)
		case isAbsent(err) && f.kind != temporary:
			sight.Unreadable = append(sight.Unreadable, fmt.Errorf("%s was moved or removed while pgahead looked: run again", f.Path))
		case err != nil && f.kind != temporary && f.Name != understood:
			sight.Unreadable = append(sight.Unreadable, err)
		}
		if err == nil && f.kind == whole {
			understood = f.Name
		}
	}
	return sight, nil
}

// Continues is Look's test for one file, whose name starts with the segment's.
func Continues(ctx context.Context, e *aio.Engine, path string, size wal.SegmentSize, systemID uint64, h wal.History, end wal.LSN) (bool, error) {
	f := fileAt(path)
	if !f.IsSegment() {
		return false, fmt.Errorf("the name of %s does not start with a segment's", path)
	}
	return probe{e, size, systemID, h, end, folderFiles{e, size}}.continues(ctx, f)
}

// probe tests files for WAL that continues a history past an end.
type probe struct {
	engine   *aio.Engine
	size     wal.SegmentSize
	systemID uint64
	history  wal.History
	end      wal.LSN
	files    fileReader
}

// fileReader gives a probe the plain bytes of an archive's files.
type fileReader interface {
	history(context.Context, File) ([]byte, error)
	// head returns as much of a segment's first page header as there is.
	head(context.Context, File) ([]byte, error)
	content(context.Context, File) (io.ReadCloser, error)
}

// timelineOf returns the timeline with which a well-formed name starts.
func timelineOf(name string) wal.Timeline {
	n, _ := strconv.ParseUint(name[:8], 16, 32)
	return wal.Timeline(n)
}

// byNames goes by names alone, and returns the files that have to be opened.
func (p probe) byNames(walk walker) (sight Sight, suspects []File) {
	seen := map[wal.Timeline]bool{}
	newest := p.history[len(p.history)-1].Timeline
	from := p.size.Name(0, p.end)[8:]
	sight.Empty = true
	sight.Unreadable = walk(func(subfolder string) bool {
		return subfolder[8:] >= from[:8] || !seen[timelineOf(subfolder)]
	}, func(f File) {
		tli := timelineOf(f.Name)
		if sight.Empty = false; f.kind != temporary {
			seen[tli] = true
		}
		if f.IsSegment() && f.Name[8:] >= from || !f.IsSegment() && tli > newest {
			suspects = append(suspects, f)
		}
	})
	sight.Empty = sight.Empty && len(sight.Unreadable) == 0
	sight.Timelines = slices.Sorted(maps.Keys(seen))
	slices.SortFunc(suspects, compareFiles)
	return sight, suspects
}

func (p probe) examine(ctx context.Context, f File) (continues bool, err error) {
	if f.IsSegment() {
		return p.continues(ctx, f)
	}
	data, err := p.files.history(ctx, f)
	if err != nil {
		return false, err
	}
	if _, err := timeline.Parse(timelineOf(f.Name), data); err != nil {
		return false, &FileError{Path: f.Path, Problem: fmt.Sprintf("is no timeline's history (%v)", err)}
	}
	return false, nil
}

func (p probe) continues(ctx context.Context, f File) (bool, error) {
	tli, start, ok := p.size.ParseName(f.Name)
	i := slices.IndexFunc(p.history, func(b wal.Branch) bool { return b.Timeline == tli })
	if !ok || i < 0 {
		return false, nil
	}
	limit := wal.LSN(math.MaxUint64) // from where the file's timeline is another branch
	if i+1 < len(p.history) {
		limit = p.history[i+1].Start
	}
	if max(p.end, start) >= min(limit, start+wal.LSN(p.size)) {
		return false, nil
	}
	head, err := p.header(ctx, f)
	if head == nil {
		return false, err
	}
	id, size, _ := head.Cluster()
	if id != p.systemID || size != uint32(p.size) || head.Address() != start || wal.Timeline(head.Timeline()) != p.history.At(start) {
		return false, nil
	}
	src := loneSegment{p.files, f, p.size, start}
	next, err := p.nextWAL(ctx, src, head, p.history[:i+1])
	if next == 0 && err == nil && start > p.end {
		return src.endsRecord(ctx, head)
	}
	return next != 0 && next < limit, err
}

// header returns a segment's first page header, or nil if it was never begun.
func (p probe) header(ctx context.Context, f File) (walfmt.Header, error) {
	head, err := p.files.head(ctx, f)
	if err != nil {
		return nil, err
	}
	const anyMagic = 0xD0 >> 1 // the top seven bits in every version's magic number
	switch {
	case len(head) < walfmt.LongHeaderSize && f.kind == partial:
		return nil, nil
	case len(head) < walfmt.LongHeaderSize:
	case walfmt.Header(head).Magic()>>9 == anyMagic:
		return head, nil
	case len(bytes.Trim(head, "\x00")) == 0:
		return nil, nil
	}
	if f.Readable() {
		return nil, &FileError{Path: f.Path, Problem: "does not begin as WAL does, and may be damaged or encrypted"}
	}
	return nil, f.NotUnderstood()
}

// nextWAL returns where the first whole record past the end starts in a
// segment, or the first valid page behind damage; or 0.
func (p probe) nextWAL(ctx context.Context, src loneSegment, head walfmt.Header, h wal.History) (wal.LSN, error) {
	from := max(src.start, (p.end+7)&^7)
	r, err := wal.NewReader(p.engine, src, wal.Options{Start: from, Seek: from == src.start, History: h, SegmentSize: p.size, SystemID: p.systemID})
	if err != nil {
		return 0, err
	}
	defer r.Close()
	rec, err := r.Next(ctx)
	if damage, ok := errors.AsType[*wal.DamageError](err); ok {
		return damage.Next, nil
	} else if err == io.EOF {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	// A standby's last page ends in the sound records of a recycled file, which link far back.
	if from != src.start && rec.Prev < src.start && from != src.start+wal.LSN(walfmt.Align(int(carriedOver(head)))) {
		return 0, nil
	}
	return rec.LSN, nil
}

// carriedOver returns the offset at which the record ends that a segment takes
// over from the one before.
func carriedOver(head walfmt.Header) int64 {
	end := walfmt.LongHeaderSize + int64(head.Remaining())
	if end > walfmt.PageSize {
		const room = walfmt.PageSize - walfmt.ShortHeaderSize
		end += (end - walfmt.PageSize + room - 1) / room * walfmt.ShortHeaderSize
	}
	return end
}

// loneSegment is a wal.Source of one file, which may end early.
type loneSegment struct {
	files fileReader
	file  File
	size  wal.SegmentSize
	start wal.LSN
}

func (s loneSegment) Open(ctx context.Context, _ wal.Timeline, start wal.LSN) (wal.Segment, error) {
	if start != s.start {
		return wal.Segment{}, absentError("only " + s.file.Path + " is being read")
	}
	content, err := s.files.content(ctx, s.file)
	return wal.Segment{Path: s.file.Path, Content: content, Partial: true}, err
}

func (loneSegment) Later(context.Context, wal.Timeline, wal.LSN) ([]wal.LSN, error) { return nil, nil }

// endsRecord reports whether the segment holds the last page of a record that began before it.
func (s loneSegment) endsRecord(ctx context.Context, head walfmt.Header) (bool, error) {
	end := carriedOver(head)
	if head.Info()&walfmt.Continues == 0 || end > int64(s.size) {
		return false, nil
	}
	segment, err := s.Open(ctx, 0, s.start)
	if err != nil {
		return false, err
	}
	n, err := Extent(segment, s.start)
	return n > int64(walfmt.PageStart(wal.LSN(end-1))), err
}
