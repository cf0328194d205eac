// Package diff compares two data directories under the promise that recovery
// makes: the same bytes as PostgreSQL's own, with no masks.
//
// It compares byte for byte the main, visibility-map and init forks, relation
// maps, pg_xact, pg_multixact, pg_commit_ts, pg_twophase and
// pg_logical/mappings; by presence, databases and tablespaces; and by value,
// replication origins and the counters in pg_control. Free space maps may
// differ, but their pages must be valid.
//
// A directory that a server has not opened and shut down since its recovery is
// compared as it will be afterwards: see opening.go for the few things that
// change. Nothing is written.
package diff

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
)

// ErrRefused matches an error that came before any comparing.
var ErrRefused = errors.New("cannot compare")

// Options tune a comparison. The zero value is fine.
type Options struct {
	Engine *aio.Engine // nil starts one with the default settings
	Jobs   int         // files read at once; 0 is the number of CPUs
	// Progress, if set, gets the bytes read so far and in all, from any goroutine.
	Progress func(done, total int64)
}

// Kind says how a file differs.
type Kind string

// The kinds of difference.
const (
	Content    Kind = "content"
	Length     Kind = "length"
	OnlyFirst  Kind = "only_first"
	OnlySecond Kind = "only_second"
	Value      Kind = "value"   // of a counter or a replication origin
	Invalid    Kind = "invalid" // a bad page in a free space map
)

// Difference is one way in which one file differs.
type Difference struct {
	File string `json:"file"` // relative to the data directories
	Kind Kind   `json:"kind"`
	// Block counts 8 kB blocks from the file's start, and Byte from the block's.
	// They give the first place that differs, or are nil.
	Block  *int64 `json:"block,omitempty"`
	Byte   *int64 `json:"byte,omitempty"`
	Reason string `json:"reason"`
}

// String spells d on one line.
func (d Difference) String() string {
	place := d.File
	if d.Block != nil {
		place += fmt.Sprintf(", block %d", *d.Block)
	}
	if d.Byte != nil {
		place += fmt.Sprintf(", byte %d", *d.Byte)
	}
	return place + ": " + d.Reason
}

// Result is what a comparison found.
type Result struct {
	Differences []Difference `json:"differences"` // in order of file
	Files       int          `json:"files"`       // compared byte for byte
	Bytes       int64        `json:"bytes"`       // in those files, on one side
	// Unopened names the directories that were compared as they will be once a
	// server has opened them. If it is empty, nothing was allowed for.
	Unopened []string `json:"unopened"`
	// Skipped names the stray and temporary files among the relations.
	Skipped []string `json:"skipped"`
	// Shared names the tablespaces that both directories link to the same
	// place, where no difference can show.
	Shared []string `json:"shared"`
}

// Err returns nil if there is no difference, else an error that lists the first few.
func (r Result) Err() error {
	const most = 20
	if len(r.Differences) == 0 {
		return nil
	}
	var list strings.Builder
	for _, d := range r.Differences[:min(most, len(r.Differences))] {
		list.WriteString("\n  " + d.String())
	}
	return fmt.Errorf("the directories differ (%d in all):%s", len(r.Differences), &list)
}

// Run compares two stopped data directories. Differences are no error.
func Run(ctx context.Context, first, second string, o Options) (Result, error) {
	r, err := newReader(o)
	if err != nil {
		return Result{}, err
	}
	defer r.close()
	a, b, err := openPair(ctx, r.engine, first, second)
	if err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	result := summarize(a, b)
	paths := sortedKeys(a.items, b.items)
	for _, path := range paths {
		x, y := a.items[path], b.items[path]
		r.total += cost(x, y)
		if x != nil && y != nil && x.kind == bytesItem {
			result.Files++
			result.Bytes += min(x.size, y.size)
		}
	}
	found := make([][]Difference, len(paths))
	err = r.each(ctx, len(paths), func(ctx context.Context, w *worker, i int) (err error) {
		found[i], err = w.compare(ctx, paths[i], a.items[paths[i]], b.items[paths[i]])
		return err
	})
	result.Differences = append([]Difference{}, slices.Concat(found...)...)
	return result, err
}

func openPair(ctx context.Context, engine *aio.Engine, first, second string) (a, b *view, err error) {
	if a, err = openView(first); err != nil {
		return nil, nil, err
	}
	if b, err = openView(second); err != nil {
		return nil, nil, err
	}
	if x, y := a.dir.Control.Version, b.dir.Control.Version; x != y {
		return nil, nil, fmt.Errorf("%s is from PostgreSQL %d and %s from %d", a.dir.Path, x, b.dir.Path, y)
	}
	strict := a.opened() && b.opened()
	if err := a.load(ctx, engine, strict); err != nil {
		return nil, nil, err
	}
	return a, b, b.load(ctx, engine, strict)
}

func summarize(a, b *view) Result {
	result := Result{Unopened: []string{}, Skipped: []string{}, Shared: []string{}}
	for _, v := range []*view{a, b} {
		if !v.opened() {
			result.Unopened = append(result.Unopened, v.dir.Path)
		}
		result.Skipped = append(result.Skipped, v.listing.Skipped...)
	}
	slices.Sort(result.Skipped)
	result.Skipped = slices.Compact(result.Skipped)
	for _, oid := range a.listing.Tablespaces {
		link := datadir.TablespaceLink(oid)
		x, _ := os.Stat(a.dir.Join(link))
		y, _ := os.Stat(b.dir.Join(link))
		if os.SameFile(x, y) {
			result.Shared = append(result.Shared, link)
		}
	}
	return result
}

func sortedKeys[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
