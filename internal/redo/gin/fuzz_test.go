package gin_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/gin"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, gin.Apply, gin.Mask, []wal.Rmgr{wal.Gin}, "gin")
}
