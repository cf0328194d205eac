package btree_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/btree"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, btree.Apply, btree.Mask, []wal.Rmgr{wal.Btree}, "btree")
}
