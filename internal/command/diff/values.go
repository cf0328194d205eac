package diff

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// addCounters takes from pg_control what decides the ids that come next.
func (v *view) addCounters(strict bool) {
	c := v.dir.Control
	values := map[string]string{
		"the system identifier":     fmt.Sprint(c.SystemID),
		"the next transaction id":   fmt.Sprint(c.Copy.NextXID),
		"the next OID":              fmt.Sprint(c.Copy.NextOID),
		"the next multixact":        fmt.Sprint(c.Copy.NextMulti),
		"the next multixact offset": fmt.Sprint(c.Copy.NextMultiOffset),
		"the oldest transaction id": fmt.Sprint(v.oldestXID()),
		"the oldest multixact":      fmt.Sprint(c.Copy.OldestMulti),
	}
	if strict { // opening a directory can start or end the range
		values["the range of commit timestamps"] = fmt.Sprintf("%d to %d", c.Copy.OldestCommitTsXID, c.Copy.NewestCommitTsXID)
	}
	v.items[control.Path] = &item{kind: valuesItem, values: values}
}

// oldestXID is the oldest transaction whose status can be looked up. After
// replaying a truncation of pg_xact the server's pg_control names one whose file
// is gone, where pgahead's names the first in the next file that is left.
func (v *view) oldestXID() wal.XID {
	const segments = 1 << 32 / slru.StatusesPerSegment
	c := v.dir.Control.Copy
	from, last := uint32(c.OldestXID)/slru.StatusesPerSegment, uint32(c.NextXID)/slru.StatusesPerSegment
	for segment := from; ; segment = (segment + 1) % segments {
		switch present := v.items[v.segmentPath(xactDir, uint64(segment)*pagesPerSegment)] != nil; {
		case segment == from && (present || segment == last):
			return c.OldestXID
		case present || segment == last:
			return slru.FirstInSegment(segment)
		}
	}
}

// addOrigins takes the replication origins' positions, which the server stores
// in no particular order and with padding. No file means no origins.
//
//	| magic 4 | id 2, padding 6, LSN 8 | ... | CRC-32C 4 |
func (v *view) addOrigins() error {
	const path, magic, entrySize = "pg_logical/replorigin_checkpoint", 0x1257DADE, 16
	values := map[string]string{}
	v.items[path] = &item{kind: valuesItem, values: values}
	data, err := os.ReadFile(v.dir.Join(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	body, sound := checksum.Unseal(data)
	if !sound || len(body)%entrySize != 4 || le.Uint32(body) != magic {
		values["damage"] = fmt.Sprintf("present (fingerprint %08X)", crc32.ChecksumIEEE(data))
		return nil
	}
	for entry := range slices.Chunk(body[4:], entrySize) {
		values[fmt.Sprintf("origin %d", le.Uint16(entry))] = "at " + wal.LSN(le.Uint64(entry[8:])).String()
	}
	return nil
}

func compareValues(path string, a, b map[string]string) (found []Difference) {
	spell := func(value string) string {
		if value == "" {
			return "absent"
		}
		return value
	}
	for _, name := range sortedKeys(a, b) {
		if a[name] != b[name] {
			reason := fmt.Sprintf("%s is %s in the first directory and %s in the second", name, spell(a[name]), spell(b[name]))
			found = append(found, Difference{File: path, Kind: Value, Reason: reason})
		}
	}
	return found
}
