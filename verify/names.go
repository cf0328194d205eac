package verify

import (
	"context"

	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/wal"
)

// names says whose files are, where the catalogs can be read: no server runs,
// no WAL is left to replay, and their own rows are not damaged. It reads them
// only when asked, and keeps one database's at a time.
type names struct {
	dir     *datadir.Dir
	options scan.Options

	opened    bool
	cluster   *scan.Cluster
	databases []catalog.Database
	current   wal.OID
	relations map[wal.Relation]*catalog.Relation // of current
}

// find returns the database and the relation that own some files, as far as they
// are known. Shared catalogs have no database, and any one describes them.
func (n *names) find(ctx context.Context, files wal.Relation) (*catalog.Database, *catalog.Relation) {
	if !n.opened {
		n.opened = true
		if n.cluster, _ = scan.Open(ctx, n.dir, n.options); n.cluster != nil {
			n.databases, _, _ = n.cluster.Catalogs().Databases(ctx)
		}
	}
	for i := range n.databases {
		if db := &n.databases[i]; db.OID == files.Database {
			return db, n.in(ctx, db)[files]
		} else if files.Database == 0 && len(n.in(ctx, db)) > 0 {
			return nil, n.relations[files]
		}
	}
	return nil, nil
}

func (n *names) in(ctx context.Context, db *catalog.Database) map[wal.Relation]*catalog.Relation {
	if n.current != db.OID {
		n.current, n.relations = db.OID, map[wal.Relation]*catalog.Relation{}
		if cat, err := n.cluster.Catalogs().Open(ctx, *db); err == nil && !db.HalfDropped {
			for _, rel := range cat.Relations {
				n.relations[rel.Files] = rel
			}
		}
	}
	return n.relations
}

// label fills in p's database and relation.
func (n *names) label(ctx context.Context, p *Problem, files wal.Relation) {
	db, rel := n.find(ctx, files)
	if rel != nil {
		p.Relation = rel.String()
	}
	if db != nil {
		p.Database, p.Relation = db.Name, db.Encoding.Decode(p.Relation)
	}
}

func (n *names) close() {
	if n.cluster != nil {
		n.cluster.Close() // it only read
	}
}
