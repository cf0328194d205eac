// Package xlog decodes the records of the XLOG resource manager, which are
// about the log and the cluster and not about any table. A checkpoint's body
// is control.DecodeCheckpoint's to read.
//
//	NextOID          oid 4
//	BackupEnd        the backup's start 8
//	ParameterChange  five limits 4 each, wal_level 4, wal_log_hints 1, track_commit_timestamp 1
//	RestorePoint     time 8, name 64
//	FPWChange        full_page_writes 1
//	LogicalDecoding  enabled 1
//	EndOfRecovery    time 8, timeline 4, previous timeline 4, and from 17 wal_level 4
package xlog

import (
	"bytes"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

// Kind is the type of an XLOG record.
type Kind uint8

// The types of XLOG records.
const (
	CheckpointShutdown  Kind = 0x00
	CheckpointOnline    Kind = 0x10
	Noop                Kind = 0x20
	NextOID             Kind = 0x30
	Switch              Kind = 0x40
	BackupEnd           Kind = 0x50
	ParameterChange     Kind = 0x60
	RestorePoint        Kind = 0x70
	FPWChange           Kind = 0x80
	EndOfRecovery       Kind = 0x90
	FPIForHint          Kind = 0xA0
	FPI                 Kind = 0xB0
	OverwriteContrecord Kind = 0xD0
	CheckpointRedo      Kind = 0xE0 // from PostgreSQL 17
	LogicalDecoding     Kind = 0xF0 // from PostgreSQL 19
)

// Type returns the type of an XLOG record. It does not look at rec.Rmgr.
func Type(rec *wal.Record) Kind { return Kind(rec.Info & 0xF0) }

// DecodeNextOID returns the object id that a restarted server hands out next.
func DecodeNextOID(rec *wal.Record) (wal.OID, error) {
	f := redo.Read(rec.Data)
	oid := wal.OID(f.U32())
	return oid, f.Err()
}

// DecodeBackupEnd returns where the backup that ends here started.
func DecodeBackupEnd(rec *wal.Record) (start wal.LSN, err error) {
	f := redo.Read(rec.Data)
	start = wal.LSN(f.U64())
	return start, f.Err()
}

// DecodeRestorePoint returns the name given to pg_create_restore_point.
func DecodeRestorePoint(rec *wal.Record) (name string, err error) {
	f := redo.Read(rec.Data)
	f.U64()
	text, _, _ := bytes.Cut(f.Bytes(64), []byte{0})
	return string(text), f.Err()
}

// DecodeParameters returns the settings that a ParameterChange record carries.
func DecodeParameters(rec *wal.Record) (control.Parameters, error) {
	return control.DecodeParameters(rec.Data)
}

// DecodeSwitch returns the new state that an FPWChange or LogicalDecoding record gives.
func DecodeSwitch(rec *wal.Record) (bool, error) {
	f := redo.Read(rec.Data)
	on := f.U8() != 0
	return on, f.Err()
}

// DecodeEndOfRecovery returns the timeline that a promotion began and the one
// that it left.
func DecodeEndOfRecovery(rec *wal.Record) (timeline, previous wal.Timeline, err error) {
	f := redo.Read(rec.Data)
	f.U64()
	timeline, previous = wal.Timeline(f.U32()), wal.Timeline(f.U32())
	return timeline, previous, f.Err()
}
