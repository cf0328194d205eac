package recoverybench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// A pristine is a generated cluster that is only ever copied.
type pristine struct {
	dir string
	census
}

// A census is the work that recovery cannot avoid.
type census struct {
	WALBytes int64 `json:"wal_bytes"`
	Records  int64 `json:"records"`
	Pages    int64 `json:"pages"` // that the WAL refers to, each counted once
}

func (p pristine) data() string       { return filepath.Join(p.dir, "data") }
func (p pristine) archive() string    { return filepath.Join(p.dir, "archive") }
func (p pristine) primary() string    { return filepath.Join(p.dir, "primary") }
func (p pristine) censusFile() string { return filepath.Join(p.dir, "census.json") }

// pristineIn names the copy that a recipe makes in a directory.
func pristineIn(dir string, pg pgserver.Install, r recipe) pristine {
	name := fmt.Sprintf("pgahead-%s-%s", pg, strings.Join(r.traits(), "-"))
	return pristine{dir: filepath.Join(dir, strings.ReplaceAll(name, " ", "-"))}
}

// load reports whether the copy exists, and reads its census.
func (p *pristine) load() bool {
	text, err := os.ReadFile(p.censusFile())
	return err == nil && json.Unmarshal(text, &p.census) == nil
}

// make generates the copy in the lab's scratch space and moves it into place,
// so that an interrupt leaves no part of one.
func (p *pristine) make(ctx context.Context, lab *bench.Lab, r recipe) (err error) {
	draft := pristine{dir: filepath.Join(lab.Host, "draft")}
	if err := pgserver.Mkdir(draft.dir); err != nil {
		return err
	}
	if err := r.generate(ctx, lab.Installs[0], draft); err != nil {
		return err
	}
	walDir := filepath.Join(draft.data(), "pg_wal")
	if r.workload.archived() {
		walDir = draft.archive()
	} else if r.workload == Standby {
		walDir = filepath.Join(draft.primary(), "pg_wal")
	}
	if p.census, err = takeCensus(ctx, draft.data(), walDir); err != nil {
		return err
	}
	text, _ := json.Marshal(p.census)
	if err := os.WriteFile(draft.censusFile(), text, 0o644); err != nil {
		return err
	}
	if err := bench.Sync(draft.dir); err != nil {
		return err
	}
	return os.Rename(draft.dir, p.dir)
}

func takeCensus(ctx context.Context, dataDir, walDir string) (c census, err error) {
	ctl, err := control.Read(dataDir)
	if err != nil {
		return c, err
	}
	engine, err := aio.New(aio.Config{})
	if err != nil {
		return c, err
	}
	defer engine.Close()
	reader, err := wal.NewReader(engine, wal.Dir(walDir, ctl.SegmentSize), wal.Options{
		Start: ctl.Copy.Redo, History: wal.History{{Timeline: ctl.Copy.Timeline}}, SegmentSize: ctl.SegmentSize,
	})
	if err != nil {
		return c, err
	}
	defer reader.Close()
	type key struct {
		fork   effect.ForkID
		number page.Number
	}
	pages := map[key]struct{}{}
	for {
		record, err := reader.Next(ctx)
		if err == io.EOF {
			return c, nil
		} else if err != nil {
			return c, err
		}
		for i := range record.Blocks {
			b := &record.Blocks[i]
			pages[key{effect.ForkOf(b), b.Number}] = struct{}{}
		}
		c = census{WALBytes: int64(record.End - ctl.Copy.Redo), Records: c.Records + 1, Pages: int64(len(pages))}
	}
}
