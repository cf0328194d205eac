package waltool

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/walsource"
)

// OpenRepository is like Open for the WAL in a backup repository.
func OpenRepository(ctx context.Context, archive repo.Archive, opt Options) (*Log, error) {
	opt.poll = repositoryPoll
	return await(ctx, archive.String(), opt, func(opt Options) (*Log, error) { return openRepository(ctx, archive, opt) })
}

func openRepository(ctx context.Context, archive repo.Archive, opt Options) (*Log, error) {
	found, err := archive.List(ctx, "")
	if err != nil {
		return nil, err
	}
	l := &Log{opt: opt, dir: archive.String(), compressed: true, partials: map[string]bool{}}
	var segments []repo.WALFile
	for _, f := range found {
		if tli, ok := timeline.ParseName(f.Name); ok {
			l.histories = append(l.histories, tli)
		} else if segments = append(segments, f); f.Partial {
			l.partials[f.Place] = true
		}
	}
	if len(segments) == 0 {
		return nil, fmt.Errorf("%s %w yet: check that the server archives there", l.dir, errNoSegment)
	}
	if err := l.identifyStored(ctx, archive, segments); err != nil {
		return nil, err
	}
	for _, f := range segments {
		if tli, start, ok := l.size.ParseName(f.Name); ok {
			l.files = append(l.files, file{tli, start})
		} else {
			l.strange = append(l.strange, walsource.File{Path: f.Place, Name: f.Name}) // no segment of this size has that number
		}
	}
	if l.files, l.histories = slices.Compact(l.files), slices.Compact(l.histories); len(l.files) == 0 {
		return nil, l.strange[0].NotUnderstood()
	}
	l.source = walsource.OpenRepository(archive, l.size, opt.Start, opt.sourceOptions())
	return l, nil
}

// identifyStored is identify for a repository.
func (l *Log) identifyStored(ctx context.Context, archive repo.Archive, segments []repo.WALFile) error {
	var (
		e       election
		damaged error // the first
	)
	for _, f := range segments {
		h, err := storedHeader(ctx, archive, f)
		if err != nil && !IsDamage(err) {
			return err
		}
		if damaged = cmp.Or(damaged, err); e.vote(h) {
			break
		}
	}
	if l.cluster = e.best; e.voters > 0 {
		return nil
	}
	return cmp.Or(damaged, notWAL(segments[0].Place))
}

// storedHeader returns nil for a segment that ends within its first page header.
func storedHeader(ctx context.Context, archive repo.Archive, f repo.WALFile) (walfmt.Header, error) {
	content, err := walsource.OpenStored(ctx, archive, f)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	head, err := io.ReadAll(io.LimitReader(content, walfmt.LongHeaderSize))
	if len(head) < walfmt.LongHeaderSize {
		return nil, err
	}
	return head, nil
}
