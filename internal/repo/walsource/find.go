package walsource

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pgahead/pgahead/wal"
)

// maxListings bounds the directories whose names a finder remembers.
const maxListings = 16

// finder picks the file that holds a segment or a history.
type finder struct {
	layout
	path     string // as the user gave it
	listings map[string]*listing
}

func (n *finder) listing(dir string) *listing {
	if n.listings[dir] == nil {
		if len(n.listings) >= maxListings {
			for other := range n.listings {
				if !slices.Contains(n.roots, other) {
					delete(n.listings, other)
				}
			}
		}
		n.listings[dir] = &listing{path: dir}
	}
	return n.listings[dir]
}

// places returns the directories that may hold a name, the likeliest first.
func (n *finder) places(name string) (dirs []string) {
	for i, root := range n.roots {
		if len(name) == segmentLength {
			subfolder := name[:subfolderLength]
			for _, spelling := range slices.Compact([]string{subfolder, strings.ToLower(subfolder)}) {
				if dir := filepath.Join(root, spelling); exists(dir) {
					dirs = append(dirs, dir)
				}
			}
		}
		if i == 0 || exists(root) {
			dirs = append(dirs, root)
		}
	}
	return dirs
}

// find prefers a whole file, and else the partial one written last. It lists a
// directory only if the usual names are not there.
func (n *finder) find(name string) (File, error) {
	if n.vacant {
		l, err := findLayout(n.path)
		if err != nil {
			return File{}, err
		}
		n.layout = l
	}
	var others []File
	places := n.places(name)
	for _, dir := range places {
		if f, err := findWhole(filepath.Join(dir, name)); f.kind == whole || err != nil {
			return f, err
		}
		odd, err := n.listing(dir).oddFiles(name)
		if err != nil {
			return File{}, err
		}
		if f, err := findHashed(odd); f.kind == whole || err != nil {
			return f, err
		}
		others = append(others, odd...)
	}
	if i := slices.IndexFunc(others, func(f File) bool { return f.kind == unknown }); i >= 0 {
		return File{}, others[i].NotUnderstood()
	}
	if f, err := findPartial(others); f.kind == partial || err != nil {
		return f, err
	}
	return File{}, absentError(filepath.Join(places[0], name) + " does not exist, plain, compressed or partial")
}

// findWhole returns the file at path, plain or compressed, if there is one.
func findWhole(path string) (File, error) {
	for _, suffix := range wholeSuffixes {
		if _, err := os.Lstat(path + suffix); err == nil {
			return File{Path: path + suffix, Name: filepath.Base(path), kind: whole}, checkFile(path + suffix)
		} else if !isAbsent(err) {
			return File{}, err
		}
	}
	return File{}, nil
}

// findHashed returns the whole file among those that pgBackRest has named.
func findHashed(files []File) (found File, _ error) {
	for _, f := range files {
		switch {
		case f.kind != whole:
		case found.kind != whole:
			found = f
		case f.sha1 != found.sha1:
			return File{}, &FileError{Path: found.Path, Problem: "has a rival with another checksum, " + filepath.Base(f.Path) + ", and only one can be right"}
		}
	}
	if found.kind != whole {
		return File{}, nil
	}
	return found, checkFile(found.Path)
}

func findPartial(files []File) (best File, _ error) {
	var newest time.Time
	for _, f := range files {
		if f.kind != partial {
			continue
		}
		if err := checkFile(f.Path); isAbsent(err) {
			continue // it has been completed and renamed meanwhile
		} else if err != nil {
			return File{}, err
		}
		if info, err := os.Stat(f.Path); err == nil && (best.kind != partial || info.ModTime().After(newest)) {
			best, newest = f, info.ModTime()
		}
	}
	return best, nil
}

// checkFile keeps a link to nowhere from passing for an absent file, and a pipe
// from blocking its reader.
func checkFile(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return &FileError{Path: path, Problem: "is not a regular file"}
	} else if isAbsent(err) {
		if target, notLink := os.Readlink(path); notLink == nil {
			return &FileError{Path: path, Problem: "is a link to " + target + ", which does not exist"}
		}
	}
	return unreadable(path, err)
}

// unreadable makes a FileError of a failure to open a file that is there.
func unreadable(path string, err error) error {
	if pathErr, ok := err.(*os.PathError); ok && !isAbsent(err) && !scarce(err) {
		return &FileError{Path: path, Problem: fmt.Sprintf("cannot be read (%v)", pathErr.Err)}
	}
	return err
}

// scarce reports whether err is about this process's limits, and not about a file.
func scarce(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// later returns the starts of the segments after id on its timeline, in order.
func (n *finder) later(id segmentID, size wal.SegmentSize) ([]wal.LSN, error) {
	from := size.Name(id.timeline, id.start)[:subfolderLength]
	var all []wal.LSN
	for i, root := range n.roots {
		if i > 0 && !exists(root) {
			continue
		}
		starts, err := n.listing(root).later(id, size)
		if err != nil {
			return nil, err
		}
		all = append(all, starts...)
		for _, name := range n.listing(root).names {
			if isSubfolder(name) && name >= from && name[:8] == from[:8] {
				if starts, err = n.listing(filepath.Join(root, name)).later(id, size); err != nil {
					return nil, err
				}
				all = append(all, starts...)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}
