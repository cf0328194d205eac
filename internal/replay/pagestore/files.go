package pagestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/machine"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/page"
)

func segmentPath(dir *datadir.Dir, key forkKey, segment uint32) string {
	return dir.Join(dir.ForkPath(key.relation, key.fork, segment))
}

// locate returns the file that holds a block, and the block's offset there.
func locate(dir *datadir.Dir, key forkKey, block page.Number) (string, int64) {
	full := dir.Control.SegmentBlocks
	return segmentPath(dir, key, uint32(block)/full), int64(uint32(block)%full) * page.Size
}

// verify checks a page that was read from the disk.
func verify(dir *datadir.Dir, key forkKey, block page.Number, p *page.Page) error {
	if err := p.Verify(block, dir.Control.Checksums); err != nil {
		path, _ := locate(dir, key, block)
		return fmt.Errorf("block %d of %s is damaged, and the WAL has no image of it: %w", block, path, err)
	}
	return nil
}

// seal sets the checksum of a page that is about to be written.
func seal(dir *datadir.Dir, block page.Number, p *page.Page) {
	if dir.Control.Checksums && !p.IsNew() {
		p.SetChecksum(block)
	}
}

// withFile opens a file for the length of one call.
func withFile(cfg *Config, path string, flag int, use func(*aio.File) error) error {
	file, err := cfg.FS.Open(path, flag)
	if err != nil {
		return err
	}
	if flag != os.O_RDONLY {
		defer cfg.FS.Touch(path)
	}
	return errors.Join(use(file), file.Close())
}

// readPage reads one page. Past the end of the file it is all zero.
func (w *Store) readPage(ctx context.Context, f *fork, block page.Number, p *page.Page) error {
	clear(p[:])
	if block >= f.onDisk {
		return nil
	}
	path, offset := locate(w.cfg.Dir, f.key, block)
	return withFile(&w.cfg, path, os.O_RDONLY, func(file *aio.File) error {
		if _, err := file.ReadAt(ctx, p[:], offset); !errors.Is(err, io.EOF) {
			return err
		}
		return nil
	})
}

// largeGrowth is the number of pages from which growth is checked against the
// free space, so that a wild block number does not fill the disk.
const largeGrowth = 1 << 15

// materialise gives f's files the length that replay has given f. Segments
// grow in order, since only the last may be short.
func (w *Store) materialise(f *fork) error {
	if !f.wanted || f.exists && f.onDisk >= f.size {
		return nil
	}
	directory := filepath.Dir(segmentPath(w.cfg.Dir, f.key, 0))
	if !f.exists {
		if err := w.cfg.FS.MkdirAll(directory); err != nil {
			return err
		}
	}
	if growth := int64(f.size - f.onDisk); growth >= largeGrowth {
		if free, err := machine.FreeSpace(directory); err == nil && free < growth*page.Size {
			return fmt.Errorf("%s must grow by %d MB, and the disk has %d MB free", segmentPath(w.cfg.Dir, f.key, 0), growth*page.Size>>20, free>>20)
		}
	}
	full := int64(w.cfg.Dir.Control.SegmentBlocks)
	for segment := int64(f.onDisk) / full; segment == 0 || segment*full < int64(f.size); segment++ {
		pages := min(int64(f.size)-segment*full, full)
		err := withFile(&w.cfg, segmentPath(w.cfg.Dir, f.key, uint32(segment)), os.O_RDWR|os.O_CREATE, func(file *aio.File) error {
			return file.Extend(pages * page.Size)
		})
		if err != nil {
			return err
		}
	}
	f.exists, f.onDisk = true, f.size
	return nil
}

// shorten cuts f's files down to size pages, the last segment first. Surplus
// segments stay as empty files, as the server leaves them.
func (w *Store) shorten(f *fork, size page.Number) error {
	full := int64(w.cfg.Dir.Control.SegmentBlocks)
	for segment := (int64(f.onDisk) - 1) / full; segment >= int64(size)/full; segment-- {
		err := withFile(&w.cfg, segmentPath(w.cfg.Dir, f.key, uint32(segment)), os.O_RDWR, func(file *aio.File) error {
			return file.Truncate(max(int64(size)-segment*full, 0) * page.Size)
		})
		if err != nil {
			return err
		}
	}
	f.onDisk = size
	return nil
}

// unlink removes a fork's files, the last segment first: the server looks for
// later segments only if it finds the earlier ones.
func (w *Store) unlink(key forkKey) error {
	var paths []string
	for segment := uint32(0); ; segment++ {
		path := segmentPath(w.cfg.Dir, key, segment)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return err
		}
		paths = append(paths, path)
	}
	for i := len(paths) - 1; i >= 0; i-- {
		if err := w.cfg.FS.Remove(paths[i]); err != nil {
			return err
		}
	}
	return nil
}

// writePage seals and writes one page of a map. It goes through the page
// cache, where nobody waits for the disk.
func (w *Store) writePage(ctx context.Context, f *fork, block page.Number, p *page.Page) error {
	seal(w.cfg.Dir, block, p)
	path, offset := locate(w.cfg.Dir, f.key, block)
	return withFile(&w.cfg, path, os.O_RDWR, func(file *aio.File) error {
		_, err := w.cfg.Engine.Do(ctx, &aio.Op{Kind: aio.Write, File: file, Offset: offset, Buffers: [][]byte{p[:]}, Cache: true})
		return err
	})
}
