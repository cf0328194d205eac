package restorebench

import (
	"context"
	"errors"
	"os"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// s3Prefix is where a repository is in the bucket.
const s3Prefix = "pg"

// A heat is all the contenders on one repository, under one set of conditions.
type heat struct {
	*experiment
	goal        Case
	repository  *repository
	s3          *pgserver.S3 // nil if the repository is read from its folder
	stored      string       // the files that are read, by a contender or by the S3 server
	readAheadKB int
}

// An entry is a contender with what it did in a heat.
type entry struct {
	contender
	trials  []figures
	digests diff.Digests // of its first result
}

func (e *experiment) measure(ctx context.Context, r *repository) (err error) {
	h := &heat{experiment: e, repository: r, stored: r.folder()}
	if e.S3 {
		if h.stored, err = pgserver.MkdirTemp(e.lab.Host, "s3-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(h.stored)) }()
		e.lab.Stepf("copying the repository to an S3 server on loopback")
		if h.s3, err = pgserver.StartS3(ctx, e.Minio, h.stored); err != nil {
			return err
		}
		defer h.s3.Close()
		if err := h.s3.Upload(ctx, r.folder(), s3Prefix); err != nil {
			return err
		}
		h.s3.SetDelay(e.S3Delay)
	}
	return e.lab.EachReadAhead(func(kB int) error {
		h.readAheadKB = kB
		for _, h.goal = range e.Cases {
			if err := h.run(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

func (h *heat) run(ctx context.Context) error {
	var entries []entry
	var names []string
	for _, c := range h.contenders() {
		entries, names = append(entries, entry{contender: c}), append(names, c.name)
	}
	h.lab.Stepf("%s", h.title())
	err := h.lab.Rounds(ctx, names, func(i int, counted bool) error { return h.try(ctx, &entries[i], counted) })
	if err == nil {
		h.addTable(entries)
	}
	return err
}

func (h *heat) try(ctx context.Context, e *entry, counted bool) (err error) {
	t, err := h.newTrial()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.lab.Volume.Uncapped(t.remove)) }()
	if err := t.time(ctx, e.run); err != nil {
		return err
	}
	h.lab.Stepf("  ready in %s", report.Seconds.Text(t.ready))
	if counted {
		e.trials = append(e.trials, t.figures)
	}
	return h.lab.Volume.Uncapped(func() (err error) {
		if err = t.cluster.Stop(ctx); err == nil && e.digests == nil && e.result != nil {
			e.digests, err = e.result(ctx, t)
		}
		return err
	})
}
