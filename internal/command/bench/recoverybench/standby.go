package recoverybench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// The slot anchor holds the primary's WAL for good. Each trial streams through a copy of it.
const copySlot = `
	select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = 'standby';
	select pg_copy_physical_replication_slot('anchor', 'standby')`

// replayed is true once the standby's server has replayed the WAL up to $1. pgahead
// reports no such position.
const replayed = `select exists (select from pg_stat_get_wal_senders() where replay_lsn >= $1::text::pg_lsn)`

// leaveBehind makes a stopped standby of the loaded cluster, which then trades and stops too.
func (r recipe) leaveBehind(ctx context.Context, primary *pgserver.Cluster, p pristine) (err error) {
	if err := primary.Exec(ctx, "select pg_switch_wal()", "checkpoint", "select pg_create_physical_replication_slot('anchor', true)"); err != nil {
		return err
	}
	if _, err := primary.Run(ctx, "pg_basebackup", "-D", p.data(), "--checkpoint=fast", "--no-sync", "--no-manifest"); err != nil {
		return err
	}
	standby, err := primary.Install.Cluster(p.data())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, standby.Close()) }()
	if err := standby.WriteFile("standby.signal", nil); err != nil {
		return err
	}
	if err := standby.Start(ctx, "fsync=off"); err != nil {
		return err
	}
	if err := errors.Join(standby.Stop(ctx), r.rounds(ctx, primary)); err != nil {
		return err
	}
	// Whatever a trial's queries write on the primary, they write it now.
	watch, err := watchStandby(ctx, primary)
	if err != nil {
		return err
	}
	return errors.Join(watch.conn.Close(ctx), primary.Stop(ctx))
}

// A watch sees from the primary's side whether the standby has caught up.
type watch struct {
	conn *pgx.Conn
	end  string
}

func watchStandby(ctx context.Context, primary *pgserver.Cluster) (w watch, err error) {
	if w.conn, err = primary.Connect(ctx, "postgres"); err != nil {
		return w, err
	}
	if _, err = w.conn.Exec(ctx, copySlot); err == nil {
		err = w.conn.QueryRow(ctx, "select pg_current_wal_flush_lsn()::text").Scan(&w.end)
	}
	if err == nil {
		_, err = w.caughtUp(ctx)
	}
	if err != nil {
		w.conn.Close(ctx)
	}
	return w, err
}

func (w watch) caughtUp(ctx context.Context) (done bool, err error) {
	err = w.conn.QueryRow(ctx, replayed, w.end).Scan(&done)
	return done, err
}

// start launches the standby, and returns when it has caught up.
func (w watch) start(ctx context.Context, standby *pgserver.Cluster, settings ...string) error {
	if err := standby.Launch(settings...); err != nil {
		return err
	}
	for ; standby.PID() != 0; time.Sleep(10 * time.Millisecond) {
		if done, err := w.caughtUp(ctx); done || err != nil {
			return err
		}
	}
	return fmt.Errorf("the standby has ended:\n%s", standby.LogTail())
}

// copyPrimary returns a primary for all the trials, off any capped volume.
func (e *experiment) copyPrimary(ctx context.Context, p pristine) (*pgserver.Cluster, error) {
	dir := filepath.Join(e.lab.Host, "primary")
	if err := pgserver.CopyTree(ctx, p.primary(), dir); err != nil {
		return nil, err
	}
	return e.lab.Installs[0].Cluster(dir)
}

func (h heat) streamSettings() []string {
	return []string{"primary_conninfo=" + h.primary.DSN("postgres"), "primary_slot_name=standby"}
}

// timeCatchUp runs the primary for one trial, so that its processor time can be told apart.
func (h heat) timeCatchUp(ctx context.Context, c contender, standby *pgserver.Cluster) (t trial, err error) {
	if err := h.primary.Start(ctx); err != nil {
		return t, err
	}
	w, err := watchStandby(ctx, h.primary)
	if err != nil {
		return t, err
	}
	if h.cache == disk.Cached {
		err = bench.Warm(h.primary.Path("pg_wal"))
	} else {
		err = bench.Cold(h.primary.Path("pg_wal"))
	}
	if c.kind.recovers() {
		c.flags = slices.Concat([]string{"--stream"}, c.flags)
	}
	if err == nil {
		t, err = h.time(ctx, c, standby, func(ctx context.Context, settings ...string) error { return w.start(ctx, standby, settings...) })
	}
	t.redo = unknown // a standby does not log it
	before := bench.ChildrenCPU()
	if err := errors.Join(err, w.conn.Close(ctx)); err != nil {
		return t, err
	}
	err = h.primary.Stop(ctx)
	t.primaryCPU = (bench.ChildrenCPU() - before).Seconds()
	return t, err
}
