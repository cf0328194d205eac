package verify

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/page"
)

// pauses come before each new look at a running server's suspects. A write
// takes microseconds, but the kernel can stall a writer in mid-page for a good
// part of a second.
var pauses = []time.Duration{0, time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 300 * time.Millisecond, 600 * time.Millisecond}

// reread keeps the suspects that are bad at every look.
func (c *checker) reread(ctx context.Context, suspects []suspect) ([]suspect, error) {
	buffer := make([]byte, page.Size)
	for _, pause := range pauses {
		if len(suspects) == 0 {
			break
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		suspects = slices.DeleteFunc(suspects, func(s suspect) bool {
			if s.kind == missing || s.kind == excess {
				return !c.lengthStillWrong(s)
			}
			return ctx.Err() == nil && !c.pageStillBad(ctx, s, buffer)
		})
	}
	return suspects, ctx.Err()
}

func (c *checker) pageStillBad(ctx context.Context, s suspect, buffer []byte) bool {
	file, err := c.Engine.Open(c.dir.Join(s.file.Path), os.O_RDONLY, 0)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	// The server writes through the page cache, so that is the place to look.
	offset := int64(s.first-c.firstBlock(s.file)) * page.Size
	if _, err := c.Engine.Do(ctx, &aio.Op{Kind: aio.Read, File: file, Offset: offset, Buffers: [][]byte{buffer}, Cache: true}); err != nil {
		return err != io.EOF
	}
	return c.checkPage((*page.Page)(buffer), s.first) != nil
}

func (c *checker) lengthStillWrong(s suspect) bool {
	var files []datadir.File
	for segment := range s.file.Segment + 1 {
		f := *s.file
		f.Segment, f.Path = segment, c.dir.ForkPath(f.Relation, f.Fork, segment)
		if info, err := os.Stat(c.dir.Join(f.Path)); err == nil {
			f.Size = info.Size()
			files = append(files, f)
		}
	}
	return slices.ContainsFunc(c.checkLengths(files), func(now suspect) bool { return now.kind == s.kind && now.first == s.first })
}
