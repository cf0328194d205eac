package archive

import (
	"os"
	"slices"
	"strings"
	"time"
)

// The endings of a file's name, in order of preference. pg_receivewal puts
// .partial last; an archive_command that compresses puts it first.
var (
	wholeSuffixes   = []string{"", ".zst", ".zstd", ".lz4", ".gz"}
	partialSuffixes = []string{".partial", ".zst.partial", ".zstd.partial", ".lz4.partial", ".gz.partial",
		".partial.zst", ".partial.zstd", ".partial.lz4", ".partial.gz"}
)

// SegmentName returns the segment's name within the name of a file that holds
// one in any form, and whether that form is partial.
func SegmentName(file string) (name string, partial, ok bool) {
	const length = 24
	if len(file) < length || strings.Trim(file[:length], "0123456789ABCDEF") != "" {
		return "", false, false
	}
	partial = slices.Contains(partialSuffixes, file[length:])
	return file[:length], partial, partial || slices.Contains(wholeSuffixes, file[length:])
}

// form is the file that holds a segment.
type form struct {
	path    string
	partial bool
}

// findWhole returns the path at which a file lies, plain or compressed, or "".
func findWhole(path string) (string, error) {
	for _, suffix := range wholeSuffixes {
		if _, err := os.Lstat(path + suffix); err == nil {
			return path + suffix, checkLink(path + suffix)
		} else if !isAbsent(err) {
			return "", err
		}
	}
	return "", nil
}

// checkLink keeps a link to nowhere from passing for an absent file.
func checkLink(path string) error {
	if target, err := os.Readlink(path); err == nil {
		if _, err := os.Stat(path); isAbsent(err) {
			return &FileError{Path: path, Problem: "is a link to " + target + ", which does not exist"}
		}
	}
	return nil
}

// findSegment prefers a whole file, and else the partial one written last.
func findSegment(path string) (form, error) {
	if whole, err := findWhole(path); whole != "" || err != nil {
		return form{path: whole}, err
	}
	var best form
	var newest time.Time
	for _, suffix := range partialSuffixes {
		info, err := os.Stat(path + suffix)
		if err != nil && !isAbsent(err) {
			return form{}, err
		}
		if err == nil && (!best.partial || info.ModTime().After(newest)) {
			best, newest = form{path + suffix, true}, info.ModTime()
		}
	}
	if best.partial {
		return best, nil
	}
	// The partial file may have been completed and renamed meanwhile.
	if whole, err := findWhole(path); whole != "" || err != nil {
		return form{path: whole}, err
	}
	return form{}, absentError(path + " does not exist, plain, compressed or partial")
}
