package rebuild

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
)

// Each Write leaves a folder in the data directory. Its index has another name until the
// last page is durable, and so is the journal too.
//
//	pgahead.repair/20260301T120000.000000Z/pages            the old bytes
//	pgahead.repair/20260301T120000.000000Z/index.json       where they were
const (
	savedFolder    = "pgahead.repair"
	savedPages     = "pages"
	savedIndex     = "index.json"
	unfinishedName = "unfinished.json"
	savedFormat    = 1
)

type index struct {
	Format   int        `json:"format"`
	SystemID uint64     `json:"system_identifier,string"`
	Runs     []savedRun `json:"runs"`
}

// savedRun is consecutive pages of one file. Their old bytes lie in savedPages from
// Offset on, which is a multiple of the page size. Bytes is short where the file ended
// or could not be read.
type savedRun struct {
	File   string `json:"file"`
	Block  uint32 `json:"block"`
	Blocks uint32 `json:"blocks"`
	Offset int64  `json:"offset"`
	Bytes  int64  `json:"bytes"`
}

// save makes the old bytes and their index durable. If it fails it leaves nothing behind.
func (r *Rebuilder) save(ctx context.Context, outcomes []*Outcome) (folder string, err error) {
	folder = r.Dir.Join(savedFolder, time.Now().UTC().Format("20060102T150405.000000Z"))
	if _, err := os.Lstat(folder); err == nil {
		return "", fmt.Errorf("%s is in the way: run again", folder)
	}
	if err = r.fs.MkdirAll(folder); err == nil {
		err = r.saveIn(ctx, folder, outcomes)
	}
	if err != nil {
		err = errors.Join(fmt.Errorf("cannot save the old bytes: %w", err), r.fs.RemoveAll(folder))
		os.Remove(filepath.Dir(folder)) // if it is empty
		return "", err
	}
	return folder, nil
}

func (r *Rebuilder) saveIn(ctx context.Context, folder string, outcomes []*Outcome) error {
	file, err := r.fs.Open(filepath.Join(folder, savedPages), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	reader, old := r.NewReader(), new(page.Page)
	defer reader.Close()
	list, perFile := index{Format: savedFormat, SystemID: r.Dir.Control.SystemID}, r.Dir.Control.SegmentBlocks
	var offset int64
	for _, o := range outcomes {
		if len(o.Blocks) == 0 {
			list.Runs = append(list.Runs, savedRun{File: r.Dir.ForkPath(o.Relation, o.Fork, 0), Offset: offset})
		}
		for _, block := range o.Blocks {
			n, err := reader.Read(ctx, o.ForkID, block, old)
			if err == nil && !old.IsZero() {
				_, err = file.WriteAt(ctx, old[:], offset)
			}
			if err != nil {
				return err
			}
			list.add(savedRun{r.Dir.ForkPath(o.Relation, o.Fork, uint32(block)/perFile), uint32(block) % perFile, 1, offset, int64(n)})
			if n > 0 {
				offset += page.Size
			}
		}
	}
	if err := file.Truncate(offset); err != nil {
		return err
	}
	r.fs.Touch(filepath.Join(folder, savedPages))
	if err := r.fs.Sync(ctx); err != nil {
		return err
	}
	text, err := json.MarshalIndent(list, "", "  ")
	if err != nil {
		return err
	}
	return r.fs.WriteFile(ctx, filepath.Join(folder, unfinishedName), append(text, '\n'))
}

func (x *index) add(next savedRun) {
	if n := len(x.Runs); n > 0 {
		last := &x.Runs[n-1]
		if last.File == next.File && last.Block+last.Blocks == next.Block && (last.Bytes == int64(last.Blocks)*page.Size || next.Bytes == 0) {
			last.Blocks, last.Bytes = last.Blocks+1, last.Bytes+next.Bytes
			return
		}
	}
	x.Runs = append(x.Runs, next)
}

func (r *Rebuilder) finish(ctx context.Context, folder string) error {
	return r.fs.Rename(ctx, filepath.Join(folder, unfinishedName), filepath.Join(folder, savedIndex))
}

// Interrupted reports whether a run was stopped while it wrote to a directory.
func Interrupted(dir *datadir.Dir) bool {
	entries, _ := os.ReadDir(dir.Join(savedFolder))
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return dir.Has(filepath.Join(savedFolder, e.Name(), unfinishedName)) })
}

// Unfinished is the work of earlier runs that were stopped while they wrote.
type Unfinished struct {
	// Suspects may be torn in a way that no check shows.
	Suspects []Suspect
	Folders  []string
}

// Unfinished reads their indexes. It leaves out files that are absent: they have been
// dropped since, or are as missing as they were.
func (r *Rebuilder) Unfinished(ctx context.Context) (u Unfinished, _ error) {
	entries, err := os.ReadDir(r.Dir.Join(savedFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return u, err
	}
	perFile := uint64(r.Dir.Control.SegmentBlocks)
	for _, entry := range entries {
		folder := r.Dir.Join(savedFolder, entry.Name())
		path := filepath.Join(folder, unfinishedName)
		text, err := r.fs.ReadFile(ctx, path)
		if errors.Is(err, fs.ErrNotExist) || !entry.IsDir() {
			continue
		} else if err != nil {
			return u, err
		}
		var list index
		bad := fmt.Errorf("%s is damaged or from a newer pgahead: finish that repair with the pgahead that began it, or move its folder away", path)
		if json.Unmarshal(text, &list) != nil || list.Format != savedFormat || list.SystemID != r.Dir.Control.SystemID {
			return u, bad
		}
		for _, run := range list.Runs {
			rel, fork, segment, ok := datadir.ParsePath(run.File)
			first := uint64(segment)*perFile + uint64(run.Block)
			if !ok || uint64(run.Block)+uint64(run.Blocks) > perFile || first+uint64(run.Blocks) >= uint64(ToEnd) {
				return u, bad
			}
			for n := page.Number(first); n < page.Number(first)+page.Number(run.Blocks) && r.Dir.Has(r.Dir.ForkPath(rel, fork, 0)); n++ {
				u.Suspects = append(u.Suspects, Suspect{ForkID: effect.ForkID{Relation: rel, Fork: fork}, First: n, End: n + 1, Reason: "an earlier repair was stopped while it wrote"})
			}
		}
		u.Folders = append(u.Folders, folder)
	}
	return u, nil
}

// Finish marks the earlier runs as finished, once all their suspects have been written or
// found sound. What those runs wrote may not be durable yet.
func (r *Rebuilder) Finish(ctx context.Context, u Unfinished) error {
	for _, s := range u.Suspects {
		r.fs.Touch(r.files.Locate(s.ForkID, s.First))
	}
	if err := r.fs.Sync(ctx); err != nil {
		return err
	}
	for _, folder := range u.Folders {
		if err := r.finish(ctx, folder); err != nil {
			return err
		}
	}
	return nil
}
