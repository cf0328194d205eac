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
)

// roomForFetch is how many segments' worth of disk one fetch may take: the file,
// and a compressed or encrypted form beside it.
const roomForFetch = 2

// fetch is one run of the command. Its goroutine touches nothing else, and the
// results may be read once it has finished.
type fetch struct {
	name    string
	trial   bool // made only to learn something; what it delivers is thrown away
	crowded bool // another ran at the same time
	asked   bool // the caller has had its result
	done    chan struct{}

	exit *CommandError // nil if the command was cancelled or did not start
	err  error
	path string    // of what it delivered
	left []remnant // by a failure
	took time.Duration
}

func (f *fetch) finished() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// errDiffers is the result of a trial that delivered other bytes than are held.
var errDiffers = errors.New("a second fetch gave another file")

// start runs the command for one file in the background.
func (c *Command) start(name string, trial bool) *fetch {
	f := &fetch{name: name, trial: trial, done: make(chan struct{})}
	for _, other := range c.running {
		if !other.finished() {
			f.crowded, other.crowded = true, true
		}
	}
	c.running = append(c.running, f)
	restart := noRestartFile
	if c.opts.RestartFile != nil {
		restart = cmp.Or(c.opts.RestartFile(), restart)
	}
	if f.err = errors.Join(checkName(name), checkName(restart)); f.err != nil {
		close(f.done)
		return f
	}
	c.started++
	base, original := fmt.Sprintf("f%d-%s", c.started, name), ""
	if trial {
		base = "t" + base[1:]
	}
	if h := c.store.held[name]; h != nil {
		original = h.path
	}
	line := strings.NewReplacer("%%", "%", "%f", name, "%p", c.store.spool.given+"/"+base, "%r", restart).Replace(c.template)
	ctx, path, harmless, emptyIsAbsent := c.ctx, c.store.spool.file(base), c.harmless, c.lesson.succeeds()
	beside := c.witness == "" || c.consumes
	go func() {
		defer close(f.done)
		began := time.Now()
		if f.exit, f.err = c.shell.run(ctx, line); f.err == nil {
			f.err = c.verdict(f, path, emptyIsAbsent)
		}
		f.took = time.Since(began)
		switch {
		case trial && f.err == nil && original != "" && !samePrefix(original, path, fileSize(original)) && !c.store.continues(name, path, original):
			f.err = errDiffers
		case !trial && f.err == nil:
			f.path = renamed(path, name)
		case !trial && !harmless:
			f.left = c.salvage(f, path, beside)
		}
		c.clearUp(f, base)
	}()
	return f
}

// renamed gives a file another name in its directory, if it can.
func renamed(path, name string) string {
	if to := filepath.Join(filepath.Dir(path), name); os.Rename(path, to) == nil {
		return to
	}
	return path
}

// verdict sorts a command's result as the server does.
func (c *Command) verdict(f *fetch, path string, emptyIsAbsent bool) error {
	info, err := os.Stat(path)
	switch {
	case f.exit.Fatal():
		return fmt.Errorf("cannot fetch %s: restore_command %w: mend the command and run again", f.name, f.exit)
	case f.exit.Status != 0:
		return absentError(fmt.Sprintf("%s was not found: restore_command %v", f.name, f.exit))
	case isAbsent(err), err == nil && info.Size() == 0 && (emptyIsAbsent || len(f.name) != len(noRestartFile)):
		// A pipeline such as `cat FILE | zstd -d > %p` succeeds with nothing.
		return absentError(fmt.Sprintf("%s was not found: restore_command wrote nothing to %%p, though %v", f.name, f.exit))
	}
	return c.store.check(f.name, path)
}

// salvage returns what a failed fetch left at %p, and perhaps beside it, that
// could be the only copy.
func (c *Command) salvage(f *fetch, path string, beside bool) (left []remnant) {
	base := filepath.Base(path)
	for _, entry := range entriesWith(filepath.Dir(path), base) {
		suffix, ok := strings.CutPrefix(filepath.Base(entry), base)
		claimed := f.exit != nil && f.exit.Status == 0
		if !ok || suffix != "" && !beside {
			continue
		}
		if r, ok := c.store.appraise(f.name, entry, suffix, claimed); ok {
			if claimed {
				r.path = renamed(entry, "bad-"+base+suffix)
			}
			left = append(left, r)
		}
	}
	return left
}

// clearUp removes the rest of what a fetch wrote. A failure on a volume that is
// then still full says nothing about the archive.
func (c *Command) clearUp(f *fetch, base string) {
	spool := c.store.spool
	for _, path := range entriesWith(spool.path, base) {
		if path != f.path && !slices.ContainsFunc(f.left, func(r remnant) bool { return r.path == path }) {
			os.RemoveAll(path)
		}
	}
	if f.exit == nil || f.err == nil || f.exit.Status == 0 && !isAbsent(f.err) && !isShort(f.err) {
		return
	}
	full := strings.Contains(strings.ToLower(f.exit.Output), syscall.ENOSPC.Error())
	if free := spool.free(); full || free < roomForFetch*int64(c.size) {
		f.err = fmt.Errorf("cannot fetch %s: %w (%d kB free in %s): make room and run again; restore_command %v",
			f.name, syscall.ENOSPC, free>>10, filepath.Dir(spool.path), f.exit)
	}
}

// collect takes in the results of the fetches that have finished.
func (c *Command) collect(ctx context.Context) {
	c.running = slices.DeleteFunc(c.running, func(f *fetch) bool {
		if !f.finished() {
			return false
		}
		switch {
		case f.trial:
			c.slowest = cmp.Or(c.slowest, f.took)
		case f.err == nil:
			c.store.hold(f.name, f.path)
			delete(c.failed, f.name)
			c.delivered, c.slowest = true, max(c.slowest, f.took)
			c.fresh[f.name] = f
			c.lesson.confirm()
			if c.consumes {
				c.rescue(ctx, f.name, true)
			}
		default:
			if !errors.Is(f.err, context.Canceled) {
				c.failed[f.name] = f
			}
			for _, r := range f.left {
				c.store.addRemnant(f.name, r)
			}
		}
		return true
	})
}

// wait returns an error only if ctx ends first.
func (c *Command) wait(ctx context.Context, fetches ...*fetch) error {
	defer c.collect(ctx)
	for _, f := range slices.Clone(fetches) {
		for !f.finished() {
			c.collect(ctx)
			select {
			case <-f.done:
			case <-ctx.Done():
				return c.interrupted(ctx, f.name)
			case <-time.After(max(leastPatience, 10*c.slowest)):
				c.unblock(ctx, f)
			}
		}
	}
	return nil
}

// leastPatience is how long fetches may all stand still, however quick the others were.
const leastPatience = 3 * time.Second

// unblock ends the fetches if they overlap and none has finished for far longer
// than those before took. A tool that keeps a queue of its own can wait a minute
// for a file that another call has removed from it.
func (c *Command) unblock(ctx context.Context, f *fetch) {
	if !f.crowded || c.slowest == 0 || slices.ContainsFunc(c.running, (*fetch).finished) {
		return
	}
	c.abandon(ctx)
	c.pace.collide()
	c.opts.warn("restore_command stood still for %s beside other fetches, so it now runs one at a time", f.name)
}

func (c *Command) interrupted(ctx context.Context, name string) error {
	if ctx.Err() == nil {
		return nil
	}
	return fmt.Errorf("waiting for restore_command to fetch %s: %w", cmp.Or(c.wanted, name), context.Cause(ctx))
}

// drain waits until no command runs.
func (c *Command) drain(ctx context.Context) error { return c.wait(ctx, c.running...) }

// alone runs the command with no other beside it.
func (c *Command) alone(ctx context.Context, name string, trial bool) (*fetch, error) {
	if err := cmp.Or(c.interrupted(ctx, name), c.drain(ctx)); err != nil {
		return nil, err
	}
	f := c.start(name, trial)
	return f, c.wait(ctx, f)
}

// together runs the command for each name, up to width at a time.
func (c *Command) together(ctx context.Context, names []string, trial bool, width int) (all []*fetch, err error) {
	for len(names) > 0 && err == nil {
		if width <= 1 || c.roomFor() < 1 {
			err = c.drain(ctx)
		}
		if err = cmp.Or(err, c.interrupted(ctx, names[0])); err != nil {
			break
		}
		n := max(1, min(width, len(names), c.roomFor()))
		for _, name := range names[:n] {
			all = append(all, c.start(name, trial))
		}
		names, err = names[n:], c.wait(ctx, all[len(all)-n:]...)
	}
	return all, err
}

// abandon ends the fetches that are running.
func (c *Command) abandon(ctx context.Context) {
	c.stop()
	for _, f := range c.running {
		<-f.done
	}
	c.collect(ctx)
	c.ctx, c.stop = context.WithCancel(context.Background())
}

// fetching returns the running fetch that may deliver a file, or nil.
func (c *Command) fetching(name string) *fetch {
	if i := slices.IndexFunc(c.running, func(f *fetch) bool { return f.name == name && !f.trial }); i >= 0 {
		return c.running[i]
	}
	return nil
}

// roomFor says how many more fetches may start ahead of need. They get half of
// the free space, after room for those that run and for a needed one.
func (c *Command) roomFor() int {
	fetches := c.store.spool.free() / 2 / (roomForFetch * int64(c.size))
	return int(min(fetches, 1<<20)) - 1 - len(c.running)
}
