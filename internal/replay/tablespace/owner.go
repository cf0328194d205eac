package tablespace

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/machine"
)

func foreign(place, why string) error {
	return fmt.Errorf("the tablespace at %s holds another cluster's files: %s. Give this copy a place of its own with --tablespace-mapping %s=NEWDIR, or map the path to itself if the files are this cluster's",
		place, why, place)
}

// vouched reports whether the operator has mapped place to itself.
func (s *Set) vouched(place string) bool {
	place = filepath.Clean(place)
	return s.mapping[place] == place
}

// CheckLinked refuses a tablespace that a running server uses. For a base
// backup whose checkpoint was taken at the given time it also refuses one that
// was not restored along with the data directory; otherwise backupTime is zero.
func (s *Set) CheckLinked(backupTime time.Time) error {
	for _, t := range s.spaces {
		if s.vouched(t.Path) {
			continue
		}
		if other := s.runningOwner(t.Path); other != "" {
			return foreign(t.Path, "the server of "+other+" is using it")
		}
		if !backupTime.IsZero() && s.predates(t.Path, backupTime) {
			return foreign(t.Path, "they were there before this backup was taken")
		}
	}
	return nil
}

// CheckNew refuses the path of a tablespace that the WAL creates, if its place
// is missing, or is in use and not by this directory.
func (s *Set) CheckNew(path string) error {
	place, moved := s.Resolve(path)
	if _, err := os.Stat(place); err != nil && !moved {
		return fmt.Errorf("the WAL creates a tablespace at %s: %w. Make that directory, or name another with --tablespace-mapping %s=NEWDIR", place, err, place)
	}
	ours, err := links(s.dir.Path)
	if err != nil || !s.inUse(place) || s.vouched(place) || leadsTo(ours, place) || leadsTo(s.spaces, place) {
		return err
	}
	return foreign(place, "the WAL creates it, and it is there already")
}

func leadsTo(spaces []backup.Tablespace, place string) bool {
	return slices.ContainsFunc(spaces, func(t backup.Tablespace) bool { return sameFile(t.Path, place) })
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// runningOwner returns the data directory of a server that links to place.
func (s *Set) runningOwner(place string) string {
	for _, other := range workplaces(s.dir) {
		spaces, _ := links(other.Path)
		if other.Control.CatalogVersion == s.dir.Control.CatalogVersion && leadsTo(spaces, place) && isRunning(other) {
			return other.Path
		}
	}
	return ""
}

// workplaces returns the data directories, other than dir, in which a server may
// be running. A server's processes have theirs as their working directory.
func workplaces(dir *datadir.Dir) (others []*datadir.Dir) {
	seen := map[string]bool{}
	for _, pid := range machine.Processes() {
		path, err := os.Readlink("/proc/" + strconv.Itoa(pid) + "/cwd")
		if err != nil || seen[path] {
			continue
		}
		seen[path] = true
		if _, err := os.Stat(filepath.Join(path, datadir.PIDFile)); err != nil || sameFile(path, dir.Path) {
			continue
		}
		if other, err := datadir.Open(path); err == nil {
			others = append(others, other)
		}
	}
	return others
}

// isRunning tells a server from a shell that is in a copy with a stale postmaster.pid.
func isRunning(dir *datadir.Dir) bool { return dir.CheckStopped() != nil }

// predates reports whether the cluster's directory at place was made before the
// backup and the data directory after it. Snapshots and delta restores keep both
// old, and a restore makes both new. backupTime is known to the second only, so
// files that are older than their directory count as proof of a restore.
func (s *Set) predates(place string, backupTime time.Time) bool {
	top := filepath.Join(place, s.dir.VersionDirectory())
	made, restored := born(top), born(s.dir.Join("base"))
	if made.IsZero() || !made.Before(backupTime.Add(time.Second)) || restored.Before(backupTime) || !made.Before(restored) {
		return false
	}
	if made.Before(backupTime) {
		return true
	}
	// pg_basebackup fills a plain backup's tablespaces after it has made the
	// data directory, and before it makes base.
	if !made.Before(born(s.dir.Path)) {
		return false
	}
	unpacked := false
	_ = filepath.WalkDir(top, func(_ string, d fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := d.Info(); err == nil && info.ModTime().Before(made) {
			unpacked = true
			return fs.SkipAll
		}
		return nil
	})
	return !unpacked
}
