package clusterstate

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/wal"
)

const (
	originsMagic = 0x1257DADE
	originSize   = 16

	noOrigin       = 0
	doNotReplicate = 0xFFFF

	setOrigin  = 0x00 // LSN 8, origin 2, whether it may go back 1
	dropOrigin = 0x10 // origin 2
)

var le = binary.LittleEndian

// origins is how far this cluster has applied each upstream's changes. A
// checkpoint saves that in pg_logical/replorigin_checkpoint:
//
//	magic 4 | for each: origin 2, zeros 6, LSN 8 | CRC-32C 4
type origins struct {
	files
	slots   []origin // a dropped origin leaves a gap for the next, so that the file has the server's order
	changed bool
}

type origin struct {
	id  uint16
	lsn wal.LSN
}

func (o *origins) path() string { return o.dir.Join("pg_logical", "replorigin_checkpoint") }

func (o *origins) load(ctx context.Context) error {
	data, err := o.fs.ReadFile(ctx, o.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	body, ok := checksum.Unseal(data)
	f := redo.Read(body)
	if !ok || f.U32() != originsMagic || len(f.Rest())%originSize != 0 {
		return fmt.Errorf("%s is damaged, and PostgreSQL would not start either; restore it from a backup", o.path())
	}
	for len(f.Rest()) > 0 {
		o.slots = append(o.slots, origin{id: uint16(f.U64()), lsn: wal.LSN(f.U64())})
	}
	return nil
}

func (o *origins) find(id uint16) int {
	return slices.IndexFunc(o.slots, func(slot origin) bool { return slot.id == id })
}

func (o *origins) advance(id uint16, lsn wal.LSN, mayGoBack bool) {
	if id == noOrigin || id == doNotReplicate {
		return
	}
	i := o.find(id)
	if i < 0 {
		i = o.find(noOrigin)
	}
	if i < 0 {
		i, o.slots = len(o.slots), append(o.slots, origin{})
	}
	if !mayGoBack {
		lsn = max(lsn, o.slots[i].lsn)
	}
	o.slots[i], o.changed = origin{id, lsn}, true
}

func (o *origins) apply(rec *wal.Record) error {
	f := redo.Read(rec.Data)
	switch rec.Info & 0xF0 {
	case setOrigin:
		if lsn, id, mayGoBack := wal.LSN(f.U64()), f.U16(), f.U8() != 0; f.Err() == nil {
			o.advance(id, lsn, mayGoBack)
		}
	case dropOrigin:
		if i := o.find(f.U16()); i >= 0 {
			o.slots[i], o.changed = origin{}, true
		}
	default:
		return redo.ErrUnknownType
	}
	return f.Err()
}

func (o *origins) flush(ctx context.Context) error {
	if !o.changed {
		return nil
	}
	data := le.AppendUint32(nil, originsMagic)
	for _, slot := range o.slots {
		if slot.id != noOrigin {
			data = le.AppendUint64(le.AppendUint64(data, uint64(slot.id)), uint64(slot.lsn))
		}
	}
	if err := o.beforeWrite(ctx); err != nil {
		return err
	}
	o.changed = false
	return o.fs.WriteFile(ctx, o.path(), checksum.Seal(data))
}
