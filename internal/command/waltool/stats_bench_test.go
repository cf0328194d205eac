package waltool_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// BenchmarkStats runs "pgahead wal stats" and "pg_waldump --stats" in turns on
// the same WAL: pgbench's, or the directory that PGAHEAD_WAL names.
func BenchmarkStats(b *testing.B) {
	c := pgtest.New(b, pgtest.Newest(b), pgtest.Options{SegmentMB: 16, Settings: []string{"wal_keep_size=8GB"}})
	dir := os.Getenv("PGAHEAD_WAL")
	if dir == "" {
		c.Start()
		c.Run("pgbench", "-i", "-q", "-s", "10")
		c.Exec("checkpoint", "update pgbench_accounts set abalance = 1")
		c.Run("pgbench", "-n", "-c", "2", "-t", "20000", "-M", "prepared")
		c.Stop()
		dir = filepath.Join(c.Dir, "pg_wal")
	}
	stats := result[waltool.Stats](b, 0, "stats", dir)
	span := []string{"--start", stats.Start.String(), "--end", stats.End.String()}
	for _, cache := range []struct {
		name    string
		prepare func(...string) error
	}{{"cached", bench.Warm}, {"cold", bench.Cold}} {
		b.Run(cache.name, func(b *testing.B) {
			timed := func(f func()) float64 {
				must(b, cache.prepare(dir))
				start := time.Now()
				f()
				return time.Since(start).Seconds()
			}
			var ours, theirs float64
			for b.Loop() {
				ours += timed(func() { run(b, 0, append([]string{"stats", dir}, span...)...) })
				theirs += timed(func() { waldump(b, c, append([]string{"--stats", "-p", dir}, span...)...) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(stats.End-stats.Start)/(1<<20), "MB-of-WAL")
			b.ReportMetric(ours/float64(b.N), "pgahead-s")
			b.ReportMetric(theirs/float64(b.N), "pg_waldump-s")
			b.ReportMetric(theirs/ours, "times-as-fast")
		})
	}
}
