package recovery

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

// slot is a logical replication slot. Slots are not in the WAL, yet replay can
// drop or invalidate them.
type slot struct {
	name     string
	database wal.OID
}

func (j *job) logicalSlots() ([]slot, error) {
	// A state file has a header of 16 bytes and a name of 64, then the
	// database, which is 0 for a physical slot.
	const databaseOffset = 80
	entries, err := os.ReadDir(j.dir.Join("pg_replslot"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var slots []slot
	for _, e := range entries {
		if !e.IsDir() || strings.HasSuffix(e.Name(), ".tmp") || e.Name() == "lost+found" {
			continue
		}
		state, err := os.ReadFile(j.dir.Join("pg_replslot", e.Name(), "state"))
		if err != nil {
			return nil, err
		}
		if len(state) >= databaseOffset+4 {
			if db := wal.OID(binary.LittleEndian.Uint32(state[databaseOffset:])); db != 0 {
				slots = append(slots, slot{e.Name(), db})
			}
		}
	}
	return slots, err
}
