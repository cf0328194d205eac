package restorebench

import (
	"context"
	"fmt"
	"runtime"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

type barman struct{ program string }

// feed compresses only the WAL. Barman would unpack a compressed backup in a staging
// directory first, and so restore more slowly.
func (b barman) feed(c *pgserver.Cluster, home string, compression Compression) (feed, error) {
	server, err := pgserver.NewBarman(b.program, home, stanza, "compression="+string(compression))
	if err != nil {
		return feed{}, err
	}
	return feed{
		folder: server.Home, archiveCommand: pgserver.ArchiveCommand(server.Path("incoming")), begin: nothing, finish: server.ArchiveWAL,
		backup: func(ctx context.Context) (string, error) { return server.Backup(ctx) },
	}, server.Adopt(c)
}

func (barman) method(bool) string {
	return fmt.Sprintf("restores a plain backup with --jobs=%d --no-get-wal; only its WAL is compressed", runtime.NumCPU())
}

// restore unpacks all the WAL at once, where get-wal would start Python for each segment.
func (b barman) restore(ctx context.Context, t *trial, beforeXID uint32) error {
	server, err := pgserver.NewBarman(b.program, t.dir, stanza,
		"backup_directory="+t.repository.folder()+"/"+stanza, "compression="+string(t.repository.compression), "path_prefix="+t.cluster.Install.Bin)
	if err != nil {
		return err
	}
	args := []string{fmt.Sprint("--jobs=", runtime.NumCPU()), "--no-get-wal"}
	if beforeXID != 0 {
		args = append(args, fmt.Sprint("--target-xid=", beforeXID), "--exclusive")
	}
	return server.Recover(ctx, t.repository.Backup, t.cluster.Dir, args...)
}
