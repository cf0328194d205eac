package walsource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// noRestartFile precedes every segment. The server passes it when it has no
// restartpoint to name.
const noRestartFile = "000000000000000000000000"

// The server puts names into a command unquoted, and commands add quotes of
// their own, so the only safe text is what means nothing to a shell.
var (
	plainName = lazyre.New(`^\w[\w.]*$`)
	plainPath = lazyre.New(`^[\w./][-\w./+,:@]*$`)
)

func checkName(name string) error {
	if !plainName.MatchString(name) {
		return fmt.Errorf("%q is not the name of a WAL or history file", name)
	}
	return nil
}

// grace is how long a command gets to end by itself, and again after SIGTERM.
// One that is killed may leave a lock behind that fails the next.
const grace = time.Second

// reaperScript keeps the last line that it read, a list of process groups, and
// ends them when its input closes, which the kernel does if we are killed.
const reaperScript = `while read -r line; do groups=$line; done
[ "$groups" ] && kill -s TERM -- $groups; [ "$groups" ] && sleep 1 && kill -s KILL -- $groups`

// shell runs commands as the server does: through /bin/sh, in the data
// directory, with PGDATA set and no terminal. Neither they nor their children outlive us.
type shell struct {
	dir    string
	reaper *exec.Cmd
	orders io.WriteCloser

	mu     sync.Mutex
	groups map[int]bool
}

func newShell(dir string) (*shell, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &shell{dir: dir, reaper: exec.Command("/bin/sh", "-c", reaperScript), groups: map[int]bool{}}
	s.reaper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if s.orders, err = s.reaper.StdinPipe(); err == nil {
		err = s.reaper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start a shell: %v", err)
	}
	return s, nil
}

// close must follow the end of every run.
func (s *shell) close() {
	s.orders.Close()
	s.reaper.Wait() // its status is that of its last test
}

func (s *shell) track(group int, running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.groups[group] = true; !running {
		delete(s.groups, group)
	}
	var line []byte
	for g := range maps.Keys(s.groups) {
		line = fmt.Appendf(line, " -%d", g)
	}
	s.orders.Write(append(line, '\n')) // without a reaper the commands still work
}

// CommandError reports a command that failed, and how it ended.
type CommandError struct {
	Command string // as it was run
	Status  int    // -1 after a signal
	Signal  syscall.Signal
	Output  string // the end of what it printed
}

// Fatal reports whether the server would stop for this failure. It takes any
// other to mean that a file is absent, or only logs it.
func (e *CommandError) Fatal() bool { return e.Status < 0 || e.Status > 125 }

func (e *CommandError) Error() string {
	text := fmt.Sprintf("`%s` exited with status %d", e.Command, e.Status)
	if e.Status < 0 {
		text = fmt.Sprintf("`%s` was ended by signal %d (%v)", e.Command, e.Signal, e.Signal)
	}
	const shown = 1024
	if over := len(e.Output) - shown; over > 0 {
		text += " after printing: ..." + strings.ToValidUTF8(e.Output[over:], "")
	} else if e.Output != "" {
		text += " after printing: " + e.Output
	}
	return text
}

// run returns how a command ended, even with status 0. The error is for one that
// could not be started or was cancelled.
func (s *shell) run(ctx context.Context, command string) (*CommandError, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	cmd := exec.Command("/bin/sh", "-c", command)
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(), "PGDATA="+s.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := captureOutput(cmd)
	if err != nil {
		return nil, fmt.Errorf("cannot run `%s`: %v", command, err)
	}
	group := cmd.Process.Pid
	s.track(group, true)
	defer s.track(group, false)

	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err = <-exited:
	case <-ctx.Done():
		stopGroup(group, exited)
		err = ctx.Err()
	}
	printed, state := output(), cmd.ProcessState
	if _, failed := errors.AsType[*exec.ExitError](err); err != nil && !failed && (state == nil || !state.Success()) {
		return nil, err
	}
	return &CommandError{command, state.ExitCode(), state.Sys().(syscall.WaitStatus).Signal(), printed}, nil
}

// tail keeps the end of what is written to it, from the start of a line if it can.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const keep = 8 << 10
	if *t = append(*t, p...); len(*t) > keep {
		*t = (*t)[len(*t)-keep:]
		*t = (*t)[bytes.IndexByte((*t)[:keep/2], '\n')+1:]
	}
	return len(p), nil
}

// captureOutput starts cmd. Call output once cmd has ended. It does not wait for
// the pipe to close, because WAL-G and others leave helpers that inherit it.
func captureOutput(cmd *exec.Cmd) (output func() string, err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	cmd.Stdout, cmd.Stderr = w, w
	if err := cmd.Start(); err != nil {
		r.Close()
		return nil, err
	}
	printed := make(chan tail)
	go func() {
		defer r.Close()
		var t tail
		io.Copy(&t, r)
		t.Write(readWaiting(r))
		printed <- t
		r.SetReadDeadline(time.Time{})
		io.Copy(io.Discard, r) // a closed pipe would kill the helpers
	}()
	return func() string {
		r.SetReadDeadline(time.Now())
		return strings.Join(strings.Fields(string(<-printed)), " ")
	}, nil
}

// readWaiting returns what a pipe holds, without waiting for more.
func readWaiting(pipe *os.File) []byte {
	buf, n := make([]byte, 64<<10), 0
	if raw, err := pipe.SyscallConn(); err == nil {
		raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buf) })
	}
	return buf[:max(n, 0)]
}

func stopGroup(group int, exited <-chan error) {
	select {
	case <-exited:
		return
	case <-time.After(grace):
	}
	syscall.Kill(-group, syscall.SIGTERM)
	select {
	case <-exited:
		syscall.Kill(-group, syscall.SIGKILL) // any child that ignored the request
	case <-time.After(grace):
		syscall.Kill(-group, syscall.SIGKILL)
		<-exited
	}
}

// RunHook runs an archive_cleanup_command or a recovery_end_command in the data
// directory, with restartFile for %r. An empty command does nothing. If the
// command fails, the error is a *CommandError.
func RunHook(ctx context.Context, command, dataDir, restartFile string) error {
	if command == "" {
		return nil
	}
	if restartFile == "" {
		restartFile = noRestartFile
	}
	if err := checkName(restartFile); err != nil {
		return err
	}
	s, err := newShell(dataDir)
	if err != nil {
		return err
	}
	defer s.close()
	exit, err := s.run(ctx, strings.NewReplacer("%%", "%", "%r", restartFile).Replace(command))
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil || exit.Status == 0:
		return err
	}
	return exit
}
