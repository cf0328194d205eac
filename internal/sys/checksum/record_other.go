//go:build purego || !amd64

package checksum

// Record returns the CRC-32C of a whole WAL record: of its body, and then of its
// header up to the field that holds the result.
func Record(record []byte) uint32 { return recordGo(record) }
