package fileset

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/internal/repo"
)

// SmallFile is the size up to which a file of a stream is held in memory, so that the
// stream can go on while the file is worked on.
const SmallFile = 1 << 20

var smallBuffers = sync.Pool{New: func() any { return new([SmallFile]byte) }}

// Walk is repo.Backup's Walk for a source.
func Walk(ctx context.Context, s Source, v repo.Visitor) error {
	return Worker{
		Jobs:    v.Jobs,
		Damaged: v.Damaged,
		Want:    func(f File) (bool, error) { return v.Want(f.Entry) },
		Do: func(ctx context.Context, f File) error {
			content, err := f.Content(ctx)
			if err != nil {
				return err
			}
			defer content.Close()
			if err := v.Read(ctx, f.Entry, content); err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, content) // the checks are at the end
			return err
		},
	}.Run(ctx, s)
}

// Worker is like repo.Visitor, but sees Files.
type Worker struct {
	Want    func(File) (bool, error)
	Do      func(context.Context, File) error
	Jobs    int
	Damaged func(*repo.DamageError)
}

type run struct {
	Worker
	group *errgroup.Group
	slots chan struct{}
	mu    sync.Mutex // over Want and Damaged
}

// Run gives the worker the files of a source.
func (w Worker) Run(ctx context.Context, s Source) error {
	group, ctx := errgroup.WithContext(ctx)
	r := &run{Worker: w, group: group, slots: make(chan struct{}, max(w.Jobs, 1))}
	group.Go(func() error {
		return r.excuse(s(ctx, cap(r.slots), func(f File) error { return r.take(ctx, f) }))
	})
	return group.Wait()
}

// excuse hands damage to the worker, if that wants to go on after it.
func (r *run) excuse(err error) error {
	damage, ok := errors.AsType[*repo.DamageError](err)
	if !ok || r.Damaged == nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Damaged(damage)
	return nil
}

func (r *run) take(ctx context.Context, f File) error {
	if err := ctx.Err(); err != nil {
		return err
	} else if f.Problem != nil {
		return r.excuse(f.Problem)
	}
	r.mu.Lock()
	wanted, err := r.Want(f)
	r.mu.Unlock()
	if err != nil || !wanted || f.Mode.IsDir() {
		return err
	}
	select {
	case r.slots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	do := func() error {
		defer func() { <-r.slots }()
		return r.excuse(r.Do(ctx, f))
	}
	switch {
	case f.Stream == nil:
		r.group.Go(do)
	case f.StoredSize > SmallFile:
		return do()
	default:
		buffer := smallBuffers.Get().(*[SmallFile]byte)
		if _, err := io.ReadFull(f.Stream, buffer[:f.StoredSize]); err != nil {
			<-r.slots
			return r.excuse(repo.Blame(f.Object, err))
		}
		f.Stream = bytes.NewReader(buffer[:f.StoredSize])
		r.group.Go(func() error {
			defer smallBuffers.Put(buffer)
			return do()
		})
	}
	return nil
}

// Whole returns the source, with a Problem for each file that comes twice and for each
// of the required files that does not come. The place is the backup's, for messages.
func (s Source) Whole(place string, required ...string) Source {
	return func(ctx context.Context, jobs int, yield func(File) error) error {
		var mu sync.Mutex
		isDir := map[string]bool{}
		err := s(ctx, jobs, func(f File) error {
			if f.Problem != nil {
				return yield(f)
			}
			mu.Lock()
			wasDir, again := isDir[f.Path]
			isDir[f.Path] = f.Mode.IsDir()
			count := len(isDir)
			mu.Unlock()
			switch {
			case count > repo.MaxFiles:
				return repo.Damaged(place, "holds more than the limit of %d files", repo.MaxFiles)
			case !again:
				return yield(f)
			case wasDir && f.Mode.IsDir():
				return nil
			}
			return yield(Damaged(place, "holds %q twice", f.Path))
		})
		for _, path := range required {
			if dir, found := isDir[path]; err == nil && (dir || !found) {
				err = yield(Damaged(place, "lacks %s", path))
			}
		}
		return err
	}
}
