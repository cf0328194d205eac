package bench

import (
	"fmt"
	"runtime"

	"github.com/pgahead/pgahead/internal/sys/machine"
)

// Tuned returns the fastest settings known for the server's own recovery.
func Tuned(fullPageWrites bool) []string {
	settings := []string{fmt.Sprintf("shared_buffers=%dMB", min(4<<30, machine.DefaultMemory())>>20)}
	if fullPageWrites { // otherwise replay must read its pages, and prefetching helps
		settings = append(settings, "recovery_prefetch=off")
	}
	if runtime.GOOS == "linux" {
		settings = append(settings, "recovery_init_sync_method=syncfs")
	}
	return settings
}

// Steady returns settings for a workload's postgresql.conf, which so hold in recovery
// too. No checkpoint may cut the workload short.
func Steady() []string {
	return []string{"max_wal_size=1TB", "checkpoint_timeout=1d", "autovacuum=off"}
}

// Haste returns settings that hold while generating only. kill -9 loses nothing without fsync.
func Haste() []string {
	return []string{"fsync=off", "synchronous_commit=off", "shared_buffers=512MB", "maintenance_work_mem=256MB"}
}
