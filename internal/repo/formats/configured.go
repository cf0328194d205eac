package formats

import (
	"context"
	"errors"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/barman"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/pgbackrest"
	"github.com/pgahead/pgahead/internal/repo/walg"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// tools each return nil, and no error, if they are not configured on this machine.
var tools = []func(context.Context, *aio.Engine, repo.Options) (repo.Repository, blob.Store, error){
	pgbackrest.Configured,
	barman.Configured,
	walg.Configured,
}

// configured returns the one repository that a tool's configuration names. A tool that
// is only installed, or lacks the wanted stanza, gives way; one that fails does not.
func configured(ctx context.Context, e *aio.Engine, opt repo.Options) (Opened, error) {
	var found []Opened
	var vacant []error
	for _, tool := range tools {
		r, store, err := tool(ctx, e, opt)
		switch kind := failure.KindOf(err); {
		case kind == failure.NoBackup, kind == failure.Usage && opt.Stanza != "":
			vacant = append(vacant, err)
		case err != nil:
			return Opened{}, err
		case r != nil:
			found = append(found, Opened{r, store})
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return Opened{}, failure.Usage.Errorf("this machine has both %s and %s: pass --repo", found[0], found[1])
	case len(vacant) > 0:
		return Opened{}, errors.Join(vacant...)
	}
	return Opened{}, failure.Usage.Errorf("no backup tool is configured on this machine: pass --repo")
}
