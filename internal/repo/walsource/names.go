package walsource

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/repo"
)

// Lengths, in characters.
const (
	segmentLength   = 24
	historyLength   = 16
	subfolderLength = 16 // Barman and pgBackRest file a segment under the start of its name
	sha1Length      = 40
)

var (
	// wholeSuffixes end the name of a whole file, in order of preference.
	wholeSuffixes = []string{"", ".zst", ".zstd", ".lz4", ".gz", ".xz", ".bz2"}
	// sidecarWords mark a file that says something about a segment and holds none.
	sidecarWords = []string{"backup", "md5", "md5sum", "sha", "sha1", "sha1sum", "sha256", "sha256sum", "sha512", "sha512sum",
		"sum", "checksum", "sig", "json", "ready", "done", "ok", "lock"}
	temporaryWords = []string{"tmp", "temp"}
)

// kind is what a file's name says about its content.
type kind uint8

const (
	unrelated kind = iota // not named like WAL, or a sidecar
	whole
	partial   // a segment that was still being written
	temporary // a copy in progress, or the remains of one
	unknown   // named like WAL in a way that pgahead does not know
)

// File is a file that is named like a segment or a history file.
type File struct {
	Path string
	Name string // as the server spells it
	kind kind
	sha1 string // of the plain content, if pgBackRest has put it in the name

	stored *repo.WALFile // if it is a repository's
}

// IsSegment tells a segment from a history file.
func (f File) IsSegment() bool { return len(f.Name) == segmentLength }

// Readable reports whether OpenDir knows the file's form by its name.
func (f File) Readable() bool { return f.kind == whole || f.kind == partial }

// NotUnderstood is the error for a file that is not Readable.
func (f File) NotUnderstood() *FileError {
	return &FileError{Path: f.Path, Problem: "is named like WAL, but is in no form that pgahead reads (" +
		f.Name + ", plain or compressed with gzip, lz4, zstd, bzip2 or xz)"}
}

func isHex(s string) bool {
	for _, c := range []byte(s) {
		if (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'f') {
			return false
		}
	}
	return true
}

func isSubfolder(name string) bool { return len(name) == subfolderLength && isHex(name) }

// stem returns the segment's or history file's name with which a file's name
// starts, in whatever case, as the server spells it; or "".
func stem(file string) string {
	const n = segmentLength
	if len(file) >= n && isHex(file[:n]) && (len(file) == n || !isHex(file[n:n+1])) {
		return strings.ToUpper(file[:n])
	}
	if len(file) >= historyLength && isHex(file[:8]) && strings.EqualFold(file[8:historyLength], ".history") {
		name := strings.ToUpper(file[:8]) + ".history"
		if _, ok := timeline.ParseName(name); ok {
			return name
		}
	}
	return ""
}

// parseName reads NAME[.partial][-SHA1][.gz][.partial]. pg_receivewal puts
// .partial last; an archiver that compresses puts it first.
func parseName(file string) File {
	f := File{Path: file, Name: stem(file), kind: whole}
	if f.Name == "" {
		return File{}
	}
	ending := file[len(f.Name):]
	rest, isPartial := strings.CutPrefix(ending, ".partial")
	if len(rest) > sha1Length && rest[0] == '-' && isHex(rest[1:1+sha1Length]) {
		f.sha1, rest = strings.ToLower(rest[1:1+sha1Length]), rest[1+sha1Length:]
	}
	if !isPartial {
		rest, isPartial = strings.CutSuffix(rest, ".partial")
	}
	switch {
	case !slices.Contains(wholeSuffixes, rest) || !strings.HasPrefix(file, f.Name) || isPartial && !f.IsSegment():
		f.kind = oddKind(ending)
	case isPartial:
		f.kind = partial
	}
	return f
}

func oddKind(ending string) kind {
	k := unknown
	for word := range strings.SplitSeq(strings.ToLower(ending), ".") {
		if slices.Contains(sidecarWords, word) {
			return unrelated
		} else if slices.Contains(temporaryWords, word) {
			k = temporary
		}
	}
	return k
}

// fileAt is parseName for a path.
func fileAt(path string) File {
	f := parseName(filepath.Base(path))
	f.Path = path
	return f
}

// SegmentName returns the segment's name within the name of a file that holds
// one in any form, and whether that form is partial.
func SegmentName(file string) (name string, isPartial, ok bool) {
	f := parseName(file)
	return f.Name, f.kind == partial, f.IsSegment() && f.Readable()
}
