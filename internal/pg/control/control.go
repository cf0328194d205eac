// Package control reads and encodes global/pg_control, for PostgreSQL 15 to 19
// on 64-bit little-endian machines. It writes no file.
//
//	0           8        12        16      24     32           40     128
//	| system id | format | catalog | state | time | checkpoint | copy |
//	128            136                  152      172          204
//	| unlogged LSN | min recovery point | backup | parameters |
//	204             252                256     288 (292 from 18)   8192
//	| build options | checksum version | nonce | CRC-32C | zeros   |
//
// In PostgreSQL 19 the copy is 8 bytes longer and there are two more build
// options, which puts the checksum version at 268 and the CRC at 308.
package control

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const (
	// Path is where the file lies in a data directory.
	Path = "global/pg_control"
	// Size is the file's length. Only its first sector holds anything.
	Size = 8192

	copyOffset = 40
	shortest   = 296

	slruSegmentPages = 32

	// The numbers of PostgreSQL 19rc1.
	format19  = 1905
	catalog19 = 202610061
)

var (
	// ErrDamaged matches the error for a file that no server would accept.
	ErrDamaged = errors.New("pg_control is damaged")
	// ErrUnsupported matches the error for a sound file from a version or a
	// build of PostgreSQL whose files pgahead cannot read.
	ErrUnsupported = errors.New("unsupported")
)

// State is what the server was doing when it last wrote the file.
type State uint32

// The states of a cluster.
const (
	StartingUp State = iota
	ShutDown
	ShutDownInRecovery
	ShuttingDown
	InCrashRecovery
	InArchiveRecovery
	InProduction
)

// String spells s as pg_controldata does.
func (s State) String() string {
	if s > InProduction {
		return fmt.Sprintf("state %d", uint32(s))
	}
	return [...]string{"starting up", "shut down", "shut down in recovery", "shutting down",
		"in crash recovery", "in archive recovery", "in production"}[s]
}

// File is the content of pg_control. A copy of a File is independent of it.
type File struct {
	Version        wal.Version
	CatalogVersion uint32
	SystemID       uint64

	State       State
	Time        int64   // of the last update, in seconds since 1970
	Checkpoint  wal.LSN // where the last checkpoint record starts
	Copy        Checkpoint
	UnloggedLSN wal.LSN // the counter that stands in for LSNs in unlogged GiST indexes

	MinRecoveryPoint    wal.LSN // replay must pass it before the data is consistent
	MinRecoveryTimeline wal.Timeline
	BackupStart         wal.LSN
	BackupEnd           wal.LSN
	BackupEndRequired   bool

	Parameters Parameters

	// Encode leaves these as they were read.
	SegmentSize    wal.SegmentSize
	SegmentBlocks  uint32 // pages in a full segment file of a relation
	ToastChunkSize uint32
	Checksums      bool

	raw []byte // never changed
}

// mutable lists the fields that a server changes after initdb, but for Copy.
func (f *File) mutable() []field {
	p := &f.Parameters
	at := f.afterCopy()
	return []field{
		{16, &f.State}, {24, &f.Time}, {32, &f.Checkpoint}, {at, &f.UnloggedLSN},
		{at + 8, &f.MinRecoveryPoint}, {at + 16, &f.MinRecoveryTimeline},
		{at + 24, &f.BackupStart}, {at + 32, &f.BackupEnd}, {at + 40, &f.BackupEndRequired},
		{at + 44, &p.WALLevel}, {at + 48, &p.WALLogHints}, {at + 52, &p.MaxConnections}, {at + 56, &p.MaxWorkerProcesses},
		{at + 60, &p.MaxWALSenders}, {at + 64, &p.MaxPreparedTransactions}, {at + 68, &p.MaxLocksPerTransaction},
		{at + 72, &p.TrackCommitTimestamp},
	}
}

func (f *File) afterCopy() int { return copyOffset + CheckpointSize(f.Version) }

// CatalogTested reports whether pgahead has been tested with the cluster's catalog
// version. If not, the catalogs' layout has to be checked before it is trusted.
func (f *File) CatalogTested() bool {
	return f.Version < 19 || f.CatalogVersion == catalog19
}

// Read reads the control file of the data directory dir. A server may be
// running there.
func Read(dir string) (*File, error) { return ReadFile(filepath.Join(dir, Path)) }

// ReadFile is Read for the file's own path.
func ReadFile(path string) (*File, error) {
	var last []byte
	for attempt := 0; ; attempt++ {
		data, err := readHead(path)
		if err != nil {
			return nil, err
		}
		f, err := Decode(data)
		if err == nil {
			return f, nil
		}
		// A read that overlaps the server's write can be torn, but not the
		// same way twice.
		if bytes.Equal(data, last) || attempt == 10 {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		last = data
	}
}

func readHead(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, Size))
}

// Decode reads the bytes of a control file. Its errors match ErrDamaged or
// ErrUnsupported.
func Decode(data []byte) (*File, error) {
	if len(data) < shortest {
		return nil, damaged("it has %d bytes in place of %d", len(data), Size)
	}
	f := &File{raw: make([]byte, Size)}
	copy(f.raw, data)
	var format uint32
	load(f.raw, []field{{0, &f.SystemID}, {8, &format}, {12, &f.CatalogVersion}})
	if err := checkFormat(format); err != nil {
		return nil, err
	}
	if _, sound := checksum.Unseal(f.raw[:crcOffset(format)+4]); !sound {
		return nil, damaged("its CRC does not match its content")
	}
	var err error
	if f.Version, err = versionOf(format, f.CatalogVersion); err != nil {
		return nil, err
	}
	if err := f.decodeBuildOptions(); err != nil {
		return nil, err
	}
	load(f.raw, f.mutable())
	load(f.raw[copyOffset:], f.Copy.fields(f.Version))
	if f.State > InProduction {
		return nil, damaged("it has the unknown %v", f.State)
	}
	return f, nil
}

func (f *File) decodeBuildOptions() error {
	var alignment, blockSize, walBlockSize, checksumVersion uint32
	slruPages := uint32(slruSegmentPages)
	fields := []field{
		{204, &alignment}, {216, &blockSize}, {220, &f.SegmentBlocks}, {224, &walBlockSize},
		{228, &f.SegmentSize}, {240, &f.ToastChunkSize}, {252, &checksumVersion},
	}
	if f.Version >= 19 {
		fields = []field{
			{212, &alignment}, {224, &blockSize}, {228, &f.SegmentBlocks}, {232, &slruPages}, {236, &walBlockSize},
			{240, &f.SegmentSize}, {252, &f.ToastChunkSize}, {268, &checksumVersion},
		}
	}
	load(f.raw, fields)
	f.Checksums = checksumVersion != 0
	switch {
	case blockSize != page.Size:
		return unsupported("block size %d: pgahead reads only blocks of %d bytes", blockSize, page.Size)
	case walBlockSize != page.Size:
		return unsupported("WAL block size %d: pgahead reads only blocks of %d bytes", walBlockSize, page.Size)
	case slruPages != slruSegmentPages:
		return unsupported("SLRU segment size %d: pgahead reads only segments of %d pages", slruPages, slruSegmentPages)
	case alignment != 8:
		return unsupported("data alignment %d: pgahead reads only the files of 64-bit builds", alignment)
	case checksumVersion > 1:
		return unsupported("page checksum version %d: pgahead knows only version 1", checksumVersion)
	case !f.SegmentSize.Valid():
		return damaged("it gives WAL segments the impossible size %d", f.SegmentSize)
	case f.SegmentBlocks == 0:
		return damaged("it gives relation segments no blocks")
	}
	return nil
}

// Encode returns the whole file with a fresh CRC. Bytes that File does not
// describe stay as they were read, so f must come from Read or Decode.
func (f *File) Encode() []byte {
	data := make([]byte, Size)
	copy(data, f.raw)
	store(data, f.mutable())
	store(data[copyOffset:], f.Copy.fields(f.Version))
	at := crcOffset(le.Uint32(data[8:]))
	copy(data, checksum.Seal(data[:at]))
	return data
}

func crcOffset(format uint32) int {
	switch {
	case format >= format19:
		return 308
	case format >= 1800:
		return 292
	}
	return 288
}

// checkFormat refuses a file in which not even the CRC's place is known.
func checkFormat(format uint32) error {
	plausible := func(n uint32) bool { return n >= 900 && n < 4000 }
	switch {
	case format == 1300 || format == 1700 || format == 1800 || format == format19:
		return nil
	case format/100 == 19:
		return unsupported("pg_control format %d, unless the file is damaged: of PostgreSQL 19 pgahead reads only format %d", format, format19)
	case plausible(format):
		return fmt.Errorf("%w, unless pg_control is damaged (its format is %d)", UnsupportedVersion(fmt.Sprint(format/100)), format)
	case plausible(bits.ReverseBytes32(format)):
		return unsupported("byte order: a big-endian machine wrote this pg_control")
	}
	return damaged("it has the unknown format %d", format)
}

func versionOf(format, catalog uint32) (wal.Version, error) {
	// A release may correct the catalogs of its candidate. A change to the WAL
	// would show in its magic number, which the reader checks.
	if format == format19 && catalog >= catalog19 {
		return 19, nil
	}
	switch [2]uint32{format, catalog} {
	case [2]uint32{1300, 202007201}:
		return 0, UnsupportedVersion("13")
	case [2]uint32{1300, 202107181}:
		return 0, UnsupportedVersion("14")
	case [2]uint32{1300, 202209061}:
		return 15, nil
	case [2]uint32{1300, 202307071}:
		return 16, nil
	case [2]uint32{1700, 202406281}:
		return 17, nil
	case [2]uint32{1800, 202506291}:
		return 18, nil
	}
	return 0, unsupported("catalog version %d: it belongs to no release of PostgreSQL %d to %d",
		catalog, wal.OldestVersion, wal.NewestVersion)
}

// UnsupportedVersion returns the error for a cluster of another major version.
func UnsupportedVersion(version string) error {
	return unsupported("version PostgreSQL %s: pgahead reads %d to %d", version, wal.OldestVersion, wal.NewestVersion)
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s; restore the cluster from a backup", ErrDamaged, fmt.Sprintf(format, args...))
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w %s; use the tools of the server that wrote it", ErrUnsupported, fmt.Sprintf(format, args...))
}

// InRecovery reports whether the file is that of a standby, or of a cluster in
// archive recovery.
func (f *File) InRecovery() bool {
	return f.State == InArchiveRecovery || f.State == ShutDownInRecovery
}
