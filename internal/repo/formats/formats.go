// Package formats opens a repository of whichever format it finds.
package formats

import (
	"context"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/barman"
	"github.com/pgahead/pgahead/internal/repo/basebackup"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/pgbackrest"
	"github.com/pgahead/pgahead/internal/repo/walg"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// A recogniser returns nil, and no error, for a store that is not laid out its way.
type recogniser func(context.Context, blob.Store, repo.Options) (repo.Repository, error)

// recognisers are asked in turn.
var recognisers = []recogniser{
	pgbackrest.Recognise,
	walg.Recognise,
	barman.Recognise,
	basebackup.Recognise, // last, since it looks into every folder
}

// Opened is a repository with the store that it is read from.
type Opened struct {
	repo.Repository
	Store blob.Store
}

// Open returns the repository at a path or an s3:// URL. Without a location, a backup
// tool's own configuration gives it.
func Open(ctx context.Context, e *aio.Engine, location string, opt repo.Options) (Opened, error) {
	if location == "" {
		return configured(ctx, e, opt)
	}
	config, named, err := walg.S3Config(location, opt)
	if !named {
		config, err = pgbackrest.S3Config(location, opt)
	}
	if err != nil {
		return Opened{}, err
	}
	store, err := blob.Open(e, location, config)
	if err != nil {
		return Opened{}, err
	}
	for _, recognise := range recognisers {
		if r, err := recognise(ctx, store, opt); r != nil || err != nil {
			return Opened{r, store}, err
		}
	}
	return Opened{}, failure.Usage.Errorf("%s is not a backup repository that pgahead knows: name the folder or prefix that holds pgBackRest's backup and archive, Barman's base and wals, WAL-G's basebackups_005, or what pg_basebackup wrote", store.Locate(""))
}

// ReadAhead returns the repo.Options.Memory for a command that may use so much in all.
func ReadAhead(memory int64) int64 { return min(memory/16, 64<<20) }

// WAL is Archive for a caller that cannot do without.
func (o Opened) WAL(ctx context.Context, systemID uint64) (repo.Archive, error) {
	archive, err := o.Archive(ctx, systemID)
	if archive == nil && err == nil {
		return nil, failure.Usage.Errorf("%s has no archive of WAL: name the directory into which the server archives", o)
	}
	return archive, err
}
