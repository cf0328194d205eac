package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

const (
	defaultSpoolSize = 512 << 20
	retryPause       = 100 * time.Millisecond
	probeInterval    = 30 * time.Second // between probes for a gap, when following
	serialProbes     = 3
	parallelProbes   = 8
)

// command is the source that OpenCommand returns. Only its caller's goroutine
// touches it; a fetch in the background touches nothing but its own result.
type command struct {
	template string
	size     wal.SegmentSize
	opts     Options
	shell    *shell
	spool    *spool
	pace     pace

	ahead   map[segmentID]*fetch // started, and not asked for yet
	current *fetch               // what Open returned last
	probed  time.Time

	ctx     context.Context // of the background work
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// fetch is one run of the command.
type fetch struct {
	name    string
	crowded bool // another ran at the same time
	done    chan struct{}
	err     error
}

func (f *fetch) finished() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (f *fetch) wait(ctx context.Context) error {
	select {
	case <-f.done:
		return f.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// OpenCommand returns a source that runs a restore_command, several times at
// once to fetch ahead. No failure counts until the command has failed again for
// that file with no other running.
//
// The file at a returned Segment.Path stays until Open succeeds for another
// segment, or until Close. The caller may open or link it until then, but must
// not change or rename it.
func OpenCommand(restoreCommand, dataDir string, size wal.SegmentSize, opts Options) (Source, error) {
	if strings.TrimSpace(restoreCommand) == "" {
		return nil, errors.New("restore_command is empty: set it to a command that copies the file %f to the path %p")
	}
	c := &command{template: restoreCommand, size: size, opts: opts, ahead: map[segmentID]*fetch{}}
	c.pace = pace{limit: max(1, cmp.Or(opts.Fetches, min(max(defaultSpoolSize/int(size), 2), 32)))}
	var err error
	if c.spool, err = newSpool(dataDir, opts.Spool); err != nil {
		return nil, err
	}
	if c.shell, err = newShell(dataDir); err != nil {
		c.spool.remove()
		return nil, err
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c, nil
}

func (c *command) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	id := segmentID{tli, start}
	name := c.size.Name(tli, start)
	if c.current != nil && c.current.name == name {
		return wal.Segment{Path: c.spool.file(name)}, nil
	}
	if c.current != nil && name < c.current.name {
		c.abandon()
	}
	f, err := c.obtain(ctx, c.ahead[id], func() *fetch { return c.startSegment(id) })
	if ctx.Err() != nil {
		return wal.Segment{}, ctx.Err()
	}
	delete(c.ahead, id)
	if err != nil {
		c.pace.miss()
		if c.opts.Follow && isShort(err) {
			err = absentError(name + " is not complete yet")
		}
		return wal.Segment{}, err
	}
	if c.current != nil {
		os.Remove(c.spool.file(c.current.name))
	}
	c.current = f
	c.pace.hit(f.crowded)
	if err := c.dropBehind(ctx, id); err != nil {
		return wal.Segment{}, err
	}
	c.lookAhead(id)
	return wal.Segment{Path: c.spool.file(name)}, nil
}

// obtain waits for early, a fetch made ahead of need, if there is one. Failing
// that it runs the command alone: twice, unless a miss is what it expects.
func (c *command) obtain(ctx context.Context, early *fetch, start func() *fetch) (*fetch, error) {
	if early != nil && early.wait(ctx) == nil {
		return early, nil
	}
	if err := c.drain(ctx); err != nil {
		return nil, err
	}
	f := start()
	err := f.wait(ctx)
	if err == nil && early != nil && early.crowded && !c.opts.Follow {
		c.pace.collide()
		c.warn("restore_command failed for %s beside other fetches and worked alone, so it now runs one at a time: %v", f.name, early.err)
	}
	if c.opts.Follow || !isAbsent(err) && !isShort(err) {
		return f, err
	}
	time.Sleep(retryPause)
	first := err
	f = start()
	if err = f.wait(ctx); err == nil {
		c.warn("restore_command worked for %s only at the second try: %v", f.name, first)
	}
	return f, err
}

func (c *command) warn(format string, args ...any) {
	if c.opts.Warn != nil {
		c.opts.Warn(fmt.Sprintf(format, args...))
	}
}

// drain waits until no command runs.
func (c *command) drain(ctx context.Context) error {
	for _, f := range c.ahead {
		f.wait(ctx)
	}
	return ctx.Err()
}

// abandon ends the fetches ahead. A caller that turns back has no use for them,
// and must not wait behind one that hangs.
func (c *command) abandon() {
	c.stop()
	c.workers.Wait()
	for _, f := range c.ahead {
		os.Remove(c.spool.file(f.name))
	}
	clear(c.ahead)
	c.ctx, c.stop = context.WithCancel(context.Background())
}

// dropBehind deletes what a reader now at id will not ask for.
func (c *command) dropBehind(ctx context.Context, id segmentID) error {
	for other, f := range c.ahead {
		if !other.within(max(c.pace.limit, parallelProbes), id, c.size) {
			if f.wait(ctx); ctx.Err() != nil {
				return ctx.Err()
			}
			os.Remove(c.spool.file(f.name))
			delete(c.ahead, other)
		}
	}
	return nil
}

// lookAhead starts the fetches that follow id, up to the first known miss.
func (c *command) lookAhead(id segmentID) {
	for i := 1; i <= c.pace.window; i++ {
		next := id.plus(i, c.size)
		if f := c.ahead[next]; f == nil {
			c.startSegment(next)
		} else if f.finished() && f.err != nil {
			return
		}
	}
}

func (c *command) startSegment(id segmentID) *fetch {
	name := c.size.Name(id.timeline, id.start)
	f := c.start(name, func(path string) error { return c.check(path, name, id.start) })
	c.ahead[id] = f
	return f
}

// start runs the command for one file in the background, and then check.
func (c *command) start(name string, check func(path string) error) *fetch {
	f := &fetch{name: name, done: make(chan struct{})}
	for _, other := range c.ahead {
		if !other.finished() {
			f.crowded, other.crowded = true, true
		}
	}
	restart := noRestartFile
	if c.opts.RestartFile != nil {
		restart = cmp.Or(c.opts.RestartFile(), restart)
	}
	if f.err = errors.Join(checkName(name), checkName(restart)); f.err != nil {
		close(f.done)
		return f
	}
	line := strings.NewReplacer("%%", "%", "%f", name, "%p", c.spool.given+"/"+name, "%r", restart).Replace(c.template)
	c.workers.Go(func() {
		defer close(f.done)
		path := c.spool.file(name)
		if f.err = verdict(name, c.shell.run(c.ctx, line)); f.err == nil {
			f.err = check(path)
		}
		if f.err != nil {
			os.Remove(path)
		}
	})
	return f
}

// verdict sorts a command's failure as the server does.
func verdict(name string, err error) error {
	switch failure, ok := errors.AsType[*CommandError](err); {
	case !ok:
		return err
	case failure.Fatal():
		return fmt.Errorf("cannot fetch %s: restore_command %w: mend the command and run again", name, err)
	default:
		return absentError(fmt.Sprintf("%s was not found: restore_command %v", name, err))
	}
}

// check looks at a segment that the command claims to have delivered. Commands
// that share a temporary file can swap their results without failing.
func (c *command) check(path, name string, start wal.LSN) error {
	head, length, err := readHead(path, walfmt.ShortHeaderSize)
	label := "the archive's " + name + ", as restore_command delivers it,"
	switch {
	case isAbsent(err):
		return nothingDelivered(name)
	case err != nil:
		return err
	case formatOf(head) != nil:
		return fmt.Errorf("%s is still compressed: make the command pass it through %s -dc", label, formatOf(head).program)
	case length != int64(c.size):
		return wrongSize(label, length, c.size)
	case !writtenFor(head, start):
		return &FileError{Path: label, Problem: fmt.Sprintf("begins with a page for %s and not %s", walfmt.Header(head).Address(), start)}
	}
	return nil
}

func nothingDelivered(name string) error {
	return absentError(name + " was not found: restore_command exited with status 0 but wrote nothing to %p")
}

// Later probes a few segments after start, unless it has fetched some already.
func (c *command) Later(ctx context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	id := segmentID{tli, start}
	if err := c.drain(ctx); err != nil {
		return nil, err
	}
	if found := c.fetchedAfter(id); len(found) > 0 || c.opts.Follow && time.Since(c.probed) < probeInterval {
		return found, nil
	}
	c.probed = time.Now()
	count, batch := serialProbes, 1
	if c.pace.sociable() {
		count, batch = parallelProbes, c.pace.limit
	}
	for i := 1; i <= count; i++ {
		if next := id.plus(i, c.size); c.current == nil || c.current.name != c.size.Name(tli, next.start) {
			c.startSegment(next)
		}
		if i%batch == 0 || i == count {
			if err := c.drain(ctx); err != nil {
				return nil, err
			}
		}
	}
	return c.fetchedAfter(id), nil
}

// fetchedAfter lists the segments after id that turned out to exist, whether
// sound or not. No command may be running.
func (c *command) fetchedAfter(id segmentID) []wal.LSN {
	var starts []wal.LSN
	for other, f := range c.ahead {
		_, damaged := errors.AsType[*FileError](f.err)
		// A command that leaves an empty file for every name says nothing by it.
		if other.timeline == id.timeline && other.start > id.start && (f.err == nil || damaged && !isShort(f.err)) {
			starts = append(starts, other.start)
		}
	}
	if c.current != nil {
		if tli, start, _ := c.size.ParseName(c.current.name); tli == id.timeline && start > id.start {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	return starts
}

func (c *command) ReadFile(ctx context.Context, name string) ([]byte, error) {
	var data []byte
	read := func(path string) error {
		f, err := os.Open(path)
		if isAbsent(err) {
			return nothingDelivered(name)
		} else if err != nil {
			return err
		}
		defer os.Remove(path)
		defer f.Close()
		// A pipeline such as `cat FILE | gunzip > %p` can succeed with nothing.
		if data, err = readSmall(name, f); err == nil && len(data) == 0 {
			return nothingDelivered(name)
		}
		return err
	}
	if _, err := c.obtain(ctx, nil, func() *fetch { return c.start(name, read) }); err != nil {
		return nil, err
	}
	return data, nil
}

func (c *command) Close() error {
	if c.ctx.Err() != nil {
		return nil
	}
	c.stop()
	c.workers.Wait()
	c.shell.close()
	return c.spool.remove()
}
