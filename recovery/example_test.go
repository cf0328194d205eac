package recovery_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/pgahead/pgahead/recovery"
)

// Bring a restored base backup, which has a recovery.signal, to a point in time.
func ExampleRun() {
	result, err := recovery.Run(context.Background(), recovery.Options{
		DataDir: "/var/lib/postgresql/18/restored",
		Archive: "/mnt/archive",
		Target:  recovery.Target{Kind: recovery.TargetTime, Value: "2025-03-01 14:30:00+01"},
		Promote: true,
		Warn:    func(message string) { log.Print(message) },
	})
	if errors.Is(err, recovery.ErrRefused) {
		log.Fatalf("nothing was changed: %v", err)
	} else if err != nil {
		log.Fatalf("stopped at %v: %v", result.EndLSN, err)
	}
	fmt.Println("the cluster is on timeline", result.Timeline, "as of", result.LastCommit)
}
