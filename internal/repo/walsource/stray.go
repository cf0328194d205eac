package walsource

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// A folder of WAL may be the top of any tree, so the search for strays is bounded.
const (
	strayFolders = 1000
	strayFiles   = 64
)

var embeddedName = lazyre.New(`(?:^|[^0-9A-Fa-f])([0-9A-F]{24})`)

// strays returns the first segments from a position on that lie where no reader
// looks: behind a prefix, as in rsync's ".NAME.x1Y2z3", or in a subfolder of the
// operator's own. from is a segment's name without the timeline.
//
// Such a file need not be WAL at all, so it is as little trusted as a temporary one.
func (l layout) strays(from string) (found []File) {
	queue := slices.Clone(l.roots)
	for i := 0; i < min(len(queue), strayFolders); i++ {
		isRoot := i < len(l.roots)
		entries, _ := os.ReadDir(queue[i]) // walk reports a root that cannot be read
		for _, entry := range entries {
			name := entry.Name()
			if isRoot && (stem(name) != "" || isSubfolder(name)) || strings.HasPrefix(name, spoolPrefix) {
				continue
			}
			if path := filepath.Join(queue[i], name); entry.IsDir() {
				queue = append(queue, path)
			} else if at := embeddedName.FindStringSubmatchIndex(name); at != nil {
				if f := parseName(name[at[2]:]); f.IsSegment() && f.Name[8:] >= from {
					found = append(found, File{Path: path, Name: f.Name, kind: temporary})
				}
			}
		}
	}
	slices.SortFunc(found, func(a, b File) int { return strings.Compare(a.Name[8:], b.Name[8:]) })
	return found[:min(len(found), strayFiles)]
}
