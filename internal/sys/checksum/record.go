package checksum

import "hash/crc32"

// A WAL record starts with a header, of which the part before the CRC is covered.
const (
	recordHeader  = 24
	recordCovered = 20
)

// recordGo is Record by the standard library, which is the faster for a long one.
func recordGo(record []byte) uint32 {
	return crc32.Update(crc32.Update(0, castagnoli, record[recordHeader:]), castagnoli, record[:recordCovered])
}
