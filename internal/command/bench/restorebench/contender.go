package restorebench

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/pgahead/pgahead/internal/command/bench/shop"
	"github.com/pgahead/pgahead/internal/command/diff"
)

// A contender is one row of the results.
type contender struct {
	name    string
	against string // the contender that it is compared with, if any
	// run is the part that is timed. It may leave the trial's server running.
	run func(context.Context, *trial) error
	// result, if set, digests what run has made. The server has stopped by then.
	result func(context.Context, *trial) (diff.Digests, error)
}

func (h *heat) contenders() []contender {
	peer := h.repository.tool.title + " + PostgreSQL " + h.lab.Installs[0].String() + " tuned"
	own := strings.Join(append([]string{"pgahead"}, h.flags()...), " ")
	if h.goal == Check {
		return []contender{{name: own + " --check", against: own, run: checkByPgahead}, {name: own, run: restoreByPgahead}}
	}
	if h.goal == DroppedTable {
		peer += " + COPY"
		return []contender{
			{name: own, against: peer, run: tableByPgahead, result: rowDigests},
			{name: peer, run: tableByTool, result: rowDigests},
		}
	}
	return []contender{
		{name: own, against: peer, run: restoreByPgahead, result: clusterDigests},
		{name: peer, run: restoreByTool, result: clusterDigests},
	}
}

func restoreByPgahead(ctx context.Context, t *trial) error {
	if err := t.pgahead(ctx, "restore", "-D", t.cluster.Dir); err != nil {
		return err
	}
	return t.startServer(ctx)
}

func checkByPgahead(ctx context.Context, t *trial) error { return t.pgahead(ctx, "restore", "--check") }

func restoreByTool(ctx context.Context, t *trial) error {
	if err := t.repository.tool.restore(ctx, t, 0); err != nil {
		return err
	}
	return t.startServer(ctx)
}

func tableByPgahead(ctx context.Context, t *trial) error {
	r := t.repository
	return t.pgahead(ctx, "scan", "-d", "postgres", r.DroppedTable, "--lost-by", fmt.Sprint(r.DropXID))
}

// tableByTool has the server promote: while it is paused, the DROP still holds its lock.
func tableByTool(ctx context.Context, t *trial) error {
	r := t.repository
	if err := r.tool.restore(ctx, t, r.DropXID); err != nil {
		return err
	}
	if err := t.startServer(ctx); err != nil {
		return err
	}
	conn, err := t.cluster.Connect(ctx, "postgres")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var rows bytes.Buffer
	_, err = conn.PgConn().CopyTo(ctx, &rows, "copy "+shop.DroppedTable+" to stdout")
	t.printed = rows.Bytes()
	return err
}

func rowDigests(_ context.Context, t *trial) (diff.Digests, error) {
	if len(t.printed) == 0 {
		return nil, fmt.Errorf("no row of %s came out", t.repository.DroppedTable)
	}
	return diff.Digests{t.repository.DroppedTable: fmt.Sprintf("%x", sha256.Sum256(t.printed))}, nil
}

func clusterDigests(ctx context.Context, t *trial) (diff.Digests, error) {
	return diff.Digest(ctx, t.cluster.Dir, diff.Options{})
}
