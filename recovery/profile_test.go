package recovery_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
)

// BenchmarkStages recovers, with 16 jobs, the workload that "pgahead bench recovery --prepare"
// has left in the folder PGAHEAD_WORKLOAD. Run it with -cpuprofile: "go tool pprof -tags" then
// gives each stage's share of the time. What has no stage is mostly the emptying of the page cache.
func BenchmarkStages(b *testing.B) {
	workload := os.Getenv("PGAHEAD_WORKLOAD")
	if workload == "" {
		b.Skip("PGAHEAD_WORKLOAD names no workload")
	}
	o := recovery.Options{DataDir: filepath.Join(pgtest.DiskDir(b), "data"), Jobs: 16}
	// Other programs copy the files, so that the profile has none of that.
	script := `rm -rf "$2" && cp -a "$1"/data "$2" && sync`
	if _, err := os.Stat(filepath.Join(workload, "archive")); err == nil {
		o.Archive, o.Promote = filepath.Join(workload, "archive"), true
		script += ` && touch "$2"/recovery.signal`
	}
	for b.Loop() {
		b.StopTimer()
		if out, err := exec.Command("sh", "-c", script, "sh", workload, o.DataDir).CombinedOutput(); err != nil {
			b.Fatalf("%v: %s", err, out)
		}
		if err := bench.Cold(workload, o.DataDir); err != nil {
			b.Fatal(err)
		}
		b.StartTimer()
		if _, err := recovery.Run(b.Context(), o); err != nil {
			b.Fatal(err)
		}
	}
}
