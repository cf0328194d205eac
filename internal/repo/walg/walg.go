// Package walg reads the repositories of WAL-G. One cluster's prefix holds:
//
//	basebackups_005/
//	    NAME_backup_stop_sentinel.json    written last; NAME is base_SEGMENT[_D_PARENT]
//	    NAME/metadata.json                the times, which old sentinels lack
//	    NAME/files_metadata.json          every file, and how a delta stores it
//	    NAME/tar_partitions/part_NNN.tar.EXT, pg_control.tar.EXT, backup_label.tar.EXT
//	wal_005/SEGMENT.EXT, TIMELINE.history.EXT
//
// Tars and WAL are compressed as their names say, and then perhaps encrypted, which only
// the settings say. The JSON is neither, and has no checksum, so it is held to the tars.
package walg

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

const (
	backupsFolder = "basebackups_005"
	walFolder     = "wal_005"
)

type repository struct {
	root, backups blob.Store
	keys          *keys
	command       string
	opt           repo.Options
}

func newRepository(root blob.Store, s settings, opt repo.Options) *repository {
	return &repository{root: root, backups: root.Sub(backupsFolder), keys: newKeys(s), command: s.restoreCommand(root.Locate("")), opt: opt}
}

func (r *repository) String() string         { return "WAL-G repository at " + r.root.Locate("") }
func (r *repository) RestoreCommand() string { return r.command }

// Archive takes no notice of the cluster, since WAL-G keeps one to a prefix.
func (r *repository) Archive(context.Context, uint64) (repo.Archive, error) {
	return &archive{store: r.root.Sub(walFolder), keys: r.keys}, nil
}

// sentinels returns those of the finished backups.
func (r *repository) sentinels(ctx context.Context) ([]blob.Object, error) {
	objects, err := r.backups.List(ctx, "")
	return slices.DeleteFunc(objects, func(o blob.Object) bool { return !strings.HasSuffix(o.Name, sentinelSuffix) }), err
}

func (r *repository) Backups(ctx context.Context) ([]repo.Info, error) {
	sentinels, err := r.sentinels(ctx)
	if err != nil {
		return nil, err
	}
	backups, err := blob.InParallel(ctx, sentinels, r.describe)
	if err != nil {
		return nil, err
	}
	// In this order a parent comes before its deltas, whatever the clocks said.
	slices.SortFunc(backups, func(x, y *stored) int { return cmp.Or(cmp.Compare(x.Start, y.Start), x.depth-y.depth) })
	byLabel := map[string]*stored{}
	for _, b := range backups {
		if b.Problem == nil && b.Parent != "" {
			b.Problem = b.buildsOn(byLabel[b.Parent])
		}
		byLabel[b.Label] = b
	}
	slices.SortStableFunc(backups, func(x, y *stored) int { return cmp.Or(x.Ended, x.written).Compare(cmp.Or(y.Ended, y.written)) })
	var infos []repo.Info
	for _, b := range backups {
		infos = append(infos, b.Info)
	}
	return infos, nil
}

func (r *repository) Open(ctx context.Context, label string) (repo.Backup, error) {
	sentinels, err := r.sentinels(ctx)
	if err != nil {
		return nil, err
	}
	find := func(label string) (*stored, error) {
		i, found := slices.BinarySearchFunc(sentinels, label+sentinelSuffix, func(o blob.Object, name string) int { return strings.Compare(o.Name, name) })
		if !found {
			return nil, nil
		}
		return r.describe(ctx, sentinels[i])
	}
	b, err := find(label)
	switch {
	case err != nil:
		return nil, err
	case b == nil:
		return nil, failure.NoBackup.Errorf("the %s has no finished backup %q: pgahead backups lists those that it has", r, label)
	case b.Problem != nil:
		return nil, b.Problem
	case b.depth >= repo.MaxChain:
		return nil, failure.Unsupported.Errorf("backup %s builds on more than the limit of %d backups: %s", label, repo.MaxChain, useTheTool)
	}
	chain := []*stored{b}
	for b.Parent != "" {
		parent, err := find(b.Parent)
		if err == nil {
			err = b.buildsOn(parent)
		}
		if err != nil {
			return nil, err
		}
		b, chain = parent, append(chain, parent)
	}
	return r.combine(ctx, chain)
}

const useTheTool = "run wal-g backup-fetch, and then pgahead recover"

// buildsOn returns what is wrong with a delta's parent, which is nil if there is none.
// The depth falls with each step, so no chain goes round in a circle.
func (b *stored) buildsOn(parent *stored) error {
	switch {
	case parent == nil:
		return repo.Damaged(b.store.Locate(""), "builds on %s, which is missing", b.Parent)
	case parent.Problem != nil:
		return repo.Unusable(parent.Info)
	case parent.Start != b.parentStart, parent.depth >= b.depth, parent.SystemID != b.SystemID && parent.SystemID != 0 && b.SystemID != 0:
		return repo.Damaged(b.store.Locate(""), "was not made from the backup that is now named %s", b.Parent)
	}
	return nil
}

func (r *repository) warnf(format string, args ...any) {
	if r.opt.Warn != nil {
		r.opt.Warn(fmt.Sprintf(format, args...))
	}
}
