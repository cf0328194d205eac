package hash_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/hash"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, hash.Apply, hash.Mask, []wal.Rmgr{wal.Hash}, "hash")
}
