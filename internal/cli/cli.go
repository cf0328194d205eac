// Package cli is pgahead's command line: flags, progress, output and exit
// status. It holds no logic of its own.
//
// Each command has a file, which registers it; verify.go is a short example.
// The error that a command returns gives the exit status: see exit.go.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/wal"
)

// version is set by the linker in a release.
var version string

// app is what the commands of one run share.
type app struct {
	stdout, stderr io.Writer
	json, quiet    bool

	mu       sync.Mutex // guards stderr and messages
	messages io.Writer  // stderr, or the way past the progress bar while there is one
}

type builder func(*app) *cobra.Command

// builders holds the commands by the name of their parent; "" is the root.
var builders = map[string][]builder{}

// register adds a command to the root.
func register(build builder) { registerUnder("", build) }

// registerUnder adds a subcommand to a command that some file registers.
func registerUnder(parent string, build builder) { builders[parent] = append(builders[parent], build) }

// Main runs the process's command line and returns its exit status. The first
// SIGINT or SIGTERM asks the command to stop at a safe point; a second ends
// the process at once.
func Main() int {
	// A Go program that crashes exits with 2, which here promises that nothing
	// was changed. Dying of SIGABRT promises nothing.
	debug.SetTraceback("crash")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	return Run(ctx, os.Args[1:], os.Stdout, os.Stderr)
}

// Run runs one command line and returns its exit status. If the process is
// root's, it may belong to another user afterwards.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app{stdout: stdout, stderr: stderr, messages: stderr}
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // cobra would take nil for os.Args
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	a.json = a.json || slices.Contains(args, "--json") // parsing stops at a bad flag
	return a.exit(cmd, adviseOnSwitches(cmd, args, err))
}

// Commands returns the tree of commands, for describing rather than running.
func Commands() *cobra.Command {
	return (&app{stdout: io.Discard, stderr: io.Discard, messages: io.Discard}).root()
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "pgahead",
		Short: "Get a PostgreSQL database back: recover, restore, repair and check",
		Long: `pgahead gets a PostgreSQL 15 to 19 database back after a crash, a lost machine or
a wrong DELETE. It reads the backups of pgBackRest, Barman, WAL-G and pg_basebackup
itself, and replays the WAL to the same bytes as the server would.

Exit status:
  0  done, or nothing to do
  1  the check ran and found damage or differences
  2  refused or misused; nothing was changed
  3  stopped or failed part-way; the same command can go on from there`,
		Example: `  pgahead recover -D "$PGDATA"                            # the server crashed
  pgahead restore -D "$PGDATA" --repo /backups            # the machine is gone
  pgahead wal transactions --repo /backups --since 12:00  # somebody deleted data
  pgahead repair -D "$PGDATA" --repo /backups             # a page is damaged
  pgahead recover -D "$PGDATA" --stream                   # a standby is behind
  pgahead restore --check --repo /backups --max-age 1h    # prove the backups`,
		Version:       describeVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("pgahead {{.Version}}\n")
	setApartIOFlags(root)
	root.Flags().BoolP("version", "V", false, "print the version")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print the result as JSON")
	root.PersistentFlags().BoolVarP(&a.quiet, "quiet", "q", false, "print no progress or notes, only results, warnings and errors")
	a.attach(root, "")
	groupByJob(root)
	return root
}

// attach adds the registered subcommands to cmd, and theirs to them.
func (a *app) attach(cmd *cobra.Command, name string) {
	for _, build := range builders[name] {
		sub := build(a)
		a.attach(sub, sub.Name())
		cmd.AddCommand(sub)
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error { return failed(run(cmd, args)) }
	} else if name != "" {
		// Left alone, cobra answers a mistyped subcommand with help and status 0.
		cmd.RunE = needsSubcommand
	}
}

func describeVersion() string {
	v := version
	if info, ok := debug.ReadBuildInfo(); ok && v == "" {
		v = info.Main.Version
	}
	return fmt.Sprintf("%s (PostgreSQL %d to %d; %s %s/%s)", v, wal.OldestVersion, wal.NewestVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
