package restore

import (
	"context"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/relset"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/walsource"
)

// trimmed is a backup without the files that an extraction has no use for: logs and the
// like, and the WAL that the archive has too.
type trimmed struct {
	repo.Backup
	archived func() []string // sorted
	sizes    relset.Sizes    // if set, the first Walk fills it
}

// unreplayed are the folders that may be large, and that neither replay nor scan reads.
var unreplayed = []string{"log", "pg_log", "pg_stat", "pg_stat_tmp", "pg_replslot", "pg_subtrans", "pg_serial", "pg_notify"}

func (t *trimmed) needless(e repo.Entry) bool {
	top, _, nested := strings.Cut(e.Path, "/")
	switch {
	case e.Mode&fs.ModeDir != 0:
		return false
	case top == "pg_wal":
		_, twice := slices.BinarySearch(t.archived(), path.Base(e.Path))
		return twice || strings.HasSuffix(e.Path, ".summary")
	case nested && top != "base" && top != "global" && !strings.HasPrefix(top, "pg_"), !nested && e.Path != backup.LabelFile:
		return e.Size > 1<<20 // it is no configuration file
	}
	return slices.Contains(unreplayed, top)
}

func (t *trimmed) Walk(ctx context.Context, v repo.Visitor) error {
	want, sizes := v.Want, t.sizes
	t.sizes = nil
	v.Want = func(e repo.Entry) (bool, error) {
		if rel, fork, _, ok := datadir.ParsePath(e.Path); ok && sizes != nil {
			sizes[effect.ForkID{Relation: rel, Fork: fork}] += e.Size
		}
		if t.needless(e) {
			return false, nil
		}
		return want(e)
	}
	return t.Backup.Walk(ctx, v)
}

// wholeSegments lists those that the archive has. An error is left for replay to meet.
func (a *attempt) wholeSegments(ctx context.Context) (names []string) {
	if a.req.Archive != "" {
		files, _ := walsource.List(a.req.Archive)
		for _, f := range files {
			if _, partial, ok := walsource.SegmentName(path.Base(f.Path)); ok && !partial && f.Readable() {
				names = append(names, f.Name)
			}
		}
	} else if a.archive != nil {
		files, _ := a.archive.List(ctx, "")
		for _, f := range files {
			if _, _, ok := walsource.SegmentName(f.Name); ok && !f.Partial && f.Problem == nil {
				names = append(names, f.Name)
			}
		}
	}
	slices.Sort(names)
	return names
}
