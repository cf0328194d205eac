package walsource

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// layout says where in an archive the WAL lies. A segment is in one of the
// roots, or in a root's subfolder that is named after its first 16 digits.
type layout struct {
	roots  []string // the first must exist
	barman bool     // a server's folder, with wals, incoming and streaming
	vacant bool     // nothing has arrived that would show the layout
}

// archiveID matches pgBackRest's folder for one cluster of a stanza, as in 18-1.
var archiveID = lazyre.New(`^(9\.\d|\d\d)-\d+$`)

func findLayout(path string) (layout, error) {
	if holdsWAL(path) {
		return layout{roots: []string{path}}, nil
	}
	if wals := filepath.Join(path, "wals"); exists(wals) {
		return layout{roots: []string{wals, filepath.Join(path, "incoming"), filepath.Join(path, "streaming")}, barman: true}, nil
	}
	found := clusterFolders(path, 1)
	if len(found) == 0 {
		found = clusterFolders(filepath.Join(path, "archive"), 1)
	}
	switch len(found) {
	case 0:
		return layout{roots: []string{path}, vacant: true}, nil
	case 1:
		return layout{roots: found}, nil
	}
	return layout{}, fmt.Errorf("%s holds the WAL of several clusters: name one of %s", path, strings.Join(found, ", "))
}

// exists is true unless the path is known to be absent.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !isAbsent(err)
}

// holdsWAL reads a directory only as far as the first name that is like WAL.
// One that cannot be read may hold some, and its reader will say why it failed.
func holdsWAL(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return true
	}
	defer f.Close()
	for {
		names, err := f.Readdirnames(64)
		if err != nil {
			return err != io.EOF
		}
		if slices.ContainsFunc(names, func(name string) bool { return stem(name) != "" || isSubfolder(name) }) {
			return true
		}
	}
}

// clusterFolders finds pgBackRest's folders of WAL in path, or up to depth levels below.
func clusterFolders(path string, depth int) (found []string) {
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		inner := filepath.Join(path, entry.Name())
		switch {
		case entry.Type().IsRegular():
		case archiveID.MatchString(entry.Name()) && holdsWAL(inner):
			found = append(found, inner)
		case depth > 0:
			found = append(found, clusterFolders(inner, depth-1)...)
		}
	}
	return found
}

// walk visits the files that are named like WAL, in the roots and in the
// subfolders that enter accepts. It returns an error for each that it cannot list.
func (l layout) walk(enter func(subfolder string) bool, visit func(File)) (errs []error) {
	var list func(dir string, isRoot bool)
	list = func(dir string, isRoot bool) {
		names, err := (&listing{path: dir}).read()
		if err != nil {
			errs = append(errs, err)
		}
		for _, name := range names {
			if f := parseName(name); f.kind != unrelated {
				f.Path = dir + string(filepath.Separator) + name
				visit(f)
			} else if isRoot && isSubfolder(name) && enter(strings.ToUpper(name)) {
				list(filepath.Join(dir, name), false)
			}
		}
	}
	for i, root := range l.roots {
		if i == 0 || exists(root) {
			list(filepath.Clean(root), true)
		}
	}
	return errs
}

// List returns the files of an archive that are named like WAL, in the order of
// the server's names. Sidecars and copies in progress are left out.
func List(path string) ([]File, error) {
	l, err := findLayout(path)
	if err != nil {
		return nil, err
	}
	var files []File
	errs := l.walk(func(string) bool { return true }, func(f File) {
		if f.kind != temporary {
			files = append(files, f)
		}
	})
	if len(errs) > 0 {
		return nil, errs[0]
	}
	slices.SortFunc(files, compareFiles)
	return files, nil
}

// ListFile is like List for one segment's file.
func ListFile(path string) ([]File, error) {
	if f := fileAt(path); f.IsSegment() && f.Readable() {
		return []File{f}, nil
	}
	return nil, fmt.Errorf("%s is not named as a WAL segment is, with 24 hexadecimal digits: give it its name back", path)
}

// compareFiles puts the whole file first among those for one name.
func compareFiles(a, b File) int {
	switch {
	case a.Name != b.Name:
		return strings.Compare(a.Name, b.Name)
	case a.kind != b.kind:
		return int(a.kind) - int(b.kind)
	}
	return strings.Compare(a.Path, b.Path)
}
