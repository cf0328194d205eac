package sequence_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/redo/sequence"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, sequence.Apply, sequence.Mask, []wal.Rmgr{wal.Sequence}, "sequence")
}
