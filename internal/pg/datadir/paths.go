package datadir

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

// VersionDirectory is the name of this cluster's directory within a
// tablespace's location, such as PG_18_202506291.
func (d *Dir) VersionDirectory() string {
	return fmt.Sprintf("PG_%d_%d", d.Control.Version, d.Control.CatalogVersion)
}

// TablespaceLink is the path of the link to a tablespace's location.
func TablespaceLink(tablespace wal.OID) string { return fmt.Sprintf("pg_tblspc/%d", tablespace) }

// TablespacePath is the directory that holds a tablespace's databases.
func (d *Dir) TablespacePath(tablespace wal.OID) string {
	switch tablespace {
	case GlobalTablespace:
		return "global"
	case DefaultTablespace:
		return "base"
	}
	return TablespaceLink(tablespace) + "/" + d.VersionDirectory()
}

// DatabasePath is the directory that holds a database's files in a tablespace.
func (d *Dir) DatabasePath(tablespace, database wal.OID) string {
	if tablespace == GlobalTablespace {
		return "global"
	}
	return fmt.Sprintf("%s/%d", d.TablespacePath(tablespace), database)
}

// ForkPath is the path of one segment file of a fork. Block n lies in segment
// n / Control.SegmentBlocks.
func (d *Dir) ForkPath(rel wal.Relation, fork wal.Fork, segment uint32) string {
	path := fmt.Sprintf("%s/%d", d.DatabasePath(rel.Tablespace, rel.Database), rel.File)
	if fork != wal.MainFork {
		path += "_" + fork.String()
	}
	if segment > 0 {
		path += fmt.Sprintf(".%d", segment)
	}
	return path
}

// ParseFileName reads the name of a relation's file, such as 16384_vm.2. It
// reports false for any other name, that of a temporary relation included.
func ParseFileName(name string) (file wal.OID, fork wal.Fork, segment uint32, ok bool) {
	name, suffix, found := strings.Cut(name, ".")
	if found {
		if segment, ok = parseNumber(suffix); !ok {
			return 0, 0, 0, false
		}
	}
	for f := wal.FreeSpaceFork; f <= wal.InitFork; f++ {
		if rest, found := strings.CutSuffix(name, "_"+f.String()); found {
			name, fork = rest, f
			break
		}
	}
	number, ok := parseNumber(name)
	return wal.OID(number), fork, segment, ok
}

// parseNumber accepts a positive number only as the server would print it.
func parseNumber(s string) (uint32, bool) {
	n, err := strconv.ParseUint(s, 10, 32)
	return uint32(n), err == nil && s[0] != '0'
}

// ParsePath is the reverse of ForkPath, for any version. It reports false for a path
// that is not a relation's file.
func ParsePath(path string) (rel wal.Relation, fork wal.Fork, segment uint32, ok bool) {
	number := func(s string) wal.OID {
		n, valid := parseNumber(s)
		ok = ok && valid
		return wal.OID(n)
	}
	parts := strings.Split(path, "/")
	rel.File, fork, segment, ok = ParseFileName(parts[len(parts)-1])
	switch {
	case len(parts) == 2 && parts[0] == "global":
		rel.Tablespace = GlobalTablespace
	case len(parts) == 3 && parts[0] == "base":
		rel.Tablespace, rel.Database = DefaultTablespace, number(parts[1])
	case len(parts) == 5 && parts[0] == "pg_tblspc" && strings.HasPrefix(parts[2], "PG_"):
		rel.Tablespace, rel.Database = number(parts[1]), number(parts[3])
	default:
		ok = false
	}
	return rel, fork, segment, ok
}
