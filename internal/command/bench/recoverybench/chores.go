package recoverybench

import (
	"context"
	"fmt"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A chore is a workload with little WAL and many files.
type chore struct {
	statement string // with the number of the repetition as its argument
	times     int    // for each unit of scale
	data, wal int64  // bytes that each time takes, at most
}

var chores = map[Workload]chore{
	Tables:    {"create table t%d as select 1 n", 300, 16 << 10, 16 << 10},
	Databases: {"create database d%d strategy file_copy", 2, 10 << 20, 16 << 10},
	Segments:  {"insert into ticks values (%d); select pg_switch_wal()", 10, 0, segmentSize},
}

func (c chore) run(ctx context.Context, cluster *pgserver.Cluster, scale int) error {
	statements := []string{"create table ticks (n int)"}
	for i := range c.times * scale {
		statements = append(statements, fmt.Sprintf(c.statement, i))
	}
	return cluster.Exec(ctx, append(statements, "checkpoint")...) // or pgahead would leave all to the server
}
