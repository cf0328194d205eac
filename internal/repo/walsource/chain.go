package walsource

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

type chain []Source

// Chain returns a source that asks the given ones in turn. The first whole
// segment wins, and failing that the partial one that holds the most WAL. An
// error other than absence ends the search. Closing it closes them all.
//
// The last source is taken for pg_wal. Its copy also wins over a whole segment
// that it continues, since some tools pad a partial one and call it whole.
func Chain(sources ...Source) Source { return chain(sources) }

func (c chain) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	var (
		partial []Source
		first   wal.Segment // of the partial ones
		misses  []string
	)
	for i, src := range c {
		segment, err := src.Open(ctx, tli, start)
		switch {
		case isAbsent(err):
			misses = append(misses, err.Error())
		case err != nil:
			discard(first)
			return segment, err
		case !segment.Partial:
			discard(first)
			return c[i:].outgrowing(ctx, segment, segmentID{tli, start})
		case len(partial) == 0:
			partial, first = append(partial, src), segment
		default:
			partial = append(partial, src)
			discard(segment)
		}
	}
	switch len(partial) {
	case 0:
		return wal.Segment{}, absentError(strings.Join(misses, "; "))
	case 1:
		return first, nil
	}
	discard(first)
	return longest(ctx, partial, segmentID{tli, start})
}

// outgrowing returns the last source's copy if that continues whole, which is the
// first source's, and otherwise whole.
func (c chain) outgrowing(ctx context.Context, whole wal.Segment, id segmentID) (wal.Segment, error) {
	if len(c) == 1 {
		return whole, nil
	}
	local, err := c[len(c)-1].Open(ctx, id.timeline, id.start)
	switch {
	case err != nil || local.Content != nil:
	case whole.Content == nil && continues(local.Path, whole.Path, id.start):
		return local, nil
	case whole.Content != nil && local.Partial && writtenFor(PeekHeader(&local), id.start):
		discard(whole)
		return longest(ctx, []Source{c[0], c[len(c)-1]}, id)
	}
	discard(local)
	return whole, nil
}

func discard(s wal.Segment) {
	if s.Content != nil {
		s.Content.Close()
	}
}

// longest opens the copy that holds the most; the earliest, among equals.
func longest(ctx context.Context, sources []Source, id segmentID) (wal.Segment, error) {
	var best Source
	most := int64(-1)
	for _, src := range sources {
		segment, err := src.Open(ctx, id.timeline, id.start)
		if err != nil {
			return segment, err
		}
		n, err := Extent(segment, id.start)
		if err != nil {
			return wal.Segment{}, err
		}
		if n > most {
			best, most = src, n
		}
	}
	return best.Open(ctx, id.timeline, id.start)
}

func (c chain) Later(ctx context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	var all []wal.LSN
	for _, src := range c {
		starts, err := src.Later(ctx, tli, start)
		if err != nil {
			return nil, err
		}
		all = append(all, starts...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

func (c chain) ReadFile(ctx context.Context, name string) ([]byte, error) {
	for _, src := range c {
		if data, err := src.ReadFile(ctx, name); !isAbsent(err) {
			return data, err
		}
	}
	return nil, absentError(name + " was not found")
}

func (c chain) Close() error {
	var errs []error
	for _, src := range c {
		errs = append(errs, src.Close())
	}
	return errors.Join(errs...)
}
