package page

import (
	"fmt"
	"strconv"
	"strings"
)

// LSN is a position in the write-ahead log, in bytes.
type LSN uint64

// String spells l as PostgreSQL does, such as 0/4E310F60.
func (l LSN) String() string { return fmt.Sprintf("%X/%X", uint32(l>>32), uint32(l)) }

// MarshalText spells l as String does.
func (l LSN) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText reads two hexadecimal numbers with a slash between them.
func (l *LSN) UnmarshalText(text []byte) error {
	high, low, _ := strings.Cut(string(text), "/")
	h, errHigh := strconv.ParseUint(high, 16, 32)
	n, errLow := strconv.ParseUint(low, 16, 32)
	if errHigh != nil || errLow != nil {
		return fmt.Errorf("%q is not an LSN: write it like 0/4E310F60", text)
	}
	*l = LSN(h<<32 | n)
	return nil
}

// XID is a 32-bit transaction id. Ids wrap around; 0, 1 and 2 are reserved.
type XID uint32

// IsNormal reports whether x names a real transaction, not a reserved id.
func (x XID) IsNormal() bool { return x >= 3 }

// Precedes reports whether x is older than y, allowing for wraparound.
func (x XID) Precedes(y XID) bool {
	if !x.IsNormal() || !y.IsNormal() {
		return x < y
	}
	return int32(x-y) < 0
}
