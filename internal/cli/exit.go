package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

// The exit statuses, which scripts rely on.
const (
	statusDone    = 0
	statusFound   = 1 // the check ran and found damage or differences
	statusRefused = 2 // refused or misused; nothing was changed
	statusFailed  = 3 // stopped or failed part-way
)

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
	case !ran:
		a.say(red, "error", "%v\nRun '%s --help' for usage.", err, cmd.CommandPath())
		return statusRefused
	case exit.err == nil:
	case exit.err == context.Canceled || exit.err == context.Cause(cmd.Context()):
		a.say(red, "error", "interrupted before the work was done")
	default:
		a.say(red, "error", "%v", err)
	}
	return exit.status
}
