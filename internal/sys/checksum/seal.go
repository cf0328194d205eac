package checksum

import (
	"encoding/binary"
	"hash/crc32"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Seal appends the CRC-32C that ends each of PostgreSQL's small state files.
func Seal(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(body, crc32.Checksum(body, castagnoli))
}

// SealOf returns what Seal appends, for a body that is too large to copy.
func SealOf(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(nil, crc32.Checksum(body, castagnoli))
}

// Unseal is the reverse of Seal. It reports whether the CRC is right.
func Unseal(file []byte) (body []byte, ok bool) {
	if len(file) < crc32.Size {
		return nil, false
	}
	body = file[:len(file)-crc32.Size]
	return body, crc32.Checksum(body, castagnoli) == binary.LittleEndian.Uint32(file[len(body):])
}
