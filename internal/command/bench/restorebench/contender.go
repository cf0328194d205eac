package restorebench

import (
	"context"
	"strings"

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
	return []contender{
		{name: strings.Join(append([]string{"pgahead"}, h.flags()...), " "), against: peer, run: restoreByPgahead, result: clusterDigests},
		{name: peer, run: restoreByTool, result: clusterDigests},
	}
}

func restoreByPgahead(ctx context.Context, t *trial) error {
	if err := t.pgahead(ctx, "restore", "-D", t.cluster.Dir); err != nil {
		return err
	}
	return t.startServer(ctx)
}

func restoreByTool(ctx context.Context, t *trial) error {
	if err := t.repository.tool.restore(ctx, t, 0); err != nil {
		return err
	}
	return t.startServer(ctx)
}

func clusterDigests(ctx context.Context, t *trial) (diff.Digests, error) {
	return diff.Digest(ctx, t.cluster.Dir, diff.Options{})
}
