package walsource

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgahead/pgahead/wal"
)

// manyFiles is the size from which a directory is too costly to list at every look.
const manyFiles = 10_000

// listing remembers a directory's names, since an archive can hold millions.
type listing struct {
	path    string
	names   []string
	changed time.Time           // the directory's time when it was listed; zero if too fresh to trust
	rested  time.Time           // until when a large directory is not listed again for one name
	odd     map[string][]string // by the server's name, the files that wholeSuffixes do not lead to
}

func (l *listing) read() ([]string, error) {
	began := time.Now()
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
	l.changed, l.odd = time.Time{}, nil
	settled := time.Since(info.ModTime()) > 3*time.Second
	if l.names, err = f.Readdirnames(0); err != nil {
		return nil, fmt.Errorf("cannot list the WAL: %v", err)
	}
	if settled {
		l.changed = info.ModTime()
	}
	if len(l.names) > manyFiles {
		l.rested = time.Now().Add(10 * time.Since(began))
	}
	return l.names, nil
}

// oddFiles returns the files for a name that only a listing finds.
func (l *listing) oddFiles(name string) ([]File, error) {
	if time.Now().After(l.rested) {
		if _, err := l.read(); err != nil {
			return nil, err
		}
	}
	if l.odd == nil {
		l.odd = map[string][]string{}
		for _, file := range l.names {
			if f := parseName(file); f.kind != unrelated && (f.kind != whole || f.sha1 != "") {
				l.odd[f.Name] = append(l.odd[f.Name], file)
			}
		}
	}
	var files []File
	for _, file := range l.odd[name] {
		files = append(files, fileAt(filepath.Join(l.path, file)))
	}
	return files, nil
}

// later returns the starts of the segments after id on its timeline, in order.
// One in an unknown form counts, so that it is not taken for the end.
func (l *listing) later(id segmentID, size wal.SegmentSize) ([]wal.LSN, error) {
	files, err := l.read()
	after := size.Name(id.timeline, id.start)
	var starts []wal.LSN
	for _, file := range files {
		if file <= after {
			continue
		}
		if f := parseName(file); f.Readable() || f.kind == unknown {
			if tli, start, ok := size.ParseName(f.Name); ok && tli == id.timeline && start > id.start {
				starts = append(starts, start)
			}
		}
	}
	slices.Sort(starts)
	return slices.Compact(starts), err
}
