package waltool

import (
	"context"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo/walsource"
)

// LooksCached reports whether the WAL at path, as Open takes it, seems to be in
// the page cache. It tries one page of the segment in the middle.
func LooksCached(ctx context.Context, path string) bool {
	if _, err := os.Stat(filepath.Join(path, "pg_wal")); err == nil {
		path = filepath.Join(path, "pg_wal")
	}
	if files, _ := walsource.List(path); len(files) > 0 {
		path = files[len(files)/2].Path
	}
	engine, err := aio.New(aio.Config{Method: aio.Worker})
	if err != nil {
		return false
	}
	defer engine.Close()
	file, err := engine.Open(path, os.O_RDONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	const pastReadAhead = 768 << 10 // a look at the header may have cached the start
	op := &aio.Op{Kind: aio.Read, File: file, Offset: pastReadAhead, Buffers: [][]byte{make([]byte, aio.Alignment)}}
	engine.Submit(ctx, op)
	_, err = op.Wait()
	return err == nil && engine.Stats().InlineReads > 0
}
