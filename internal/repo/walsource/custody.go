package walsource

import (
	"context"
	"errors"
	"slices"

	"github.com/pgahead/pgahead/wal"
)

// vet learns whether the command consumes, by fetching a delivered file again. It
// does so until a segment has proved to be still there.
func (c *Command) vet(ctx context.Context, name string) error {
	if c.harmless || c.consumes || c.witness != "" || c.store.held[name].vetted {
		return nil
	}
	again, err := c.refetch(ctx, []string{name})
	if err != nil {
		return err
	}
	c.store.held[name].vetted = true
	if _, _, isSegment := c.size.ParseName(name); again[0].err != nil {
		return c.keepLost(ctx, again)
	} else if isSegment {
		c.witness = name
	}
	return nil
}

// refetch makes a trial of each held file. A failure is tried once more, alone.
func (c *Command) refetch(ctx context.Context, names []string) ([]*fetch, error) {
	width := 1
	if c.mayOverlap() {
		width = c.pace.width()
	}
	trials, err := c.together(ctx, names, true, width)
	for i := 0; i < len(trials) && err == nil; i++ {
		if trials[i].err == nil {
			continue
		}
		if trials[i], err = c.alone(ctx, trials[i].name, true); err == nil && isAbsent(trials[i].err) && !c.lesson.matches(trials[i]) {
			break // the source is down, and each further try may take minutes
		}
	}
	return trials, err
}

// keepLost keeps the files whose trials failed. If one has gone from a source
// that otherwise works, the command consumes, and all are kept from then on.
func (c *Command) keepLost(ctx context.Context, trials []*fetch) error {
	var gone []string
	for _, f := range trials {
		if c.rescue(ctx, f.name, false); c.lesson.matches(f) {
			gone = append(gone, f.name)
		}
	}
	if len(gone) == 0 {
		return nil
	}
	if lost, err := c.lostWitness(ctx); lost != nil || err != nil {
		return err
	}
	c.consumes = true
	for _, name := range c.store.heldNames() {
		c.rescue(ctx, name, slices.Contains(gone, name))
	}
	return nil
}

// lostWitness returns the failure if a file that a fetch did not consume is no
// longer there, as when the archive's volume has been unmounted.
func (c *Command) lostWitness(ctx context.Context) (*fetch, error) {
	if c.witness == "" {
		return nil, nil
	}
	again, err := c.refetch(ctx, []string{c.witness})
	if err != nil || !isAbsent(again[0].err) {
		return nil, err
	}
	return again[0], nil
}

// rescue keeps a file at once, at the second try if need be. Close tries again, and
// reports a failure.
func (c *Command) rescue(ctx context.Context, name string, consumed bool) {
	err := c.store.keep(ctx, name)
	if err != nil {
		err = c.store.keep(ctx, name)
	}
	if err == nil && consumed {
		c.consumed.add(c.identity(), name)
	}
}

// shed deletes those of some held files that can be fetched again, and keeps the
// others.
func (c *Command) shed(ctx context.Context, names []string) error {
	var errs []error
	if c.harmless {
		for _, name := range names {
			errs = append(errs, c.drop(name))
		}
		return errors.Join(errs...)
	}
	trials, err := c.refetch(ctx, names)
	if err != nil {
		return err
	}
	var lost []*fetch
	for _, f := range trials {
		if f.err == nil {
			errs = append(errs, c.drop(f.name))
		} else {
			lost = append(lost, f)
		}
	}
	return errors.Join(append(errs, c.keepLost(ctx, lost))...)
}

func (c *Command) drop(name string) error {
	delete(c.fresh, name)
	return c.store.drop(name)
}

// shedBehind makes room behind a reader that has got to a segment: in a dry run,
// and when the volume would otherwise fill before the next Release.
func (c *Command) shedBehind(ctx context.Context, current string) error {
	free := c.store.spool.free()
	tight := free < 2*roomForFetch*int64(c.size) || c.heldBytes() > 3*free
	c.squeezed = c.squeezed || tight && c.heldBytes() > int64(c.size)
	if !c.opts.Provisional && !tight || c.consumes {
		return nil
	}
	behind := slices.DeleteFunc(c.store.heldNames(), func(name string) bool {
		return len(name) != len(current) || name[8:] >= current[8:] || c.store.held[name].kept
	})
	// Second fetches are quicker in batches.
	if !tight && !c.harmless && len(behind) < min(c.pace.window, c.roomFor())/2 {
		return nil
	}
	return c.shed(ctx, behind)
}

func (c *Command) heldBytes() int64 {
	return int64(len(c.store.held)+len(c.store.remains)) * int64(c.size)
}

func (c *Command) measure() { c.crowded = c.store.spool != nil && c.heldBytes() > c.store.spool.free() }

// Crowded reports whether held files take over half of the room that their volume
// would otherwise have, or have nearly filled it since the last Release. It is then
// time for a restartpoint.
func (c *Command) Crowded() bool { return c.crowded || c.squeezed }

// Release deletes the held segments of a history that end at or before a position,
// which pg_control must have passed.
func (c *Command) Release(h wal.History, before wal.LSN) error {
	passed := func(name string) bool {
		// At a fork, the old timeline's file goes on with WAL of another history.
		tli, start, ok := c.size.ParseName(name)
		end := start + wal.LSN(c.size)
		return ok && end <= before && tli == h.At(end-1)
	}
	var errs []error
	for _, name := range append(c.store.heldNames(), c.store.remnantNames()...) {
		if passed(name) {
			errs = append(errs, c.drop(name))
		}
	}
	if _, start, ok := c.size.ParseName(c.witness); ok && start < c.size.Start(before) {
		c.witness = "" // archive_cleanup_command may now remove it
	}
	c.consumed.forget(passed)
	c.squeezed = false
	c.measure()
	return errors.Join(errs...)
}

// Tidy ends fetching ahead. It deletes each held file that pg_wal has or that can
// be fetched again, and passes the others to Options.Keep.
func (c *Command) Tidy(ctx context.Context) error {
	if c.tidied = true; c.shell == nil || c.closed {
		return nil
	}
	c.abandon(ctx)
	defer c.measure()
	if err := c.retryRemains(ctx); err != nil {
		return err
	}
	if err := c.shed(ctx, slices.DeleteFunc(c.store.heldNames(), c.store.safe)); err != nil {
		return err
	}
	var errs []error
	for _, name := range c.store.heldNames() {
		errs = append(errs, c.store.keep(ctx, name))
	}
	return errors.Join(errs...)
}

// retryRemains fetches the files of which there are only remnants. A delivery
// replaces those, and a like failure shows that they are not the only copy.
func (c *Command) retryRemains(ctx context.Context) error {
	for _, name := range c.store.remnantNames() {
		last := c.failed[name]
		if _, err := c.alone(ctx, name, false); err != nil {
			return err
		}
		if last != nil && c.failed[name] != nil {
			c.failed[name] = last
		}
	}
	return nil
}

// Close passes whatever is still held to Options.Keep, and removes the spool. It
// fetches nothing. A file that is not kept stays in the spool for the next run.
func (c *Command) Close() error {
	if c.closed {
		return nil
	}
	c.closed = true
	ctx := context.Background()
	c.abandon(ctx)
	c.stop()
	if c.shell != nil {
		c.shell.close()
	}
	defer c.consumed.expire()
	return c.store.close(ctx)
}
