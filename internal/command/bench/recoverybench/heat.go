package recoverybench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A heat is all the contenders under one set of conditions.
type heat struct {
	*experiment
	recipe      recipe
	pristine    pristine
	archive     string            // where restore_command finds WAL, or ""
	primary     *pgserver.Cluster // of a standby, or nil
	cache       disk.Cache
	readAheadKB int
}

// An entry is a contender with what it did in a heat.
type entry struct {
	contender
	trials  []trial
	digests diff.Digests // of its first result, if there is another contender
}

func (h heat) run(ctx context.Context) error {
	var entries []entry
	var names []string
	for _, c := range h.contenders(h.recipe.workload, h.lab.Installs) {
		entries, names = append(entries, entry{contender: c}), append(names, c.name)
	}
	err := h.lab.Rounds(ctx, names, func(i int, counted bool) (err error) {
		e := &entries[i]
		cluster, err := h.freshCopy(ctx, e.install)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, h.lab.Volume.Uncapped(cluster.Remove)) }()
		var t trial
		if h.primary != nil {
			t, err = h.timeCatchUp(ctx, e.contender, cluster)
		} else {
			t, err = h.time(ctx, e.contender, cluster, cluster.Start)
		}
		if err != nil {
			return err
		}
		h.lab.Stepf("  ready in %s", report.Seconds.Text(t.ready))
		if counted {
			e.trials = append(e.trials, t)
		}
		if e.digests != nil || len(entries) == 1 {
			return nil
		}
		return h.lab.Volume.Uncapped(func() (err error) {
			e.digests, err = diff.Digest(ctx, cluster.Dir, diff.Options{})
			return err
		})
	})
	if err == nil {
		h.addTables(entries)
	}
	return err
}

// freshCopy returns a copy of the pristine cluster in the heat's state of cache.
func (h heat) freshCopy(ctx context.Context, pg pgserver.Install) (*pgserver.Cluster, error) {
	cluster, err := pg.Cluster(filepath.Join(h.lab.Dir, "data"))
	if err != nil {
		return nil, err
	}
	if err := h.lab.Volume.Uncapped(func() error { return h.fill(ctx, cluster) }); err != nil {
		return nil, errors.Join(err, cluster.Remove())
	}
	return cluster, nil
}

func (h heat) fill(ctx context.Context, cluster *pgserver.Cluster) error {
	if err := pgserver.CopyTree(ctx, h.pristine.data(), cluster.Dir); err != nil {
		return err
	}
	// By now another process may have the id that this file holds.
	if err := os.RemoveAll(cluster.Path("postmaster.pid")); err != nil {
		return err
	}
	paths := []string{cluster.Dir}
	if h.archive != "" {
		command := pgserver.RestoreCommand(h.archive)
		if h.RestoreDelay > 0 {
			command = fmt.Sprintf("sleep %.3f; %s", h.RestoreDelay.Seconds(), command)
		}
		if err := errors.Join(cluster.Configure("restore_command="+command), cluster.WriteFile("recovery.signal", nil)); err != nil {
			return err
		}
		paths = append(paths, h.archive)
	}
	if h.primary != nil {
		if err := cluster.Configure(h.streamSettings()...); err != nil {
			return err
		}
	}
	if h.cache == disk.Cached {
		return bench.Warm(paths...)
	}
	return bench.Cold(paths...)
}
