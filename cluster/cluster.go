// Package cluster tells what packages wal and bufpool need to know of a PostgreSQL
// data directory: where its WAL starts, and where a relation's pages lie.
package cluster

import (
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/wal"
)

// A Cluster is a data directory, with what its pg_control said when it was opened.
type Cluster struct {
	Version       wal.Version
	Checksums     bool  // data pages carry them
	SegmentBlocks int64 // pages in a full segment file of a relation

	dir *datadir.Dir
}

// Open reads the pg_control of a data directory or of a plain base backup. It
// changes nothing and keeps nothing open, and a server may be running there.
func Open(path string) (*Cluster, error) {
	dir, err := datadir.Open(path)
	if err != nil {
		return nil, err
	}
	c := dir.Control
	return &Cluster{Version: c.Version, Checksums: c.Checksums, SegmentBlocks: int64(c.SegmentBlocks), dir: dir}, nil
}

// WAL returns the arguments of [wal.NewReader] that read pg_wal from where replay
// would start: at the backup's start if there is a backup_label, and otherwise at the
// last checkpoint's redo position. The options hold that LSN, the history of the
// timeline that pg_control has reached, the segment size and the system identifier.
func (c *Cluster) WAL() (wal.Source, wal.Options, error) {
	options, err := c.dir.WALOptions()
	if err != nil {
		return nil, wal.Options{}, err
	}
	return wal.Dir(c.dir.Join("pg_wal"), options.SegmentSize), options, nil
}

// Path returns the absolute path of a fork's first segment file, which need not
// exist. The others have .1, .2 and so on appended, as package bufpool expects.
func (c *Cluster) Path(relation wal.Relation, fork wal.Fork) string {
	return c.dir.Join(c.dir.ForkPath(relation, fork, 0))
}
