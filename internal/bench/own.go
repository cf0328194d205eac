package bench

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

// Evict drops the clean pages of one open file from the page cache. Unlike
// [Cold] it syncs nothing, and works on a file that has no name.
func Evict(f *os.File) error { return evict(f) }

// OwnCPU returns the processor time that this process has used.
func OwnCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Finish closes the lab and returns the benchmark's outcome. After an interrupt
// that is the context's bare error, and not whatever the interrupt broke.
func (l *Lab) Finish(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if closing := l.Close(); closing != nil {
		return errors.Join(err, closing)
	}
	return err
}
