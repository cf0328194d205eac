package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// folders lists the directories that initdb makes, parents first.
func (d *Dir) folders() []string {
	all := []string{
		"base", "pg_commit_ts", "pg_dynshmem", "pg_logical", "pg_logical/mappings", "pg_logical/snapshots",
		"pg_multixact", "pg_multixact/members", "pg_multixact/offsets", "pg_notify", "pg_replslot", "pg_serial",
		"pg_snapshots", "pg_stat", "pg_stat_tmp", "pg_subtrans", "pg_tblspc", "pg_twophase", "pg_xact",
		"pg_wal", "pg_wal/archive_status",
	}
	if d.Control.Version >= 17 {
		all = append(all, "pg_wal/summaries")
	}
	return all
}

// neverEmpty are the folders without whose files no server starts.
var neverEmpty = []string{"base", "pg_multixact/offsets", "pg_xact"}

// heldData reports whether a folder had files that WAL does not bring back.
func (d *Dir) heldData(folder string) bool {
	switch c := d.Control.Copy; folder {
	case "pg_multixact/members":
		return c.OldestMulti != c.NextMulti
	case "pg_commit_ts":
		return d.Control.Parameters.TrackCommitTimestamp && c.OldestCommitTsXID != 0
	}
	return slices.Contains(neverEmpty, folder)
}

func (d *Dir) lacks(name string) bool {
	_, err := os.Lstat(d.Join(name))
	return errors.Is(err, fs.ErrNotExist)
}

// dangles reports whether name is a link to nowhere.
func (d *Dir) dangles(name string) bool {
	_, err := os.Stat(d.Join(name))
	return errors.Is(err, fs.ErrNotExist) && d.Has(name)
}

// MissingFolders returns the absolute paths, parents first, of the directories
// that the server needs and that a copy may have lost because they were empty.
// Those that CheckFolders reports are not among them.
func (d *Dir) MissingFolders() (missing []string) {
	for _, folder := range d.folders() {
		if d.lacks(folder) && !d.heldData(folder) && !d.dangles(filepath.Dir(folder)) {
			missing = append(missing, d.Join(folder))
		}
	}
	return missing
}

// CheckFolders names all the directories whose loss an empty one would not mend.
// Those in mayBeEmpty only have to exist.
func (d *Dir) CheckFolders(mayBeEmpty ...string) error {
	var lost []string
	for _, folder := range d.folders() {
		switch {
		case d.dangles(folder) && folder != "pg_stat_tmp": // which only extensions use
			target, _ := os.Readlink(d.Join(folder))
			lost = append(lost, fmt.Sprintf("%s is a link to %s, which does not exist", folder, target))
		case d.heldData(folder) && d.lacks(folder):
			lost = append(lost, folder+" is missing")
		case slices.Contains(neverEmpty, folder) && !slices.Contains(mayBeEmpty, folder) && isEmpty(d.Join(folder)):
			lost = append(lost, folder+" is empty")
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return fmt.Errorf("%s is incomplete: %s. Mount what is not mounted, or restore the backup again", d.Path, strings.Join(lost, "; "))
}

func isEmpty(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = f.Readdirnames(1)
	return err == io.EOF
}

// TempPrefix names the directory for the files of sorts and hashes, and starts the name of each.
const TempPrefix = "pgsql_tmp"

var transient = lazyre.New(`^(pg_internal\.init|t\d+_\d+(_fsm|_vm|_init)?(\.\d+)?)$`)

// IsTransient reports whether the server removes a file of this name from a
// database's directory before it replays: a temporary relation, or the cache of the catalogs.
func IsTransient(name string) bool { return transient.MatchString(name) }
