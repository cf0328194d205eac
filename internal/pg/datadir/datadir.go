// Package datadir knows where things lie in a PostgreSQL data directory, and
// whether a server is using it.
//
//	PG_VERSION, postmaster.pid
//	global/pg_control
//	global/FILE[_FORK][.SEGMENT]                     shared catalogs
//	base/DATABASE/FILE[_FORK][.SEGMENT]              the default tablespace
//	pg_tblspc/TABLESPACE/PG_18_202506291/DATABASE/   any other, through a link
//
// Paths that its functions return are relative to the data directory.
package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// The tablespaces that every cluster has.
const (
	DefaultTablespace wal.OID = 1663
	GlobalTablespace  wal.OID = 1664
)

// Files whose presence says what a directory is.
const (
	RecoverySignal = "recovery.signal" // it is to be recovered from an archive
	StandbySignal  = "standby.signal"  // it is a standby; this wins over RecoverySignal
	PIDFile        = "postmaster.pid"  // a server is running, or was when it was killed

	StatisticsFile = "pg_stat/pgstat.stat" // a server was shutting down, and none has started since
)

// Until a restore has finished, the directory has its journal, and pg_control has
// another name, so that no server can start.
const (
	RestoreJournal = "pgahead.restore"
	HiddenControl  = "global/pgahead.control"
)

// ErrNotDataDirectory matches the error of Open for a path that holds no cluster.
var ErrNotDataDirectory = errors.New("not a PostgreSQL data directory")

// Dir is a data directory of a supported version.
type Dir struct {
	Path    string        // absolute
	Control *control.File // as of Open or Lock

	control string // the name of pg_control
	info    fs.FileInfo
}

// Open checks that path is a data directory that pgahead can read, and reads
// its pg_control. It changes nothing, and a server may be running.
func Open(path string) (*Dir, error) {
	if d := (Dir{Path: path}); d.Has(RestoreJournal) && !d.Has(control.Path) {
		return nil, failure.MissingData.Errorf("%s holds a restore that has not finished: run the same pgahead restore again", path)
	}
	return open(path, control.Path)
}

// OpenUnfinished is Open for a restore.
func OpenUnfinished(path string) (*Dir, error) { return open(path, HiddenControl) }

// ControlFile is the absolute path of pg_control.
func (d *Dir) ControlFile() string { return d.Join(cmp.Or(d.control, control.Path)) }

func open(path, controlName string) (*Dir, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{Path: abs, control: controlName}
	switch d.info, err = os.Stat(abs); {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return nil, d.notDataDirectory("it does not exist")
	case err != nil:
		return nil, unreadable(err)
	case !d.info.IsDir() && tarName.MatchString(abs):
		return nil, d.mistaken("it is a tar file; if it is a base backup, " + unpack(abs))
	case !d.info.IsDir():
		return nil, d.notDataDirectory("it is a file")
	}
	version, err := d.readVersion()
	if err != nil {
		return nil, err
	}
	switch d.Control, err = control.ReadFile(d.ControlFile()); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, failure.Inconsistent.Errorf("%s is missing, so this data directory is incomplete; restore the cluster from a backup", d.Join(control.Path))
	case err != nil:
		return nil, unreadable(err)
	case d.Control.Version != version:
		return nil, fmt.Errorf("%s: PG_VERSION says %d but pg_control is from PostgreSQL %d; restore the cluster from a backup",
			abs, version, d.Control.Version)
	}
	return d, nil
}

func (d *Dir) readVersion() (wal.Version, error) {
	data, err := readSmall(d.Join("PG_VERSION"))
	if errors.Is(err, fs.ErrNotExist) {
		if what := identify(d.Path); what != "" {
			return 0, d.mistaken(what)
		}
		return 0, d.notDataDirectory("it has no PG_VERSION file")
	} else if err != nil {
		return 0, unreadable(err)
	}
	text := strings.TrimSpace(string(data))
	major, _, _ := strings.Cut(text, ".")
	n, err := strconv.Atoi(major)
	switch {
	case err != nil:
		return 0, d.notDataDirectory("its PG_VERSION file holds no version number")
	case n < int(wal.OldestVersion) || n > int(wal.NewestVersion):
		return 0, fmt.Errorf("%s: %w", d.Path, control.UnsupportedVersion(text))
	case !d.Has("global"):
		// The directory of a single database has a PG_VERSION too.
		return 0, d.notDataDirectory("it has no global/pg_control")
	}
	return wal.Version(n), nil
}

// readSmall reads the start of a file that should hold a few lines.
func readSmall(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, 64<<10))
}

func (d *Dir) notDataDirectory(why string) error {
	return d.mistaken(why + "; name the directory that holds PG_VERSION, base and global")
}

func (d *Dir) mistaken(advice string) error {
	return fmt.Errorf("%s is %w: %s", d.Path, ErrNotDataDirectory, advice)
}

func unreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run pgahead as the data directory's owner", err)
	}
	return err
}

// Join returns the absolute path of something in the directory.
func (d *Dir) Join(elem ...string) string { return filepath.Join(d.Path, filepath.Join(elem...)) }

// Has reports whether the directory has an entry of that name, such as backup_label.
func (d *Dir) Has(name string) bool {
	_, err := os.Lstat(d.Join(name))
	return err == nil
}

// Signalled reports whether the directory has either signal file.
func (d *Dir) Signalled() bool { return d.Has(StandbySignal) || d.Has(RecoverySignal) }

// Owner returns the ids of the user and group that own the directory.
func (d *Dir) Owner() (uid, gid int) {
	stat := d.info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

// DirMode is the mode that the server would give a new directory: it lets the
// group read if the data directory does.
func (d *Dir) DirMode() fs.FileMode {
	if d.info.Mode()&0o750 == 0o750 {
		return 0o750
	}
	return 0o700
}

// FileMode is the mode that the server would give a new file.
func (d *Dir) FileMode() fs.FileMode { return d.DirMode() &^ 0o111 }

// CheckMode returns an error if the directory's permissions would keep the
// server from starting.
func (d *Dir) CheckMode() error {
	if mode := d.info.Mode().Perm(); mode&0o027 != 0 || mode&0o700 != 0o700 {
		return fmt.Errorf("%s has the permissions %04o, with which the server does not start; change them to 0700 or 0750 with chmod", d.Path, mode)
	}
	return nil
}
