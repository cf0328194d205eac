// Package slots reads and invalidates the replication slots of a data directory.
// Each is a file pg_replslot/NAME/state:
//
//	0 magic   4 CRC of all from 8 on   8 version   12 length   16 name   80 database
//	84 persistency   88 xmin   92 catalog xmin   96 restart LSN   104 cause of invalidation
//
// PostgreSQL 15 has a position at 104, and no cause.
package slots

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

const (
	crcOffset         = 4
	versionOffset     = 8
	databaseOffset    = 80
	persistencyOffset = 84
	xminOffset        = 88
	catalogXminOffset = 92
	restartOffset     = 96
	causeOffset       = 104
)

var le = binary.LittleEndian

// Slot is a replication slot. Slots are not in the WAL, yet they hold on to it,
// and replay can drop or invalidate a logical one.
type Slot struct {
	Name     string
	Database wal.OID // 0 for a physical slot
	// Xmin and CatalogXmin are the oldest transactions whose rows it needs, or 0.
	Xmin, CatalogXmin wal.XID
	Restart           wal.LSN // the oldest WAL that it needs; 0 if it holds none
	Invalid           bool

	Dir   string
	state []byte
}

// Read returns the slots of the data directory dir that outlast a start of the server.
func Read(dir string) ([]Slot, error) {
	parent := filepath.Join(dir, "pg_replslot")
	entries, err := os.ReadDir(parent)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var slots []Slot
	for _, e := range entries {
		if !e.IsDir() || strings.HasSuffix(e.Name(), ".tmp") || e.Name() == "lost+found" {
			continue
		}
		s := Slot{Name: e.Name(), Dir: filepath.Join(parent, e.Name())}
		if err := s.read(); err != nil {
			return nil, fmt.Errorf("the replication slot %q is damaged, and the server would not start either: %w. Remove %s to drop the slot", s.Name, err, s.Dir)
		}
		if le.Uint32(s.state[persistencyOffset:]) == 0 {
			slots = append(slots, s)
		}
	}
	return slots, err
}

// Path is the slot's file.
func (s *Slot) Path() string { return filepath.Join(s.Dir, "state") }

func (s *Slot) read() (err error) {
	switch s.state, err = os.ReadFile(s.Path()); {
	case err != nil:
		return err
	case len(s.state) < causeOffset+4:
		return errors.New("its state file is cut short")
	case le.Uint32(s.state[crcOffset:]) != checksum(s.state):
		return errors.New("its state file fails its checksum")
	}
	s.Database = wal.OID(le.Uint32(s.state[databaseOffset:]))
	s.Xmin, s.CatalogXmin = wal.XID(le.Uint32(s.state[xminOffset:])), wal.XID(le.Uint32(s.state[catalogXminOffset:]))
	if s.Invalid = le.Uint32(s.state[causeOffset:]) != 0; !s.Invalid {
		s.Restart = wal.LSN(le.Uint64(s.state[restartOffset:]))
	}
	return nil
}

func checksum(state []byte) uint32 {
	return crc32.Checksum(state[versionOffset:], crc32.MakeTable(crc32.Castagnoli))
}

// Needs reports whether the slot may still read rows that transactions up to horizon have deleted.
func (s *Slot) Needs(horizon wal.XID) bool {
	return s.Xmin != 0 && !horizon.Precedes(s.Xmin) || s.CatalogXmin != 0 && !horizon.Precedes(s.CatalogXmin)
}

// Cause is why a slot is invalid, in the words of pg_replication_slots.
type Cause string

// The causes that replay has.
const (
	WALRemoved  Cause = "wal_removed"
	RowsRemoved Cause = "rows_removed"
	WALLevel    Cause = "wal_level_insufficient"
)

// Invalidated returns the content of the slot's file once it is invalid, from PostgreSQL 16 on.
func (s *Slot) Invalidated(version wal.Version, cause Cause) []byte {
	state, code := slices.Clone(s.state), map[Cause]uint32{WALRemoved: 1, RowsRemoved: 2, WALLevel: 3}[cause]
	if version >= 18 {
		code = 1 << (code - 1)
	}
	if le.PutUint32(state[causeOffset:], code); cause == WALRemoved {
		le.PutUint64(state[restartOffset:], 0)
	}
	le.PutUint32(state[crcOffset:], checksum(state))
	return state
}
