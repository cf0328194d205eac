package catalog

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/pgahead/pgahead/internal/sys/checksum"
)

// A relation map names the files of the catalogs that pg_class cannot:
//
//	magic | count | pairs of OID and file, 62 before PostgreSQL 16 and then 64 | CRC-32C
const relationMapMagic = 0x592717

func (s Source) readMap(tablespace, database OID) (map[OID]OID, error) {
	capacity := 64
	if s.Dir.Control.Version < 16 {
		capacity = 62
	}
	f, err := os.Open(s.Dir.Join(s.Dir.DatabasePath(tablespace, database), "pg_filenode.map"))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, 8+8*capacity+4)
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, fmt.Errorf("reading %s: %w", f.Name(), err)
	}
	if bytes.Count(data, []byte{0}) == len(data) {
		return nil, fmt.Errorf("%s is all zeros, as after a restore that left this database out; restore it from a backup", f.Name())
	}
	body, sound := checksum.Unseal(data)
	count := int(le.Uint32(body[4:]))
	if !sound || le.Uint32(body) != relationMapMagic || count > capacity {
		return nil, fmt.Errorf("%s is damaged: its checksum or header is wrong; restore it from a backup", f.Name())
	}
	return DecodeRelationMap(body), nil
}
