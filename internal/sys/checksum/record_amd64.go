//go:build !purego

package checksum

import "golang.org/x/sys/cpu"

// shortRecord is the length from which the library's three streams beat one.
const shortRecord = 640

// Record returns the CRC-32C of a whole WAL record: of its body, and then of its
// header up to the field that holds the result.
func Record(record []byte) uint32 {
	if len(record) > recordHeader && len(record) < shortRecord && cpu.X86.HasSSE42 {
		return recordSSE42(&record[0], len(record))
	}
	return recordGo(record)
}

//go:noescape
func recordSSE42(record *byte, length int) uint32
