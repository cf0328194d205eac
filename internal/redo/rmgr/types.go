package rmgr

import (
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

// Type is one kind of record.
type Type struct {
	Rmgr  wal.Rmgr
	Info  uint8  // the high four bits of a record's Info
	Name  string // as pg_waldump spells it, such as INSERT+INIT
	Pages bool   // records of this type refer to pages
}

// String spells t as pg_waldump --stats=record does, such as Heap/INSERT+INIT.
func (t Type) String() string { return t.Rmgr.String() + "/" + t.Name }

// Types lists the record types of a version, by manager and code. The list is
// empty for a version that is not supported.
func Types(v wal.Version) (list []Type) {
	for id := range wal.FirstCustomRmgr {
		for code := range uint8(16) {
			if t := walfmt.TypeOf(uint8(v), uint8(id), code<<4); t != nil && t.Info == code<<4 {
				list = append(list, Type{id, t.Info, t.Name, t.Pages})
			}
		}
	}
	return list
}

// TypeName is [wal.Record.TypeName].
func TypeName(rec *wal.Record) string { return rec.TypeName() }

// extensions names the holders of ids for custom resource managers.
var extensions = map[wal.Rmgr]string{
	128: "the id for experiments",
	129: "OrioleDB",
	134: "Neon",
	137: "ParadeDB",
	140: "pg_tde",
	149: "pg_repack_safe",
	151: "ProvSQL",
	170: "pg_lion",
}

// UnsupportedError describes a record that only the server can replay. It
// matches redo.ErrUnknownType.
type UnsupportedError struct {
	LSN     wal.LSN
	Version wal.Version
	Rmgr    wal.Rmgr
	Info    uint8
}

// Error names the record, and the extension if its id is a known one.
func (e *UnsupportedError) Error() string {
	if e.Rmgr < wal.FirstCustomRmgr {
		return fmt.Sprintf("the record at %v has type %#02x of resource manager %v, which pgahead does not know in PostgreSQL %d: start the server to finish recovery",
			e.LSN, e.Info&0xf0, e.Rmgr, e.Version)
	}
	known := ""
	if name, ok := extensions[e.Rmgr]; ok {
		known = " (" + name + ")"
	}
	return fmt.Sprintf("the record at %v belongs to an extension's resource manager, id %d%s: start the server with that extension loaded to finish recovery",
		e.LSN, uint8(e.Rmgr), known)
}

// Unwrap returns redo.ErrUnknownType.
func (e *UnsupportedError) Unwrap() error { return redo.ErrUnknownType }

// Check returns an *UnsupportedError if the record's type is unknown or an
// extension's, and another error if it refers to pages that its type cannot.
func Check(rec *wal.Record) error {
	t := walfmt.TypeOf(uint8(rec.Version), uint8(rec.Rmgr), rec.Info)
	if t == nil {
		return &UnsupportedError{rec.LSN, rec.Version, rec.Rmgr, rec.Info}
	}
	if !t.Pages && len(rec.Blocks) > 0 {
		return fmt.Errorf("%v/%s at %v: %w", rec.Rmgr, t.Name, rec.LSN, redo.ErrUnknownBlock)
	}
	return nil
}
