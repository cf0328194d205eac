// Package slots reads the replication slots of a data directory. Each is a file
// pg_replslot/NAME/state:
//
//	0 header   16 name   80 database   84 persistency   88 xmin   92 catalog xmin   96 restart LSN
package slots

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

// Slot is a replication slot. Slots are not in the WAL, yet they hold on to it,
// and replay can drop or invalidate a logical one.
type Slot struct {
	Name     string
	Database wal.OID // 0 for a physical slot
	Restart  wal.LSN // the oldest WAL that it needs; 0 if it holds none
}

// Read returns the slots of the data directory dir.
func Read(dir string) ([]Slot, error) {
	const databaseOffset, restartOffset = 80, 96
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
		state, err := os.ReadFile(filepath.Join(parent, e.Name(), "state"))
		if err == nil && len(state) < restartOffset+8 {
			err = errors.New("its state file is cut short")
		}
		if err != nil {
			return nil, fmt.Errorf("the replication slot %q is damaged, and the server would not start either: %w. Remove %s to drop the slot", e.Name(), err, filepath.Join(parent, e.Name()))
		}
		le := binary.LittleEndian
		slots = append(slots, Slot{e.Name(), wal.OID(le.Uint32(state[databaseOffset:])), wal.LSN(le.Uint64(state[restartOffset:]))})
	}
	return slots, err
}
