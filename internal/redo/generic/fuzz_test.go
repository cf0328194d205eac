package generic_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/generic"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, generic.Apply, generic.Mask, []wal.Rmgr{wal.Generic}, "bloom")
}
