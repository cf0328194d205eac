package pgserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// pollInterval bounds the error in a measured time to ready.
const pollInterval = 2 * time.Millisecond

// A server is a postmaster that is our child.
type server struct {
	cmd  *exec.Cmd
	done chan struct{} // closed once it has exited and err is set
	err  error
}

func (s *server) exited() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// run keeps its thread for the life of the process, because the signal that
// ends an orphan is tied to the thread that started it.
func (s *server) run(started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := s.cmd.Start()
	started <- err
	if err == nil {
		s.err = s.cmd.Wait()
		close(s.done)
	}
}

// PID returns the postmaster's process id, or 0 if it is not running.
func (c *Cluster) PID() int {
	if c.server == nil || c.server.exited() {
		return 0
	}
	return c.server.cmd.Process.Pid
}

// Launch starts the server and does not wait for it. The settings, each
// "name=value", hold for this run only.
func (c *Cluster) Launch(settings ...string) error {
	if c.PID() != 0 {
		return fmt.Errorf("the server of %s is already running", c.Dir)
	}
	args := []string{"-D", c.Dir}
	listen := "listen_addresses="
	if c.Port != 0 {
		listen += "127.0.0.1"
	}
	for _, s := range slices.Concat(settings, []string{listen, "unix_socket_directories=" + c.Socket, "port=" + c.port()}) {
		args = append(args, "-c", s)
	}
	log, err := os.OpenFile(c.logPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	s := &server{cmd: Command(context.Background(), c.Install.Program("postgres"), args...), done: make(chan struct{})}
	s.cmd.Stdout, s.cmd.Stderr = log, log
	s.cmd.SysProcAttr.Setpgid = true // an interrupt at the terminal is ours to handle
	endWithParent(s.cmd.SysProcAttr)
	started := make(chan error)
	go s.run(started)
	if err := <-started; err != nil {
		return err
	}
	c.server = s
	return nil
}

// Start launches the server and waits until it accepts connections, which a
// hot standby does while still in recovery.
func (c *Cluster) Start(ctx context.Context, settings ...string) error {
	if err := c.Launch(settings...); err != nil {
		return err
	}
	return c.WaitReady(ctx)
}

// Lines of postmaster.pid, counted from zero.
const (
	pidLine    = 0
	memoryLine = 6
	statusLine = 7
)

// lockLine returns a line of postmaster.pid if the file is that of process pid.
func (c *Cluster) lockLine(pid, line int) string {
	text, _ := os.ReadFile(c.Path("postmaster.pid"))
	lines := strings.Split(string(text), "\n")
	if len(lines) <= line || lines[pidLine] != strconv.Itoa(pid) {
		return ""
	}
	return strings.TrimSpace(lines[line])
}

// WaitReady waits, without connecting, until the server accepts connections.
func (c *Cluster) WaitReady(ctx context.Context) error {
	return c.poll(ctx, pollInterval, func() bool { return c.lockLine(c.PID(), statusLine) == "ready" })
}

// WaitUntil repeats a query of one boolean until it is true. If ctx ends first,
// the error includes the query's last failure.
func (c *Cluster) WaitUntil(ctx context.Context, sql string) error {
	var last error
	err := c.poll(ctx, 10*pollInterval, func() bool {
		var value string
		value, last = c.Value(ctx, sql)
		return value == "t"
	})
	if err != nil {
		return fmt.Errorf("waiting for %q: %w", sql, errors.Join(err, last))
	}
	return nil
}

func (c *Cluster) poll(ctx context.Context, interval time.Duration, done func() bool) error {
	if c.server == nil {
		return fmt.Errorf("the server of %s was not started", c.Dir)
	}
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for !done() {
		select {
		case <-c.server.done:
			return c.exitError()
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
		}
	}
	return nil
}

func (c *Cluster) exitError() error {
	return fmt.Errorf("PostgreSQL %s on %s ended with %s:\n%s", c.Install, c.Dir, c.server.cmd.ProcessState, c.LogTail())
}

// Wait waits for the server to end, and fails unless it ended cleanly.
func (c *Cluster) Wait(ctx context.Context) error {
	if c.server == nil {
		return nil
	}
	select {
	case <-c.server.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	var err error
	if c.server.err != nil {
		err = c.exitError()
	}
	c.server = nil
	return err
}

// Stop shuts the server down cleanly, as "pg_ctl stop -m fast" does.
func (c *Cluster) Stop(ctx context.Context) error {
	if c.server != nil {
		_ = c.server.cmd.Process.Signal(syscall.SIGINT) // Wait reports one that has ended already
	}
	return c.Wait(ctx)
}

// Open lets the server finish whatever recovery the directory needs and stops
// it again. Nothing that could set a hint bit or archive a file runs in
// between, so two directories that held the same state end with the same bytes.
// This is the reference recovery. It does not return for a standby.
func (c *Cluster) Open(ctx context.Context, settings ...string) error {
	if err := c.Start(ctx, slices.Concat(Undisturbed(), settings)...); err != nil {
		return err
	}
	return c.Stop(ctx)
}

// Undisturbed returns the settings under which a server recovers to its target,
// promotes, and then changes nothing of its own accord.
func Undisturbed() []string {
	return []string{"autovacuum=off", "max_logical_replication_workers=0", "hot_standby=off", "archive_mode=off", "recovery_target_action=promote"}
}
