package xlog

import (
	"strings"
	"testing"

	"github.com/pgahead/pgahead/wal"
)

func TestDecode(t *testing.T) {
	rec := &wal.Record{Info: 0x72, Data: append([]byte("\x28\x00\x00\x02\x01\x00\x00\x00before\x00junk"), make([]byte, 53)...)}
	if Type(rec) != RestorePoint {
		t.Errorf("Type is %#x", Type(rec))
	}
	if name, err := DecodeRestorePoint(rec); name != "before" || err != nil {
		t.Errorf("restore point: %q, %v", name, err)
	}
	if start, err := DecodeBackupEnd(rec); start != 0x1_02000028 || err != nil {
		t.Errorf("backup end: %v, %v", start, err)
	}
	rec.Data = []byte("anytime!\x03\x00\x00\x00\x02\x00\x00\x00")
	if timeline, previous, err := DecodeEndOfRecovery(rec); timeline != 3 || previous != 2 || err != nil {
		t.Errorf("end of recovery: %d, %d, %v", timeline, previous, err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, size := range []int{0, 1, 3, 4, 8, 15, 16, 25, 28, 71, 72} {
		f.Add(make([]byte, size))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		rec := &wal.Record{Data: data}
		needs := func(size int, err error) {
			if len(data) < size && err == nil {
				t.Errorf("%d bytes passed for %d", len(data), size)
			}
		}
		_, err := DecodeSwitch(rec)
		needs(1, err)
		_, err = DecodeNextOID(rec)
		needs(4, err)
		_, err = DecodeBackupEnd(rec)
		needs(8, err)
		_, _, err = DecodeEndOfRecovery(rec)
		needs(16, err)
		_, err = DecodeParameters(rec)
		needs(26, err)
		name, err := DecodeRestorePoint(rec)
		needs(72, err)
		if strings.Contains(name, "\x00") {
			t.Errorf("the name %q runs past its end", name)
		}
	})
}
