package wal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
)

// segmentFile is an open segment, shared by the chunks read from it.
type segmentFile struct {
	Segment
	start LSN
	end   LSN       // of the bytes that belong to the history being read
	file  *aio.File // nil if Content is set
	at    LSN       // how far Content has been read
	users int
}

// openSegment finds the file for the page at lsn. The newest timeline that
// reaches into the segment holds all of it. An ancestor's file will do up to
// the point where its child forked off.
func (f *feed) openSegment(ctx context.Context, lsn LSN) (*segmentFile, error) {
	history, size := f.opt.History, f.opt.SegmentSize
	start := size.Start(lsn)
	end := start + LSN(size)
	for i := history.index(end - 1); i >= 0 && end > lsn; i-- {
		s, err := f.openFile(ctx, history[i].Timeline, start)
		if errors.Is(err, fs.ErrNotExist) {
			end = history[i].Start
			continue
		}
		if err != nil {
			return nil, err
		}
		s.end = end
		if lsn > start {
			if err := f.checkIdentity(ctx, s); err != nil {
				s.release()
				return nil, err
			}
		}
		return s, nil
	}
	return nil, errMissing
}

var errMissing = &invalid{cause: CauseMissing, reason: "the segment is missing"}

func (f *feed) openFile(ctx context.Context, tli Timeline, start LSN) (*segmentFile, error) {
	segment, err := f.source.Open(ctx, tli, start)
	if err != nil {
		return nil, err
	}
	s := &segmentFile{Segment: segment, start: start, at: start, users: 1}
	if s.Content == nil {
		s.file, err = f.engine.Open(s.Path, os.O_RDONLY, 0)
	}
	return s, err
}

// checkIdentity checks the long header of a segment entered in the middle.
func (f *feed) checkIdentity(ctx context.Context, s *segmentFile) error {
	head := make(walfmt.Header, walfmt.LongHeaderSize)
	var err error
	if s.file != nil {
		_, err = s.file.ReadAt(ctx, head, 0)
	} else {
		_, err = s.readContent(head, s.start)
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil // reading the page itself will report the length
	case err != nil:
		return err
	case head.Address() != s.start:
		return nil
	}
	return f.opt.identify(head, s.Path)
}

// identify refuses a segment whose long header is not of the expected cluster.
func (o *Options) identify(h walfmt.Header, path string) error {
	systemID, segmentSize, pageSize := h.Cluster()
	newest := walfmt.Magic(uint8(NewestVersion))
	var problem string
	switch {
	case walfmt.VersionOf(h.Magic()) == 0 && h.Magic()>>8 >= 0xD0 && h.Magic()>>8 <= 0xD2 && o.SystemID != systemID:
		problem = fmt.Sprintf("its magic number %04X is of a PostgreSQL other than %d to %d", h.Magic(), OldestVersion, NewestVersion)
	case h.Magic() > newest && h.Magic() < newest+16: // a later build of the newest version
		problem = fmt.Sprintf("its magic number %04X is later than PostgreSQL %d's %04X, and needs a newer pgahead", h.Magic(), NewestVersion, newest)
	case walfmt.VersionOf(h.Magic()) == 0:
		return nil // damage, which the page checks report
	case o.SystemID != 0 && systemID != o.SystemID:
		problem = fmt.Sprintf("its system identifier is %d, not %d", systemID, o.SystemID)
	case segmentSize != uint32(o.SegmentSize):
		problem = fmt.Sprintf("its segment size is %d, not %d", segmentSize, o.SegmentSize)
	case pageSize != walfmt.PageSize:
		problem = fmt.Sprintf("its block size is %d, not %d", pageSize, walfmt.PageSize)
	default:
		o.SystemID = systemID
		return nil
	}
	return fmt.Errorf("%s: %w: %s", path, ErrForeign, problem)
}

// readContent reads forwards in a segment that is not a plain file.
func (s *segmentFile) readContent(p []byte, at LSN) (int, error) {
	skipped, err := io.CopyN(io.Discard, s.Content, int64(at-s.at))
	s.at += LSN(skipped)
	var n int
	if err == nil {
		n, err = io.ReadFull(s.Content, p)
		s.at += LSN(n)
	}
	switch {
	case err == nil:
		return n, nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return n, io.EOF
	}
	return n, fmt.Errorf("reading %s: %w", s.Path, err)
}

// release closes the segment when its last user is done. It was only read, so
// a failure to close loses nothing.
func (s *segmentFile) release() {
	if s == nil {
		return
	}
	if s.users--; s.users > 0 {
		return
	}
	if s.file != nil {
		_ = s.file.Close()
	}
	s.closeContent()
}

// closeContent leaves nothing more to be read from a segment that is not a plain file.
func (s *segmentFile) closeContent() {
	if s != nil && s.Content != nil {
		_ = s.Content.Close()
		s.Content, s.at = nil, s.end
	}
}
