package pgbackrest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
)

// A batch is neighbouring files that are fetched with one request, and kept in memory.
// These limits bound that memory, and leave work for every job.
const (
	batchStored = 1 << 20
	batchPlain  = 8 << 20
	batchFiles  = 256
	batchOlder  = 2 << 20 // of its files' blocks in older backups
)

// An object of this size is not asked for until it can be read: its connection would
// idle for long, and one delay is little beside its transfer.
const largeObject = 64 << 20

// gap returns how many unwanted bytes are cheaper to read than to skip with another request.
func gap(store blob.Store) int64 {
	if store.Remote() {
		return 256 << 10
	}
	return 16 << 10
}

// A task is a batch, or one file that is streamed.
type task struct {
	files []*entry
	size  int64  // of their content
	span  extent // of a batch that has bytes
}

// A task holds at most about taskMemory of stored bytes, and a light one a quarter of that.
const (
	taskMemory  = 4 << 20
	usualWeight = 4
)

// tasksAhead is how many tasks beyond the jobs fetch their bytes while they wait for a turn.
func tasksAhead(store blob.Store, memory int64) int {
	if !store.Remote() {
		return 2
	} else if memory == 0 {
		return requestsAtOnce
	}
	return int(min(requestsAtOnce, memory/taskMemory))
}

// weight lets more tasks be under way if they are small, and so are mostly waiting.
func (t task) weight() int64 {
	// Gaps are read too, between the older blocks of a batch's files.
	drawsOnOlder := func(e *entry) bool { return e.mapSize != 0 && e.reference != 0 }
	if t.size < chunkSize && (len(t.files) == 1 || !slices.ContainsFunc(t.files, drawsOnOlder)) {
		return 1
	}
	return usualWeight
}

func (e *entry) public() repo.Entry { return repo.Entry{Path: e.path, Mode: e.mode, Size: e.size} }

func (b *backupSet) Walk(ctx context.Context, v repo.Visitor) error {
	var wanted []*entry
	for i := range b.entries {
		e := &b.entries[i]
		if want, err := v.Want(e.public()); err != nil {
			return err
		} else if want && !e.mode.IsDir() {
			wanted = append(wanted, e)
		}
	}
	w := &walker{backupSet: b, visitor: v, turns: make(chan struct{}, max(1, v.Jobs))}
	g, running := errgroup.WithContext(ctx)
	room := semaphore.NewWeighted(int64(cap(w.turns)+b.ahead) * usualWeight)
	for _, t := range b.plan(wanted) {
		if room.Acquire(running, t.weight()) != nil {
			break
		}
		g.Go(func() error {
			defer room.Release(t.weight())
			return w.run(running, t)
		})
	}
	return cmp.Or(g.Wait(), ctx.Err())
}

// plan makes tasks of files, the largest first, so that none is left to run alone.
func (b *backupSet) plan(files []*entry) []task {
	slices.SortFunc(files, func(x, y *entry) int {
		return cmp.Or(cmp.Compare(min(x.size, 1), min(y.size, 1)), cmp.Compare(x.reference, y.reference),
			cmp.Compare(x.bundle, y.bundle), cmp.Compare(x.offset, y.offset))
	})
	var tasks []task
	for len(files) > 0 {
		t := b.nextTask(files)
		tasks, files = append(tasks, t), files[len(t.files):]
	}
	slices.SortStableFunc(tasks, func(x, y task) int { return cmp.Compare(y.size, x.size) })
	return tasks
}

func (b *backupSet) nextTask(files []*entry) task {
	t := task{files: files[:1], size: files[0].size}
	if t.size == 0 {
		for len(t.files) < min(len(files), batchFiles) && files[len(t.files)].size == 0 {
			t.files = files[:len(t.files)+1]
		}
		return t
	}
	first := b.extent(files[0])
	if first.length == blob.ToEnd || first.length > batchStored {
		return t
	}
	t.span = first
	for _, e := range files[1:min(len(files), batchFiles)] {
		span, near := t.span.join(b.extent(e), gap(b.store))
		if !near || span.length > batchStored || t.size+e.size > batchPlain {
			break
		}
		t = task{files[:len(t.files)+1], t.size + e.size, span}
	}
	return t
}

type walker struct {
	*backupSet
	visitor repo.Visitor
	turns   chan struct{} // holds a token for each task that may call Read
	damaged sync.Mutex
}

func (w *walker) run(ctx context.Context, t task) error {
	var c cache
	defer func() { c.release() }()
	if t.span.length > 0 {
		if err := c.load(ctx, w.store, t.span); err != nil {
			return err
		}
		if err := c.load(ctx, w.store, w.olderBlocks(t.files, c)...); err != nil {
			return err
		}
	}
	var first io.ReadCloser
	if t.files[0].stored < largeObject && t.size < 4*largeObject {
		first = w.open(ctx, t.files[0], c)
		defer first.Close()
	}
	select {
	case w.turns <- struct{}{}:
		defer func() { <-w.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for i, e := range t.files {
		content := first
		if i > 0 || first == nil {
			content = w.open(ctx, e, c)
		}
		if err := w.read(ctx, e, content); err != nil {
			return err
		}
	}
	return nil
}

// open returns a file's content, which may be closed twice. Trouble shows when it is
// read, so that the visitor knows which file it is about.
func (w *walker) open(ctx context.Context, e *entry, c cache) io.ReadCloser {
	switch {
	case e.size == 0:
		return failing(io.EOF)
	case e.mapSize != 0:
		return w.openBlocks(ctx, e, c)
	}
	return w.openWhole(ctx, e, c)
}

func (w *walker) read(ctx context.Context, e *entry, content io.ReadCloser) error {
	defer content.Close()
	if err := ctx.Err(); err != nil {
		return err
	}
	err := w.visitor.Read(ctx, e.public(), content)
	if damage, ok := errors.AsType[*repo.DamageError](err); ok && w.visitor.Damaged != nil {
		w.damaged.Lock()
		defer w.damaged.Unlock()
		w.visitor.Damaged(damage)
		return nil
	}
	return err
}
