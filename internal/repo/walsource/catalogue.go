package walsource

import (
	"context"
	"errors"
	"slices"

	"github.com/pgahead/pgahead/internal/repo"
)

// A position is the last 16 characters of a segment's name.
const (
	positionAt   = 8
	pastAllNames = "FFFFFFFFFFFFFFFF" // lists the history files alone
)

// catalogue is what a repository's archive has been seen to hold. A file that
// leaves the archive stays here with a Problem, so that it is never taken for one
// that was not archived.
type catalogue struct {
	archive repo.Archive
	first   string                    // the position from which the first listing starts
	forms   map[string][]repo.WALFile // by name; nil before the first listing
}

const hasGone = "was in the archive a moment ago, and has gone"

func isGone(f repo.WALFile) bool {
	damage, ok := errors.AsType[*repo.DamageError](f.Problem)
	return ok && damage.Problem == hasGone
}

// refresh lists the history files again, and the segments from a position on.
func (c *catalogue) refresh(ctx context.Context, from string) error {
	if c.forms == nil {
		from = min(from, c.first)
	}
	files, err := c.archive.List(ctx, from)
	if err != nil {
		return notAnEnd(err)
	}
	now := map[string][]repo.WALFile{}
	for _, f := range files {
		now[f.Name] = append(now[f.Name], f)
	}
	for name, forms := range c.forms {
		switch f := forms[0]; {
		case now[name] != nil:
		case len(name) == segmentLength && name[positionAt:] < from:
			now[name] = forms
		default:
			f.Problem = repo.Damaged(f.Place, hasGone)
			now[name] = []repo.WALFile{f}
		}
	}
	c.forms = now
	return nil
}

// refreshFor lists again as little as shows whether the archive has a name.
func (c *catalogue) refreshFor(ctx context.Context, name string) error {
	if len(name) == segmentLength {
		return c.refresh(ctx, name[positionAt:])
	}
	return c.refresh(ctx, pastAllNames)
}

// best returns the form of a name that is to be read. One that cannot be read may
// be whole, so it hides a partial one.
func (c *catalogue) best(name string) (repo.WALFile, bool) {
	forms := c.forms[name]
	if len(forms) == 0 {
		return repo.WALFile{}, false
	}
	if i := slices.IndexFunc(forms, func(f repo.WALFile) bool { return f.Problem != nil }); i >= 0 && forms[0].Partial {
		return forms[i], true
	}
	return forms[0], true
}

// lostItsEnd reports whether the furthest segment has gone. Expiry takes only old ones.
func (c *catalogue) lostItsEnd() bool {
	var furthest repo.WALFile
	for name, forms := range c.forms {
		if len(name) == segmentLength && !forms[0].Partial && (furthest.Name == "" || name[positionAt:] > furthest.Name[positionAt:]) {
			furthest = forms[0]
		}
	}
	return isGone(furthest)
}
