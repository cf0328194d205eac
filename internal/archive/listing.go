package archive

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/pgahead/pgahead/wal"
)

// listing remembers a directory's names, since an archive can hold millions.
type listing struct {
	path    string
	names   []string
	changed time.Time // the directory's time when it was listed; zero if too fresh to trust
}

func (l *listing) read() ([]string, error) {
	f, err := os.Open(l.path)
	if err != nil {
		return nil, fmt.Errorf("cannot list the WAL: %v", err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.ModTime().Equal(l.changed) {
		return l.names, nil
	}
	l.changed = time.Time{}
	settled := time.Since(info.ModTime()) > 3*time.Second
	if l.names, err = f.Readdirnames(0); err != nil {
		return nil, fmt.Errorf("cannot list the WAL: %v", err)
	}
	if settled {
		l.changed = info.ModTime()
	}
	return l.names, nil
}

// later returns the starts of the segments after id on its timeline, in order.
func (l *listing) later(id segmentID, size wal.SegmentSize) ([]wal.LSN, error) {
	files, err := l.read()
	after := size.Name(id.timeline, id.start)
	var starts []wal.LSN
	for _, file := range files {
		if file <= after {
			continue
		}
		if name, _, ok := SegmentName(file); ok {
			if tli, start, ok := size.ParseName(name); ok && tli == id.timeline && start > id.start {
				starts = append(starts, start)
			}
		}
	}
	slices.Sort(starts)
	return slices.Compact(starts), err
}
