// Package repo is what every kind of backup repository looks like to pgahead: a
// list of backups, each a set of files, and an archive of WAL. One package for each
// format implements it, and package formats tells them apart. Nothing here writes
// to a repository.
//
// Two rules hold for every format. Only what is truly absent gives an error that
// matches fs.ErrNotExist, and that is never an object which the repository's own
// lists promise: that is a *DamageError. And a reader returns io.EOF only after it
// has checked every checksum and size that the repository has for its bytes,
// unless their Entry is Provisional.
package repo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/wal"
)

// Limits on what a repository may claim. Input past them is refused.
const (
	MaxFiles        = 20_000_000 // in one backup
	MaxManifestSize = 8 << 30
	MaxMetadataSize = 64 << 20 // of any other list, label or settings file
	MaxChain        = 10_000   // backups that one is built from
)

// Options say which cluster of a repository is wanted.
type Options struct {
	// Stanza names a pgBackRest stanza or a Barman server. It may be "" if there is only one.
	Stanza string
	// TempDir takes the files that a backup needs while it is open; "" is the system's.
	TempDir string
	// Memory bounds what is read ahead from S3 within objects, and again what a Walk
	// fetches of files that wait for their turn; 0 means 64 MB.
	Memory int64
	// Warn is told of trouble that a format has worked around.
	Warn func(message string)
}

// Repository is the backups and WAL of one cluster. It is safe for concurrent use.
type Repository interface {
	// String names the format and the place, with no secret in it.
	String() string
	// Backups lists the finished backups, oldest first. One that cannot be used
	// is listed too, with a Problem.
	Backups(ctx context.Context) ([]Info, error)
	// Open reads the lists of files of a backup and of those that it builds on.
	Open(ctx context.Context, label string) (Backup, error)
	// Archive returns a cluster's WAL, or nil if the format keeps none. A system
	// identifier of 0 means the newest cluster.
	Archive(ctx context.Context, systemID uint64) (Archive, error)
	// RestoreCommand returns the tool's own restore_command, with no secret in
	// it, or "" if there is none.
	RestoreCommand() string
}

// Type says what a backup holds by itself.
type Type string

// The types.
const (
	Full         Type = "full"
	Differential Type = "differential"
	Incremental  Type = "incremental"
)

// Info describes a backup. What the format does not record is zero.
type Info struct {
	Label    string
	Type     Type
	Parent   string // the label of the backup that it builds on
	SystemID uint64
	Version  wal.Version
	Timeline wal.Timeline // at Start
	// The backup is consistent at End or before it.
	Start, End wal.LSN
	// Ended may be up to a second early.
	Began, Ended time.Time
	// Bytes is the size of the restored files, and StoredBytes what this backup
	// takes in the repository.
	Bytes, StoredBytes int64
	// Superseded says that the repository has gone on to another cluster, as after an upgrade.
	Superseded bool
	// Problem says why the backup cannot be restored, such as a missing parent.
	Problem error
}

// Backup is the files of a cluster, with all the backups of a chain combined.
type Backup interface {
	// Tablespaces lists those outside the data directory, with their old paths.
	// It is complete once Walk has returned.
	Tablespaces() []backup.Tablespace
	// Seekable reports whether Walk reads little more than the wanted files. If
	// not, each Walk reads all of the backup.
	Seekable() bool
	// Walk goes through the entries once, in the order that reads fastest.
	Walk(ctx context.Context, v Visitor) error
	// Close removes any temporary files.
	Close() error
}

// Visitor is told of a backup's entries.
type Visitor struct {
	// Want sees every entry, one at a time, and says whether to read a file.
	Want func(Entry) (bool, error)
	// Read is given each wanted file's plain content, of exactly Entry.Size bytes. It
	// reads up to io.EOF, since only that vouches for the bytes.
	Read func(ctx context.Context, e Entry, content io.Reader) error
	// Jobs is how many calls of Read may run at once.
	Jobs int
	// Damaged, if set, is given each *DamageError that a Read returns or that keeps a
	// file from being read, one at a time. Walk then goes on with what is left.
	Damaged func(*DamageError)
}

// Entry is a file or a directory of a backup. What the tool restores as a link, other
// than a tablespace, is a plain file or directory here.
type Entry struct {
	// Path is relative to the data directory, and has passed CheckPath. A
	// tablespace's entries are under pg_tblspc/OID. The WAL that a backup
	// carries is under pg_wal. Parent directories may have no entry.
	Path string
	Mode fs.FileMode // permissions, and fs.ModeDir
	Size int64
	// Unchecked says that the repository has no checksum for this file's bytes.
	Unchecked bool
	// Provisional says that the file's check is that of a whole stream, such as a compressed
	// tar. Its io.EOF then vouches for nothing until Walk has returned.
	Provisional bool
}

// CheckPath refuses a name that is not a clean path within the data directory.
func CheckPath(object, name string) error {
	// A file's name need not be UTF-8, which fs.ValidPath asks for.
	if !fs.ValidPath(strings.ToValidUTF8(name, "?")) || name == "." || strings.Contains(name, "\x00") {
		return Damaged(object, "names the file %q, which is not a plain path within the data directory", name)
	}
	return nil
}

// Archive is the WAL in a repository. It is safe for concurrent use.
type Archive interface {
	// String names the place.
	String() string
	// List returns all history files, and the segments of every timeline from a
	// position on, sorted by name. The position is the last 16 characters of a
	// segment's name, or "" for all. A name may come in several forms, the best first.
	List(ctx context.Context, from string) ([]WALFile, error)
	// Open returns a file's plain content. A Partial one that is cut off ends in io.EOF.
	Open(ctx context.Context, f WALFile) (io.ReadCloser, error)
}

// WALFile is a segment or a history file in an archive.
type WALFile struct {
	Name        string // as the server spells it
	Object      string // the format's own name for it
	Place       string // for messages
	Partial     bool   // a segment that may have been cut off
	StoredBytes int64
	Modified    time.Time
	// Unchecked says that the repository has no checksum for this file's bytes.
	Unchecked bool
	// Problem says why a file that is named like WAL cannot be read.
	Problem error
}

// DamageError reports an object of a repository that is missing, cut short or
// altered. A failure to reach the repository is not one.
type DamageError struct {
	Object  string // where it is, for messages
	Problem string
}

func (e *DamageError) Error() string { return e.Object + " " + e.Problem }

// Damaged returns a *DamageError. The problem is worded to follow the object's name.
func Damaged(object, format string, args ...any) error {
	return &DamageError{object, fmt.Sprintf(format, args...)}
}

// Unusable returns the Problem of a backup whose parent has one. It names only the
// backup in which the trouble lies, however long the chain is.
func Unusable(parent Info) error {
	if _, ok := errors.AsType[*ancestorError](parent.Problem); ok {
		return parent.Problem
	}
	return &ancestorError{parent.Label, parent.Problem}
}

type ancestorError struct {
	label string
	err   error
}

func (e *ancestorError) Error() string { return fmt.Sprintf("it builds on %s: %v", e.label, e.err) }
func (e *ancestorError) Unwrap() error { return e.err }
