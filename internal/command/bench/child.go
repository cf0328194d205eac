package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A Child is pgahead as a process of the server's user.
type Child struct {
	*exec.Cmd
	Output bytes.Buffer // what it has printed to standard output
	stderr bytes.Buffer
}

// Child prepares a command of pgahead, which ctx stops at a safe point.
func (l *Lab) Child(ctx context.Context, command string, args ...string) *Child {
	c := &Child{Cmd: pgserver.Command(ctx, l.Pgahead, append([]string{command}, args...)...)}
	c.Stdout, c.Stderr = &c.Output, &c.stderr
	c.Cancel, c.WaitDelay = c.Terminate, 10*time.Second
	return c
}

// Terminate asks the child to stop.
func (c *Child) Terminate() error { return c.Process.Signal(syscall.SIGTERM) }

// Wait waits for the child to end. An error includes its own.
func (c *Child) Wait() error {
	if err := c.Cmd.Wait(); err != nil {
		return fmt.Errorf("pgahead %s: %w\n%s", c.Args[1], err, bytes.TrimSpace(c.stderr.Bytes()))
	}
	return nil
}

// Measure runs the child and returns its peak memory. Unless result is nil, it takes
// the JSON that the child prints.
func (c *Child) Measure(result any) (peakBytes float64, err error) {
	if err := c.Start(); err != nil {
		return 0, err
	}
	peak := WatchMemory(c.Process.Pid)
	err = c.Wait()
	if peakBytes = peak(); err != nil || result == nil {
		return peakBytes, err
	}
	if err := json.Unmarshal(c.Output.Bytes(), result); err != nil {
		return 0, fmt.Errorf("reading what pgahead %s printed: %w", c.Args[1], err)
	}
	return peakBytes, nil
}

// Check runs a child that only parses its flags. An error is a [Refusal].
func (c *Child) Check() error {
	if _, err := c.Measure(nil); err != nil {
		return Refusal{err}
	}
	return nil
}
