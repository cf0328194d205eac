package brin_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/brin"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, brin.Apply, brin.Mask, []wal.Rmgr{wal.BRIN}, "brin")
}
