package backup

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

// Tablespace is one line of tablespace_map.
type Tablespace struct {
	OID  wal.OID
	Path string
}

// ParseTablespaceMap reads tablespace_map.
func ParseTablespaceMap(data []byte) ([]Tablespace, error) {
	var (
		spaces  []Tablespace
		line    []byte
		escaped bool
	)
	for _, c := range data {
		switch {
		case escaped || c != '\\' && c != '\n' && c != '\r':
			line, escaped = append(line, c), false
		case c == '\\':
			escaped = true
		case len(line) > 0:
			number, path, _ := strings.Cut(string(line), " ")
			oid, err := strconv.ParseUint(number, 10, 32)
			if err != nil || path == "" {
				return nil, fmt.Errorf("%s is damaged: %.80q is not an OID and a path: restore it from the backup", MapFile, line)
			}
			spaces, line = append(spaces, Tablespace{wal.OID(oid), path}), line[:0]
		}
	}
	if len(line) > 0 || escaped {
		return nil, fmt.Errorf("%s does not end with a line end, so it may be cut short: check its last line and end it", MapFile)
	}
	return spaces, nil
}

var pathEscaper = strings.NewReplacer(`\`, `\\`, "\n", "\\\n", "\r", "\\\r")

// FormatTablespaceMap is the reverse of ParseTablespaceMap.
func FormatTablespaceMap(spaces []Tablespace) []byte {
	var out []byte
	for _, s := range spaces {
		out = fmt.Appendf(out, "%d %s\n", s.OID, pathEscaper.Replace(s.Path))
	}
	return out
}

// ParseMapping reads OLD=NEW as pg_basebackup's --tablespace-mapping does: both
// are absolute paths, in which \= stands for =. The results are clean paths.
func ParseMapping(mapping string) (from, to string, err error) {
	const standIn = "\x00" // which no argument can hold
	paths := strings.Split(strings.ReplaceAll(mapping, `\=`, standIn), "=")
	if len(paths) != 2 || strings.Contains(mapping, standIn) {
		return "", "", fmt.Errorf(`the tablespace mapping %q is not OLD=NEW: use one =, and write \= for one in a path`, mapping)
	}
	for i, path := range paths {
		path = strings.ReplaceAll(path, standIn, "=")
		if !filepath.IsAbs(path) {
			return "", "", fmt.Errorf("the tablespace mapping %q holds the relative path %q: make it absolute", mapping, path)
		}
		paths[i] = filepath.Clean(path)
	}
	return paths[0], paths[1], nil
}
