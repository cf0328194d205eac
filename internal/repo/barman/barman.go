// Package barman reads the repositories of Barman and of barman-cloud, which
// CloudNativePG uses. One server's folder holds:
//
//	meta/ID-backup.info           or base/ID/backup.info, before 3.13.2 and in the cloud
//	base/ID/data/                 what pg_basebackup or rsync wrote
//	base/ID/OID/                  a plain tablespace
//	base/ID/data.tar, OID.tar     in the cloud instead, with parts such as data_0001.tar
//	wals/FIRST16/SEGMENT          compressed under that name; in the cloud, with a suffix
//	wals/TIMELINE.history
//	wals/SERVER-xlog.db           or xlog.db: the list of archived WAL; not in the cloud
//	incoming/, streaming/         WAL that "barman cron" has yet to move
package barman

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// server is the repository of one of Barman's servers.
type server struct {
	name       string
	place      string
	base, meta blob.Store
	archive    *archive
	command    string
	opt        repo.Options
}

const infoFile = "backup.info"

var isID = lazyre.New(`^\d{8}T\d{6}$`).MatchString

func (s *server) String() string         { return fmt.Sprintf("Barman server %s at %s", s.name, s.place) }
func (s *server) RestoreCommand() string { return s.command }

// Archive takes no notice of the cluster, since Barman keeps one to a server.
func (s *server) Archive(context.Context, uint64) (repo.Archive, error) { return s.archive, nil }

func (s *server) Backups(ctx context.Context) ([]repo.Info, error) {
	ids, err := s.ids(ctx)
	if err != nil {
		return nil, err
	}
	backups, err := blob.InParallel(ctx, ids, s.describe)
	if err != nil {
		return nil, err
	}
	var infos []repo.Info
	byLabel := map[string]repo.Info{}
	for _, b := range backups {
		if b.unfinished() {
			continue
		}
		if parent, ok := byLabel[b.Parent]; b.Parent != "" && b.Problem == nil && !ok {
			b.Problem = repo.Damaged(s.base.Locate(b.Label), "builds on %s, which is missing", b.Parent)
		} else if b.Problem == nil && parent.Problem != nil {
			b.Problem = repo.Unusable(parent)
		}
		infos, byLabel[b.Label] = append(infos, b.Info), b.Info
	}
	return infos, nil
}

// ids returns, oldest first, the backups that have a folder or a backup.info.
func (s *server) ids(ctx context.Context) ([]string, error) {
	found := map[string]bool{}
	for _, store := range []blob.Store{s.base, s.meta} {
		objects, err := store.List(ctx, "")
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			if id := strings.TrimSuffix(o.Name, "-"+infoFile); isID(id) {
				found[id] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found)), nil
}

func (s *server) Open(ctx context.Context, label string) (repo.Backup, error) {
	ids, err := s.ids(ctx)
	if err != nil {
		return nil, err
	} else if !slices.Contains(ids, label) {
		return nil, failure.NoBackup.Errorf("%s has no backup %q: pgahead backups lists those that it has", s, label)
	}
	var chain []*stored
	for id := label; id != ""; id = chain[len(chain)-1].Parent {
		if len(chain) == repo.MaxChain {
			return nil, fmt.Errorf("backup %s builds on more than the limit of %d backups", label, repo.MaxChain)
		} else if !slices.Contains(ids, id) {
			return nil, repo.Damaged(s.base.Locate(label), "builds on %s, which is missing", id)
		}
		b, err := s.describe(ctx, id)
		switch {
		case err != nil:
			return nil, err
		case b.unfinished():
			return nil, failure.NoBackup.Errorf("backup %s has the status %s, and so was not finished: choose another", id, b.status)
		case b.Problem != nil:
			return nil, b.Problem
		}
		chain = append(chain, b)
	}
	return s.combine(ctx, chain)
}
