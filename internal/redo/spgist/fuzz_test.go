package spgist_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/redo/spgist"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, spgist.Apply, spgist.Mask, []wal.Rmgr{wal.SPGist}, "spgist")
}
