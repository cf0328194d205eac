package heap_test

import (
	"testing"

	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/wal"
)

func FuzzApply(f *testing.F) {
	redotest.Fuzz(f, heap.Apply, heap.Mask, []wal.Rmgr{wal.Heap, wal.Heap2}, "heap", "locks")
}
