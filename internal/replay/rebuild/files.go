package rebuild

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/replay/datafiles"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// extent is the stretches of whole pages that a fork's files have, in order.
type extent []span

// measure returns the extents of the suspects' forks. It looks past a file that is short or
// missing, which the server does not.
func (r *Rebuilder) measure(suspects []Suspect) (map[effect.ForkID]extent, error) {
	extents, directories := map[effect.ForkID]extent{}, map[string]wal.Relation{}
	for _, s := range suspects {
		if _, known := extents[s.ForkID]; !known {
			extents[s.ForkID], directories[datafiles.DatabasePath(r.Dir, s.Relation)] = nil, s.Relation
		}
	}
	perFile := int64(r.Dir.Control.SegmentBlocks)
	for directory, rel := range directories {
		entries, err := os.ReadDir(directory)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			file, fork, segment, ok := datadir.ParseFileName(entry.Name())
			rel.File = file
			id, first := effect.ForkID{Relation: rel, Fork: fork}, int64(segment)*perFile
			if _, wanted := extents[id]; !ok || !wanted || first+perFile > int64(ToEnd) {
				continue
			}
			info, err := os.Stat(r.files.Locate(id, page.Number(first)))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			} else if err == nil && info.Size() >= page.Size {
				extents[id] = union(extents[id], []span{{page.Number(first), page.Number(first + min(info.Size()/page.Size, perFile))}})
			}
		}
	}
	return extents, nil
}

// hole returns the absent stretch that a block lies in, if it does.
func (e extent) hole(block page.Number) (first, end page.Number, absent bool) {
	for _, s := range e {
		if block < s.first {
			return first, s.first, true
		} else if first = s.end; block < s.end {
			return 0, 0, false
		}
	}
	return first, ToEnd, true
}

// Reader reads single pages of a directory as they are, and keeps the last file open.
type Reader struct {
	engine *aio.Engine
	files  *datafiles.Dir
	path   string
	file   *aio.File // nil if it is missing
}

// NewReader returns a Reader, which must be closed.
func (r *Rebuilder) NewReader() *Reader { return &Reader{engine: r.Engine, files: r.files} }

// Read returns how many of a page's bytes there are, and fills the rest with zeros. A
// page that the device cannot read has none.
func (r *Reader) Read(ctx context.Context, id effect.ForkID, block page.Number, p *page.Page) (n int, err error) {
	if path := r.files.Locate(id, block); path != r.path {
		r.Close()
		if r.file, err = r.engine.Open(path, os.O_RDONLY, 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		r.path = path
	}
	if r.file != nil {
		n, err = r.file.ReadAt(ctx, p[:], int64(uint32(block)%r.files.Data.Control.SegmentBlocks)*page.Size)
	}
	if clear(p[n:]); r.file == nil || err == io.EOF || errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) {
		err = nil
	}
	return n, err
}

// Close closes the last file.
func (r *Reader) Close() {
	if r.file != nil {
		r.file.Close() // it was only read
	}
	r.path, r.file = "", nil
}

// finished returns a rebuilt page as it is to be written.
func (r *Rebuilder) finished(o *Outcome, block page.Number, p *page.Page) {
	if r.spill.read(o.slots[block-o.First], p); r.Dir.Control.Checksums {
		p.SetChecksum(block)
	}
}

// compare finds the pages of an outcome that the directory does not have as they were rebuilt.
func (r *Rebuilder) compare(ctx context.Context, o *Outcome) error {
	if _, err := os.Stat(datafiles.DatabasePath(r.Dir, o.Relation)); errors.Is(err, fs.ErrNotExist) {
		o.Err = failure.MissingData.Errorf("the directory of its database is missing: restore the cluster from a backup")
		return nil
	}
	o.Creates = o.Origin != Emptied && o.First == 0 && !r.Dir.Has(r.Dir.ForkPath(o.Relation, o.Fork, 0))
	wasUsed := func(s slot) bool { return s.place != 0 && s.image < r.End.Checkpoint.Redo }
	if o.MayBeUnused && !o.Creates && !slices.ContainsFunc(o.slots, wasUsed) {
		return nil
	}
	reader := r.NewReader()
	defer reader.Close()
	if o.End == ToEnd && o.Fork == wal.MainFork {
		if err := r.coverFreeSpace(ctx, reader, o); err != nil {
			return err
		}
	}
	old, rebuilt := new(page.Page), new(page.Page)
	for i := range o.slots {
		block := o.First + page.Number(i)
		n, err := reader.Read(ctx, o.ForkID, block, old)
		if r.finished(o, block, rebuilt); err != nil {
			return err
		} else if err := rebuilt.Verify(block, r.Dir.Control.Checksums); err != nil {
			o.Blocks, o.Creates, o.Err = nil, false, failure.MissingData.Errorf("the WAL has it damaged too: %w", err)
			break
		}
		if n < page.Size && (o.Origin != Emptied || reader.file != nil) || *old != *rebuilt {
			o.Blocks = append(o.Blocks, block)
		}
	}
	return r.spill.err
}

// coverFreeSpace lengthens the rest of a fork by the pages that were added and never used.
// No record tells of those, but the free space map may send the server there. It also
// gives a file that ends within a page that whole page.
func (r *Rebuilder) coverFreeSpace(ctx context.Context, reader *Reader, o *Outcome) error {
	if n, err := reader.Read(ctx, o.ForkID, o.First, new(page.Page)); err != nil {
		return err
	} else if n > 0 && len(o.slots) == 0 {
		o.slots = []slot{{}}
	}
	m := r.newMapReader(o.Relation, wal.FreeSpaceFork)
	defer m.Close()
	for block := o.First + page.Number(len(o.slots)); block < ToEnd; block++ {
		if err := m.load(ctx, fsm.PageOf(block)); err != nil || !m.exists {
			return err
		} else if fsm.Recorded(&m.page, block) == fsm.Empty {
			o.slots = append(o.slots, make([]slot, int(block+1-o.First)-len(o.slots))...)
		}
	}
	return nil
}

// Write saves the bytes that the outcomes replace, and then writes their pages. It returns
// the folder with the old bytes, or "" if it has changed nothing. check comes before each
// change, and fails if the directory is no longer the caller's.
//
// After a kill each page is old, new or torn, and Unfinished names them all. A file that
// was missing appears only whole, and one that was short grows in order, so neither gets
// zeros where rows belong.
func (r *Rebuilder) Write(ctx context.Context, outcomes []*Outcome, check func() error) (saved string, err error) {
	outcomes = slices.DeleteFunc(slices.Clone(outcomes), func(o *Outcome) bool { return !o.Changes() })
	if len(outcomes) == 0 {
		return "", nil
	}
	if err := check(); err != nil {
		return "", err
	}
	if saved, err = r.save(ctx, outcomes); err != nil {
		return "", err
	}
	for _, o := range outcomes {
		if err := errors.Join(check(), context.Cause(ctx)); err != nil {
			return saved, err
		}
		if err := r.write(ctx, o); err != nil {
			return saved, err
		}
	}
	if err := r.fs.Sync(ctx); err != nil {
		return saved, err
	}
	return saved, r.finish(ctx, saved)
}

// write puts an outcome's pages in place, one file after another.
func (r *Rebuilder) write(ctx context.Context, o *Outcome) error {
	perFile := page.Number(r.Dir.Control.SegmentBlocks)
	if len(o.Blocks) == 0 {
		return r.writeFile(ctx, o, r.files.Locate(o.ForkID, 0), nil)
	}
	var files [][]page.Number
	for from, to := range aio.Runs(o.Blocks, int(perFile), int(perFile), perFile) {
		files = append(files, o.Blocks[from:to])
	}
	if o.Creates {
		slices.Reverse(files) // until the first is there, the server sees no table at all
	}
	for _, blocks := range files {
		if err := r.writeFile(ctx, o, r.files.Locate(o.ForkID, blocks[0]), blocks); err != nil {
			return err
		}
	}
	return nil
}

func (r *Rebuilder) writeFile(ctx context.Context, o *Outcome, path string, blocks []page.Number) error {
	_, err := os.Stat(path)
	name, flag := path, os.O_RDWR
	if errors.Is(err, fs.ErrNotExist) {
		// PostgreSQL's tools pass over a file with this prefix, should a kill leave it.
		name, flag = datafiles.DatabasePath(r.Dir, o.Relation)+"/pgsql_tmp.pgahead"+durable.TempSuffix, os.O_RDWR|os.O_CREATE|os.O_TRUNC
	}
	file, err := r.fs.Open(name, flag)
	if err != nil {
		return err
	}
	perFile := page.Number(r.Dir.Control.SegmentBlocks)
	limit := r.Engine.CombineLimit() / page.Size
	buffer := make([]byte, min(limit, len(blocks))*page.Size)
	for from, to := range aio.Runs(blocks, limit, 0, perFile) {
		for i, block := range blocks[from:to] {
			r.finished(o, block, (*page.Page)(buffer[i*page.Size:]))
		}
		if err = r.spill.err; err == nil {
			_, err = file.WriteAt(ctx, buffer[:(to-from)*page.Size], int64(blocks[from]%perFile)*page.Size)
		}
		if err != nil {
			break
		}
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	} else if name != path {
		return r.fs.Rename(ctx, name, path)
	}
	r.fs.Touch(path)
	return nil
}
