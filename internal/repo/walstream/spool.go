package walstream

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/wal"
)

// tempPrefix starts the names of the spool's files. The server ignores them, and
// removes them after a crash.
const tempPrefix = "xlogtemp.pgahead-stream-"

type segmentID struct {
	timeline wal.Timeline
	start    wal.LSN
}

// room holds one segment, in memory or else in a file that is not synced.
type room struct {
	memory *aio.Arena
	file   *aio.File // nil while it is closed
	path   string
}

// segment is WAL that has arrived. Its first filled bytes no longer change.
type segment struct {
	segmentID
	room
	filled int

	// The rest belongs to the reader's goroutine.
	opened bool
	kept   int  // how much of it pg_wal has
	spared bool // the primary can send it again, and pg_wal has no part of it
	// borrowed says that its file has become the one in pg_wal.
	borrowed bool
}

// spool is the segments that have arrived. Stream.mu guards it.
type spool struct {
	cfg      *Config
	segments map[segmentID]*segment
	spare    []room // used again, which for a file is as cheap as a copy
	inMemory int
	inFiles  int
	serial   int
	last     *segment // the receiver's
}

// hold returns the segment that the receiver is to fill. The reader has got to wanted.
func (p *spool) hold(id segmentID, wanted wal.LSN) (seg *segment, err error) {
	if seg = p.segments[id]; seg == nil {
		seg = &segment{segmentID: id}
		if seg.room, err = p.findRoom(wanted); err != nil {
			return nil, err
		}
		p.segments[id] = seg
	}
	if p.last != seg {
		if err := p.leave(); err != nil {
			return nil, err
		}
	}
	if p.last = seg; seg.memory == nil && seg.file == nil {
		seg.file, err = p.cfg.FS.OpenScratch(seg.path)
	}
	return seg, err
}

// leave closes the file that the receiver has been filling.
func (p *spool) leave() (err error) {
	if last := p.last; last != nil && last.file != nil {
		err, last.file = last.file.Close(), nil
	}
	p.last = nil
	return err
}

func (p *spool) findRoom(wanted wal.LSN) (room, error) {
	size := p.cfg.SegmentSize
	full := int64(p.inMemory+1)*int64(size) > p.cfg.Memory
	if full && p.cfg.Provisional {
		for _, seg := range p.segments {
			if seg.start+wal.LSN(size) < wanted && seg != p.last {
				p.release(seg)
			}
		}
	}
	for _, inMemory := range []bool{true, false} {
		for i := len(p.spare) - 1; i >= 0; i-- {
			if r := p.spare[i]; inMemory == (r.memory != nil) {
				p.spare = append(p.spare[:i], p.spare[i+1:]...)
				return r, nil
			}
		}
	}
	if full && !p.cfg.Provisional {
		p.inFiles++
		return room{path: p.tempPath()}, nil
	}
	arena, err := aio.NewArena(int(size))
	p.inMemory++
	return room{memory: arena}, err
}

func (p *spool) tempPath() string {
	p.serial++
	return filepath.Join(p.cfg.walDir(), fmt.Sprint(tempPrefix, p.serial))
}

// release forgets a segment that the receiver is not filling.
func (p *spool) release(seg *segment) {
	delete(p.segments, seg.segmentID)
	if !seg.borrowed {
		p.spare = append(p.spare, room{memory: seg.memory, path: seg.path})
	}
}

// removeSpareFiles keeps a sync of the file system from writing them.
func (p *spool) removeSpareFiles() (err error) {
	var left []room
	for _, r := range p.spare {
		if r.memory != nil {
			left = append(left, r)
		} else {
			err, p.inFiles = errors.Join(err, p.cfg.FS.Remove(r.path)), p.inFiles-1
		}
	}
	p.spare = left
	return err
}

// removeFiles also removes those of a run that was killed.
func (p *spool) removeFiles() error {
	if p.cfg.Provisional {
		return nil
	}
	entries, err := os.ReadDir(p.cfg.walDir())
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), tempPrefix) {
			err = errors.Join(err, p.cfg.FS.Remove(filepath.Join(p.cfg.walDir(), e.Name())))
		}
	}
	return err
}

func (p *spool) close() error {
	err := p.leave()
	for _, seg := range p.segments {
		p.release(seg)
	}
	for _, r := range p.spare {
		if r.memory != nil {
			err = errors.Join(err, r.memory.Close())
		}
	}
	p.spare = nil
	return errors.Join(err, p.removeFiles())
}

// write goes through the page cache, since the bytes are either read soon or never needed.
func (p *spool) write(ctx context.Context, file *aio.File, data []byte, offset int) error {
	return p.transfer(ctx, aio.Write, file, data, offset)
}

func (p *spool) transfer(ctx context.Context, kind aio.Kind, file *aio.File, data []byte, offset int) error {
	op := &aio.Op{Kind: kind, File: file, Offset: int64(offset), Buffers: [][]byte{data}, Cache: true}
	p.cfg.Engine.Submit(ctx, op)
	_, err := op.Wait()
	return err
}

// view reads the bytes that a segment has.
type view struct {
	spool *spool
	seg   *segment
	file  *aio.File
}

func (v *view) read(ctx context.Context, into []byte, offset int) (err error) {
	if v.seg.memory != nil {
		copy(into, v.seg.memory.Bytes()[offset:])
		return nil
	}
	if v.file == nil {
		if v.file, err = v.spool.cfg.FS.Open(v.seg.path, os.O_RDONLY); err != nil {
			return err
		}
	}
	return v.spool.transfer(ctx, aio.Read, v.file, into, offset)
}

func (v *view) Close() error {
	if v.file == nil {
		return nil
	}
	return v.file.Close()
}
