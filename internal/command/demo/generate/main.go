// Generate makes the files that package demo embeds: a crashed cluster with its backup
// and archive, and the digests of PostgreSQL's own recoveries of them.
// "go generate ./internal/command/demo" runs it with the newest PostgreSQL that it finds.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/command/demo"
	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

//go:embed workload.sql
var workload string

func main() {
	if err := generate(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// A history is the cluster and what its life has left.
type history struct {
	*pgserver.Cluster
	backup, archive string
	accident        demo.Accident
}

func generate(ctx context.Context) error {
	pg, err := pgserver.Newest()
	if err != nil {
		return err
	}
	scratch, err := pgserver.MkdirTemp("", "pgahead-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	repository := filepath.Join(scratch, "repository")
	h := history{backup: filepath.Join(repository, "backup"), archive: filepath.Join(repository, "archive")}
	if err := errors.Join(pgserver.Mkdir(repository), pgserver.Mkdir(h.archive)); err != nil {
		return err
	}
	if h.Cluster, err = pg.Init(ctx, filepath.Join(scratch, "cluster"), pgserver.InitOptions{SegmentMB: 1}); err != nil {
		return err
	}
	defer h.Close()
	if err := h.live(ctx); err != nil {
		return err
	}
	packed, err := pack(scratch)
	if err != nil {
		return err
	}
	if err := errors.Join(recordRecovery(ctx, h.Cluster, "digests.json"), h.recordRestore(ctx)); err != nil {
		return err
	}
	return errors.Join(os.WriteFile("cluster.tar.zst", packed, 0o644), writeJSON("accident.json", h.accident))
}

// live runs the workload and kills the server.
func (h *history) live(ctx context.Context) error {
	// Given here, the archive's path stays out of the embedded files.
	err := h.Start(ctx, "autovacuum=off", "max_wal_size=1GB", "wal_recycle=off", "archive_mode=on", "archive_command="+pgserver.ArchiveCommand(h.archive))
	if err != nil {
		return err
	}
	for step := range strings.SplitSeq(workload, "\n\n") {
		switch {
		case strings.HasPrefix(step, "-- Backup."):
			err = h.takeBackup(ctx)
		case strings.HasPrefix(step, "-- Accident."):
			err = h.haveAccident(ctx, step)
		default:
			err = h.Exec(ctx, step)
		}
		if err != nil {
			return err
		}
	}
	if err := h.SwitchWAL(ctx); err != nil {
		return err
	}
	// These two describe this machine, not the cluster.
	return errors.Join(h.Crash(), os.Remove(h.Path("postmaster.pid")), os.Remove(h.Path("postmaster.opts")))
}

// takeBackup also removes the archived WAL that is older than the backup.
func (h *history) takeBackup(ctx context.Context) error {
	if _, err := h.Run(ctx, "pg_basebackup", "-D", h.backup, "--checkpoint=fast", "--wal-method=none", "--no-sync"); err != nil {
		return err
	}
	first, err := h.Value(ctx, "select redo_wal_file from pg_control_checkpoint()")
	if err == nil {
		_, err = h.Run(ctx, "pg_archivecleanup", h.archive, first)
	}
	return err
}

func (h *history) haveAccident(ctx context.Context, sql string) error {
	conn, err := h.Connect(ctx, "postgres")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		deleted, err := tx.Exec(ctx, sql)
		if err != nil {
			return err
		}
		h.accident.Rows = deleted.RowsAffected()
		return tx.QueryRow(ctx, "select pg_current_xact_id()::xid, now()::text").Scan(&h.accident.XID, &h.accident.Before)
	})
}

// recordRestore has the server recover the backup, in place, to just before the accident.
func (h *history) recordRestore(ctx context.Context) error {
	c, err := h.Install.Cluster(h.backup)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.WriteFile("recovery.signal", nil); err != nil {
		return err
	}
	return recordRecovery(ctx, c, "restored.json", "restore_command="+pgserver.RestoreCommand(h.archive), "recovery_target_time="+h.accident.Before)
}

// recordRecovery writes the digests of the server's own recovery to a file.
func recordRecovery(ctx context.Context, c *pgserver.Cluster, file string, settings ...string) error {
	if err := c.Open(ctx, settings...); err != nil {
		return err
	}
	digests, err := diff.Digest(ctx, c.Dir, diff.Options{})
	if err != nil {
		return err
	}
	return writeJSON(file, digests)
}

func writeJSON(file string, value any) error {
	text, err := json.MarshalIndent(value, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o644)
}
