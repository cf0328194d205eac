package walsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pgahead/pgahead/wal"
)

const (
	defaultAheadSize = 512 << 20
	retryPause       = 100 * time.Millisecond
	probeInterval    = 30 * time.Second // between probes for a gap, when following
	serialProbes     = 3
	parallelProbes   = 8
)

// Command is a source that runs a restore_command. Three facts shape it:
//
//   - A fetch may take the file out of the archive. So each is held in a spool
//     until it is known not to be needed, or not to be the only copy.
//   - A command has no agreed way to say "absent". So that is learnt from names
//     that cannot exist, and other failures are compared with it.
//   - A command may not bear running beside itself. So no failure counts until it
//     has happened again with no other fetch running.
//
// A path that it returns is good until the next call. The caller may open or link
// the file, but must not change or rename it.
type Command struct {
	template string
	dataDir  string
	size     wal.SegmentSize
	opts     Options
	shell    *shell // nil until the first fetch
	store    *store
	pace     pace
	lesson   lesson
	consumed *consumedList

	running []*fetch
	fresh   map[string]*fetch // delivered, and not asked for yet
	failed  map[string]*fetch // the last failure of each name that is not held
	started int
	slowest time.Duration // of the deliveries, and the first trial
	wanted  string        // what the caller is waiting for
	opened  string        // the segment that Open returned last
	probed  time.Time

	harmless  bool   // a tool that is known never to consume
	consumes  bool   // a delivered file was gone at a second fetch
	witness   string // a segment that was still there at a second fetch
	delivered bool
	crowded   bool // by the last measure
	squeezed  bool // the volume has been nearly full since the last Release
	tidied    bool
	closed    bool

	ctx  context.Context // of the running commands
	stop context.CancelFunc
}

// OpenCommand returns a source that runs a restore_command, several times at
// once to fetch ahead. It runs and writes nothing until it is asked for a file.
func OpenCommand(restoreCommand, dataDir string, size wal.SegmentSize, opts Options) (*Command, error) {
	if strings.TrimSpace(restoreCommand) == "" {
		return nil, errors.New("restore_command is empty: set it to a command that copies the file %f to the path %p")
	}
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return nil, err
	}
	walDir := filepath.Join(dataDir, "pg_wal")
	c := &Command{
		template: restoreCommand, dataDir: dataDir, size: size, opts: opts,
		store: newStore(walDir, size, opts), consumed: readConsumed(walDir),
		pace:  pace{limit: max(1, cmp.Or(opts.Fetches, min(max(defaultAheadSize/int(size), 2), 32)))},
		fresh: map[string]*fetch{}, failed: map[string]*fetch{}, harmless: neverConsumes(restoreCommand),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c, nil
}

// prepare does what must precede the first fetch.
func (c *Command) prepare(ctx context.Context) (err error) {
	if c.closed {
		return errors.New("restore_command's source is closed")
	}
	if c.store.spool == nil {
		if c.store.spool, err = newSpool(c.store.walDir); err != nil {
			return err
		}
		c.store.adopt()
	}
	if c.shell == nil {
		if c.shell, err = newShell(c.dataDir); err != nil {
			return err
		}
		if c.opts.Fetches == 0 {
			c.deferToTool(ctx)
		}
	}
	c.collect(ctx)
	return c.learn(ctx)
}

func (c *Command) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	name := c.size.Name(tli, start)
	c.collect(ctx)
	if name < c.opened && c.store.held[name] == nil && c.fetching(name) == nil {
		c.abandon(ctx) // a caller that turns back must not wait behind a fetch that hangs
	}
	path, err := c.get(ctx, name, c.insist)
	if err != nil {
		c.pace.miss()
		if c.opts.Follow && isShort(err) {
			err = absentError(name + " is not complete yet")
		}
		return wal.Segment{}, err
	}
	c.opened = name
	if f := c.fresh[name]; f != nil {
		delete(c.fresh, name)
		c.pace.hit(f.crowded)
		if err := c.shedBehind(ctx, name); err != nil {
			return wal.Segment{}, err
		}
		c.lookAhead(segmentID{tli, start})
	}
	c.measure()
	return wal.Segment{Path: path}, nil
}

// Probe returns the path of any file, such as NAME.partial, after at most one try.
func (c *Command) Probe(ctx context.Context, name string) (path string, err error) {
	return c.get(ctx, name, func(ctx context.Context, name string) (*fetch, error) {
		if err := c.drain(ctx); err != nil || c.store.held[name] != nil {
			return nil, err
		}
		return c.alone(ctx, name, false)
	})
}

func (c *Command) ReadFile(ctx context.Context, name string) ([]byte, error) {
	path, err := c.get(ctx, name, c.insist)
	if err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the fetched %s: %v", name, err)
	}
	defer f.Close()
	return readSmall(name, f)
}

// get returns the path of a file, which it has try fetch unless it is held.
func (c *Command) get(ctx context.Context, name string, try func(context.Context, string) (*fetch, error)) (string, error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	c.wanted = name
	defer func() { c.wanted = "" }()
	c.consumed.ask(name)
	if c.store.held[name] == nil {
		if err := c.prepare(ctx); err != nil {
			return "", err
		}
		f, err := try(ctx, name)
		if err != nil {
			return "", err
		}
		if c.store.held[name] == nil && !c.useSpare(ctx, f) {
			f.asked = true
			return "", f.err
		}
	}
	if c.fresh[name] != nil {
		if err := c.vet(ctx, name); err != nil {
			return "", err
		}
		if err := c.review(ctx, name, false); err != nil {
			return "", err
		}
	}
	return c.store.held[name].path, nil
}

// useSpare lets a sound remnant stand in for a file that the command has lost.
func (c *Command) useSpare(ctx context.Context, f *fetch) bool {
	r, ok := c.store.spare(f.name)
	if !ok || slices.Contains(f.left, r) {
		return false
	}
	c.store.hold(f.name, r.path)
	delete(c.failed, f.name)
	c.rescue(ctx, f.name, false)
	return true
}

// insist waits for a fetch made ahead of need, if there is one. Failing that it
// runs the command alone: twice, unless a miss is what it expects.
func (c *Command) insist(ctx context.Context, name string) (*fetch, error) {
	if f := c.fetching(name); f != nil {
		if err := c.wait(ctx, f); err != nil {
			return nil, err
		}
	}
	if c.store.held[name] != nil {
		return nil, nil
	}
	early := c.failed[name]
	f, err := c.alone(ctx, name, false)
	switch {
	case err != nil:
		return nil, err
	case f.err != nil:
		return c.retry(ctx, f)
	case early != nil && early.crowded && !early.asked && !c.opts.Follow:
		c.pace.collide()
		c.opts.warn("restore_command failed for %s beside other fetches and worked alone, so it now runs one at a time: %v", name, early.err)
	}
	return f, nil
}

// retry repeats a failed fetch if the failure may pass, or to learn whether what
// it left is the only copy. It returns the fetch that counts.
func (c *Command) retry(ctx context.Context, f *fetch) (*fetch, error) {
	name, mayPass := f.name, isAbsent(f.err) || isShort(f.err)
	switch {
	case mayPass && c.opts.Follow, !mayPass && len(c.store.remains[name]) == 0:
		return f, nil
	case !isHistory(name) || !c.lesson.matches(f):
		time.Sleep(retryPause)
	}
	second, err := c.alone(ctx, name, false)
	switch {
	case err != nil:
		return nil, err
	case second.err == nil:
		c.opts.warn("restore_command worked for %s only at the second try: %v", name, f.err)
	case isAbsent(second.err) && len(c.store.remains[name]) > 0 && len(f.left) > 0:
		// The first try took the file, so the second says nothing about it.
		c.failed[name], f.left = f, nil
		return f, nil
	}
	return second, nil
}

// mayOverlap reports whether fetches can run ahead without risk to the only copy.
func (c *Command) mayOverlap() bool { return c.harmless || c.witness != "" && !c.consumes }

// lookAhead starts the fetches that follow id, up to the first known miss.
func (c *Command) lookAhead(id segmentID) {
	if !c.mayOverlap() || c.tidied {
		return
	}
	room := c.roomFor()
	for i := 1; i <= min(c.pace.window, room) && len(c.running) < c.pace.width(); i++ {
		name := c.nameAfter(id, i)
		if c.failed[name] != nil {
			return
		} else if c.store.held[name] == nil && c.fetching(name) == nil {
			c.start(name, false)
		}
	}
}

func (c *Command) nameAfter(id segmentID, n int) string {
	return c.size.Name(id.timeline, id.plus(n, c.size).start)
}

// Later probes a few segments after start, unless it has fetched some already.
func (c *Command) Later(ctx context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	id := segmentID{tli, start}
	if err := c.prepare(ctx); err != nil {
		return nil, err
	}
	if err := c.drain(ctx); err != nil {
		return nil, err
	}
	if found := c.fetchedAfter(id); len(found) > 0 || c.opts.Follow && time.Since(c.probed) < probeInterval {
		return found, nil
	}
	c.probed = time.Now()
	count, width := serialProbes, 1
	if c.pace.sociable() && c.mayOverlap() {
		count, width = parallelProbes, c.pace.limit
	}
	var names []string
	for i := range count {
		names = append(names, c.nameAfter(id, i+1))
	}
	probes, err := c.together(ctx, names, false, width)
	if err == nil && slices.ContainsFunc(probes, func(f *fetch) bool { return errors.Is(f.err, context.Canceled) }) {
		// They stood still, and so have shown nothing.
		names = slices.DeleteFunc(names, func(name string) bool { return c.store.held[name] != nil })
		probes, err = c.together(ctx, names, false, 1)
	}
	found := c.fetchedAfter(id)
	for _, f := range probes {
		if err == nil && len(found) == 0 && errors.Is(f.err, syscall.ENOSPC) {
			err = f.err
		}
	}
	return found, err
}

// fetchedAfter lists the segments after id that turned out to exist, whether
// sound or not.
func (c *Command) fetchedAfter(id segmentID) []wal.LSN {
	names := c.store.heldNames()
	for name := range c.store.remains {
		if _, ok := c.store.spare(name); ok {
			names = append(names, name)
		}
	}
	for name, f := range c.failed {
		// A command that leaves a short file for every name says nothing by it.
		if _, damaged := errors.AsType[*FileError](f.err); damaged && !isShort(f.err) || errors.Is(f.err, wal.ErrForeign) {
			names = append(names, name)
		}
	}
	var starts []wal.LSN
	for _, name := range names {
		if tli, start, ok := c.size.ParseName(name); ok && tli == id.timeline && start > id.start {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	return slices.Compact(starts)
}

// Folders returns the directories on this machine that the command's text reads
// from, whether or not they exist.
func (c *Command) Folders() []string { return foldersOf(c.template, c.dataDir) }
