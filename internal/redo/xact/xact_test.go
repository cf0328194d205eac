package xact

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = le.AppendUint32(b, v)
	}
	return b
}

// everything is a COMMIT PREPARED with each optional part.
func everything(version wal.Version) *wal.Record {
	data := words(1_500_000, 0, 0x1FF, 5, 1663, 2, 801, 802, 1, 1663, 5, 16384, 1)
	data = append(data, make([]byte, statsItemSize(version))...)
	data = append(data, words(1, 0, 0, 0, 0, 800)...)
	data = append(append(data, "name\x00"...), words(0x20, 0x1, 77, 0)...)
	return &wal.Record{Rmgr: wal.Transaction, Info: uint8(CommitPrepared) | infoHasFlags, Version: version, XID: 900, Data: data}
}

func TestDecodeOutcome(t *testing.T) {
	want := Outcome{
		Committed: true, Prepared: true, XID: 800, Time: time.Date(2000, 1, 1, 0, 0, 1, 5e8, time.UTC),
		SubXIDs: []wal.XID{801, 802}, Dropped: []wal.Relation{{Tablespace: 1663, Database: 5, File: 16384}},
		HasOrigin: true, OriginLSN: 0x1_00000020, Stamp: 77,
	}
	var got Outcome
	for _, version := range []wal.Version{17, 18} {
		rec := everything(version)
		if err := got.Decode(rec); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("version %d: got %+v, %v; want %+v", version, got, err, want)
		}
		if n := testing.AllocsPerRun(10, func() { got.Decode(rec) }); n != 0 {
			t.Errorf("Decode allocates %v times", n)
		}
		for len(rec.Data) > 0 {
			rec.Data = rec.Data[:len(rec.Data)-1]
			if err := got.Decode(rec); !errors.Is(err, redo.ErrShort) {
				t.Errorf("version %d, cut to %d bytes: got %v", version, len(rec.Data), err)
			}
		}
	}
	abort := &wal.Record{Rmgr: wal.Transaction, Info: uint8(Abort), XID: 900, Data: words(0, 0)}
	err := got.Decode(abort)
	if err != nil || got.Committed || got.Prepared || got.XID != 900 || got.HasOrigin || len(got.SubXIDs)+len(got.Dropped) > 0 {
		t.Errorf("a bare abort after a commit: got %+v, %v", got, err)
	}
}

func FuzzDecode(f *testing.F) {
	rec := everything(18)
	f.Add(rec.Info, true, rec.Data)
	f.Add(uint8(Prepare), false, append(words(preparedMagic, 84, 800, 5, 0, 0, 10, 1), words(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 801, 0)...))
	f.Fuzz(func(t *testing.T, info uint8, newest bool, data []byte) {
		rec := &wal.Record{Rmgr: wal.Transaction, Info: info, Version: 15, XID: 900, Data: data}
		if newest {
			rec.Version = 18
		}
		var o Outcome
		if err := o.Decode(rec); err == nil && !o.XID.IsNormal() || 4*len(o.SubXIDs)+12*len(o.Dropped) > len(data) {
			t.Errorf("%d bytes gave %+v", len(data), o)
		}
		if p, err := DecodePrepared(data); err == nil && !p.Newest.IsNormal() {
			t.Errorf("accepted %+v", p)
		}
	})
}
