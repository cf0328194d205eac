package rmgr

import (
	"fmt"
	"strings"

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

const (
	builtIn     = int(wal.LogicalMessage) + 1
	versions    = int(wal.NewestVersion-wal.OldestVersion) + 1
	typesPerMgr = 16
)

// spellings lists each manager's types in the order of their codes. A dash is
// a code that is not in use, and a star marks a type that refers to pages.
func spellings(v wal.Version) [builtIn]string {
	checkpointRedo, pruning := "CHECKPOINT_REDO", "PRUNE_ON_ACCESS* PRUNE_VACUUM_SCAN* PRUNE_VACUUM_CLEANUP*"
	if v < 17 {
		checkpointRedo, pruning = "-", "PRUNE* VACUUM* FREEZE_PAGE*"
	}
	visible, assignLSN, gistAssignLSN, decoding := "VISIBLE*", "-", "ASSIGN_LSN", "-"
	if v >= 19 {
		visible, assignLSN, gistAssignLSN, decoding = "-", "ASSIGN_LSN", "-", "LOGICAL_DECODING_STATUS_CHANGE"
	}
	return [builtIn]string{
		wal.XLOG: `CHECKPOINT_SHUTDOWN CHECKPOINT_ONLINE NOOP NEXTOID SWITCH BACKUP_END PARAMETER_CHANGE RESTORE_POINT
			FPW_CHANGE END_OF_RECOVERY FPI_FOR_HINT* FPI* ` + assignLSN + " OVERWRITE_CONTRECORD " + checkpointRedo + " " + decoding,
		wal.Transaction: "COMMIT PREPARE ABORT COMMIT_PREPARED ABORT_PREPARED ASSIGNMENT INVALIDATION",
		wal.Storage:     "- CREATE TRUNCATE",
		wal.CLOG:        "ZEROPAGE TRUNCATE",
		wal.Database:    "CREATE_FILE_COPY CREATE_WAL_LOG DROP",
		wal.Tablespace:  "CREATE DROP",
		wal.MultiXact:   "ZERO_OFF_PAGE ZERO_MEM_PAGE CREATE_ID TRUNCATE_ID",
		wal.RelMap:      "UPDATE",
		wal.Standby:     "LOCK RUNNING_XACTS INVALIDATIONS",
		wal.Heap2: "REWRITE " + pruning + " " + visible + ` MULTI_INSERT* LOCK_UPDATED* NEW_CID
			- - - - - MULTI_INSERT+INIT*`,
		wal.Heap: `INSERT* DELETE* UPDATE* TRUNCATE HOT_UPDATE* HEAP_CONFIRM* LOCK* INPLACE*
			INSERT+INIT* - UPDATE+INIT* - HOT_UPDATE+INIT*`,
		wal.Btree: `INSERT_LEAF* INSERT_UPPER* INSERT_META* SPLIT_L* SPLIT_R* INSERT_POST* DEDUP* DELETE*
			UNLINK_PAGE* UNLINK_PAGE_META* NEWROOT* MARK_PAGE_HALFDEAD* VACUUM* REUSE_PAGE META_CLEANUP*`,
		wal.Hash: `INIT_META_PAGE* INIT_BITMAP_PAGE* INSERT* ADD_OVFL_PAGE* SPLIT_ALLOCATE_PAGE* SPLIT_PAGE* SPLIT_COMPLETE*
			MOVE_PAGE_CONTENTS* SQUEEZE_PAGE* DELETE* SPLIT_CLEANUP* UPDATE_META_PAGE* VACUUM_ONE_PAGE*`,
		wal.Gin: `- CREATE_PTREE* INSERT* SPLIT* VACUUM_PAGE* DELETE_PAGE* UPDATE_META_PAGE* INSERT_LISTPAGE*
			DELETE_LISTPAGE* VACUUM_DATA_LEAF_PAGE*`,
		wal.Gist:     "PAGE_UPDATE* DELETE* PAGE_REUSE PAGE_SPLIT* - - PAGE_DELETE* " + gistAssignLSN,
		wal.Sequence: "LOG*",
		wal.SPGist:   "- ADD_LEAF* MOVE_LEAFS* ADD_NODE* SPLIT_TUPLE* PICKSPLIT* VACUUM_LEAF* VACUUM_ROOT* VACUUM_REDIRECT*",
		wal.BRIN: `CREATE_INDEX* INSERT* UPDATE* SAMEPAGE_UPDATE* REVMAP_EXTEND* DESUMMARIZE* - -
			- INSERT+INIT* UPDATE+INIT*`,
		wal.CommitTs:          "ZEROPAGE TRUNCATE",
		wal.ReplicationOrigin: "SET DROP",
		wal.Generic:           "Generic*",
		wal.LogicalMessage:    "MESSAGE",
	}
}

var table = func() (t [versions][builtIn][typesPerMgr]Type) {
	for v := range t {
		for id, list := range spellings(wal.OldestVersion + wal.Version(v)) {
			for code, word := range strings.Fields(list) {
				if name, pages := strings.CutSuffix(word, "*"); name != "-" {
					t[v][id][code] = Type{wal.Rmgr(id), uint8(code << 4), name, pages}
				}
			}
		}
	}
	return t
}()

// lookup returns the record's type, or nil if it is unknown.
func lookup(rec *wal.Record) *Type {
	v, code := int(rec.Version-wal.OldestVersion), rec.Info>>4
	if v >= versions || int(rec.Rmgr) >= builtIn {
		return nil
	}
	if rec.Rmgr == wal.Transaction {
		code &= 7 // the top bit says that more flags follow
	}
	if t := &table[v][rec.Rmgr][code]; t.Name != "" {
		return t
	}
	return nil
}

// Types lists the record types of a version, by manager and code. The list is
// empty for a version that is not supported.
func Types(v wal.Version) []Type {
	if v < wal.OldestVersion || v > wal.NewestVersion {
		return nil
	}
	var list []Type
	for _, types := range &table[v-wal.OldestVersion] {
		for _, t := range types {
			if t.Name != "" {
				list = append(list, t)
			}
		}
	}
	return list
}

// TypeName spells the record's type as pg_waldump does, without its manager.
func TypeName(rec *wal.Record) string {
	if t := lookup(rec); t != nil {
		return t.Name
	}
	return fmt.Sprintf("UNKNOWN (%x)", rec.Info&0xf0)
}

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
	t := lookup(rec)
	if t == nil {
		return &UnsupportedError{rec.LSN, rec.Version, rec.Rmgr, rec.Info}
	}
	if !t.Pages && len(rec.Blocks) > 0 {
		return fmt.Errorf("%v at %v: %w", t, rec.LSN, redo.ErrUnknownBlock)
	}
	return nil
}
