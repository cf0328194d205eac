package walfmt

import "strings"

// RecordType is one kind of record of a built-in resource manager.
type RecordType struct {
	Name  string // as pg_waldump spells it, such as INSERT+INIT
	Info  uint8  // the high four bits of a record's info
	Pages bool   // records of this type refer to pages
}

// The major versions that are known.
const (
	OldestVersion = 15
	NewestVersion = 19
)

const (
	managers    = 22
	transaction = 1 // a manager's id
)

type spelling struct{ manager, types string }

// spellings lists the managers, and the types of each, in the order of their codes.
// A dash is a code that is not in use, and a star marks a type that refers to pages.
func spellings(v int) [managers]spelling {
	checkpointRedo, pruning := "CHECKPOINT_REDO", "PRUNE_ON_ACCESS* PRUNE_VACUUM_SCAN* PRUNE_VACUUM_CLEANUP*"
	if v < 17 {
		checkpointRedo, pruning = "-", "PRUNE* VACUUM* FREEZE_PAGE*"
	}
	visible, assignLSN, gistAssignLSN, decoding := "VISIBLE*", "-", "ASSIGN_LSN", "-"
	if v >= 19 {
		visible, assignLSN, gistAssignLSN, decoding = "-", "ASSIGN_LSN", "-", "LOGICAL_DECODING_STATUS_CHANGE"
	}
	return [managers]spelling{
		{"XLOG", `CHECKPOINT_SHUTDOWN CHECKPOINT_ONLINE NOOP NEXTOID SWITCH BACKUP_END PARAMETER_CHANGE RESTORE_POINT
			FPW_CHANGE END_OF_RECOVERY FPI_FOR_HINT* FPI* ` + assignLSN + " OVERWRITE_CONTRECORD " + checkpointRedo + " " + decoding},
		{"Transaction", "COMMIT PREPARE ABORT COMMIT_PREPARED ABORT_PREPARED ASSIGNMENT INVALIDATION"},
		{"Storage", "- CREATE TRUNCATE"},
		{"CLOG", "ZEROPAGE TRUNCATE"},
		{"Database", "CREATE_FILE_COPY CREATE_WAL_LOG DROP"},
		{"Tablespace", "CREATE DROP"},
		{"MultiXact", "ZERO_OFF_PAGE ZERO_MEM_PAGE CREATE_ID TRUNCATE_ID"},
		{"RelMap", "UPDATE"},
		{"Standby", "LOCK RUNNING_XACTS INVALIDATIONS"},
		{"Heap2", "REWRITE " + pruning + " " + visible + ` MULTI_INSERT* LOCK_UPDATED* NEW_CID
			- - - - - MULTI_INSERT+INIT*`},
		{"Heap", `INSERT* DELETE* UPDATE* TRUNCATE HOT_UPDATE* HEAP_CONFIRM* LOCK* INPLACE*
			INSERT+INIT* - UPDATE+INIT* - HOT_UPDATE+INIT*`},
		{"Btree", `INSERT_LEAF* INSERT_UPPER* INSERT_META* SPLIT_L* SPLIT_R* INSERT_POST* DEDUP* DELETE*
			UNLINK_PAGE* UNLINK_PAGE_META* NEWROOT* MARK_PAGE_HALFDEAD* VACUUM* REUSE_PAGE META_CLEANUP*`},
		{"Hash", `INIT_META_PAGE* INIT_BITMAP_PAGE* INSERT* ADD_OVFL_PAGE* SPLIT_ALLOCATE_PAGE* SPLIT_PAGE* SPLIT_COMPLETE*
			MOVE_PAGE_CONTENTS* SQUEEZE_PAGE* DELETE* SPLIT_CLEANUP* UPDATE_META_PAGE* VACUUM_ONE_PAGE*`},
		{"Gin", `- CREATE_PTREE* INSERT* SPLIT* VACUUM_PAGE* DELETE_PAGE* UPDATE_META_PAGE* INSERT_LISTPAGE*
			DELETE_LISTPAGE* VACUUM_DATA_LEAF_PAGE*`},
		{"Gist", "PAGE_UPDATE* DELETE* PAGE_REUSE PAGE_SPLIT* - - PAGE_DELETE* " + gistAssignLSN},
		{"Sequence", "LOG*"},
		{"SPGist", "- ADD_LEAF* MOVE_LEAFS* ADD_NODE* SPLIT_TUPLE* PICKSPLIT* VACUUM_LEAF* VACUUM_ROOT* VACUUM_REDIRECT*"},
		{"BRIN", `CREATE_INDEX* INSERT* UPDATE* SAMEPAGE_UPDATE* REVMAP_EXTEND* DESUMMARIZE* - -
			- INSERT+INIT* UPDATE+INIT*`},
		{"CommitTs", "ZEROPAGE TRUNCATE"},
		{"ReplicationOrigin", "SET DROP"},
		{"Generic", "Generic*"},
		{"LogicalMessage", "MESSAGE"},
	}
}

var managerNames, recordTypes = func() (names [managers]string, t [NewestVersion - OldestVersion + 1][managers][16]RecordType) {
	for v := range t {
		for id, s := range spellings(OldestVersion + v) {
			names[id] = s.manager
			for code, word := range strings.Fields(s.types) {
				if name, pages := strings.CutSuffix(word, "*"); name != "-" {
					t[v][id][code] = RecordType{name, uint8(code << 4), pages}
				}
			}
		}
	}
	return names, t
}()

// ManagerName spells a built-in resource manager as pg_waldump does. It returns ""
// for any other id.
func ManagerName(id uint8) string {
	if id >= managers {
		return ""
	}
	return managerNames[id]
}

// TypeOf returns the type of a record, or nil if the version has none such.
func TypeOf(version, manager, info uint8) *RecordType {
	v, code := int(version-OldestVersion), info>>4
	if v >= len(recordTypes) || manager >= managers {
		return nil
	}
	if manager == transaction {
		code &= 7 // the top bit says that more flags follow
	}
	if t := &recordTypes[v][manager][code]; t.Name != "" {
		return t
	}
	return nil
}
