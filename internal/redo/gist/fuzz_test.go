package gist_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/gist"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, gist.Apply, gist.Mask, []wal.Rmgr{wal.Gist}, "gist")
}
