package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// The exit statuses, which scripts rely on.
const (
	statusDone    = 0
	statusFound   = 1 // the check ran and found damage or differences
	statusRefused = 2 // refused or misused; nothing was changed
	statusFailed  = 3 // stopped or failed part-way
)

// statusClosedPipe is what a shell shows for a process that SIGPIPE has ended.
const statusClosedPipe = 128 + int(syscall.SIGPIPE)

// exitError gives an error its exit status. A command's error that has none
// counts as failed, since that promises least.
type exitError struct {
	status int
	err    error // nil if the output has said it all
}

func (e *exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// errFound ends a check that has printed the damage or differences it found.
var errFound error = &exitError{status: statusFound}

// refused marks an error that came before any change. It passes nil through.
func refused(err error) error { return withStatus(statusRefused, err) }

// failed marks an error that came part-way. It passes nil through.
func failed(err error) error { return withStatus(statusFailed, err) }

// withStatus gives err a status, unless it has one.
func withStatus(status int, err error) error {
	if _, has := errors.AsType[*exitError](err); has || err == nil {
		return err
	}
	return &exitError{status, err}
}

// exit prints the outcome of cmd, if it is an error, and returns the status.
func (a *app) exit(cmd *cobra.Command, err error) int {
	exit, ran := errors.AsType[*exitError](err)
	switch {
	case err == nil:
		return statusDone
	case isClosedOutput(err):
		return statusClosedPipe
	case !ran:
		a.say(red, "error", "%v\nRun '%s --help' for usage.", err, cmd.CommandPath())
		a.printError(failure.Usage, err)
		return statusRefused
	case exit.err == nil:
		return exit.status
	case exit.err == context.Canceled || exit.err == context.Cause(cmd.Context()):
		err = failure.Interrupted.Errorf("interrupted before the work was done")
	case becameOwner != "" && errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("%w\n%s", err, becameOwner)
	}
	a.say(red, "error", "%v", err)
	other := failure.Failed
	switch exit.status {
	case statusFound:
		return exit.status
	case statusRefused:
		other = failure.Refused
	}
	a.printError(cmp.Or(failure.KindOf(datadir.Classify(err)), other), err)
	return exit.status
}

// isClosedOutput reports whether the reader of standard output has gone, as head does. Only
// a command that has temporary files to remove lives to see that.
func isClosedOutput(err error) bool {
	write, ok := errors.AsType[*os.PathError](err)
	return ok && write.Path == os.Stdout.Name() && errors.Is(write, syscall.EPIPE)
}

// printError prints a failure's object under --json, on one line, since it may
// follow others.
func (a *app) printError(kind failure.Kind, err error) {
	type object struct {
		Kind    failure.Kind `json:"kind"`
		Message string       `json:"message"`
	}
	if a.json {
		encoder := json.NewEncoder(a.stdout)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(map[string]object{"error": {kind, err.Error()}}) // the status tells of the failure
	}
}
