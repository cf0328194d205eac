package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// takes accepts exactly the arguments that are named, and says which is missing
// or one too many.
func takes(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < len(names) {
			return fmt.Errorf("%s is missing", names[len(args)])
		} else if len(args) == len(names) {
			return nil
		}
		extra := args[len(names)]
		if info, err := os.Stat(extra); err == nil && info.IsDir() && cmd.Flags().Lookup("pgdata") != nil {
			return fmt.Errorf("unexpected argument %q; name a data directory with -D", extra)
		}
		return fmt.Errorf("unexpected argument %q", extra)
	}
}

// atMostOne fails if two of the named flags were given.
func atMostOne(cmd *cobra.Command, names ...string) error {
	given := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !cmd.Flags().Changed(name) })
	if len(given) > 1 {
		return fmt.Errorf("--%s and --%s do not go together; give one of them", given[0], given[1])
	}
	return nil
}

// needsSubcommand runs for a command that only holds others.
func needsSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	if len(args) > 0 {
		return fmt.Errorf("%s has no subcommand %q; it has %s", cmd.Name(), args[0], strings.Join(names, ", "))
	}
	return fmt.Errorf("%s needs a subcommand: %s", cmd.Name(), strings.Join(names, ", "))
}

// ioAnnotation marks a flag that help lists under a heading of its own.
const ioAnnotation = "io"

func init() { cobra.AddTemplateFunc("flagSections", flagSections) }

// setApartIOFlags keeps the I/O flags from burying a command's own in its help.
func setApartIOFlags(root *cobra.Command) {
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", "flagSections .LocalFlags", 1))
}

func flagSections(all *pflag.FlagSet) string {
	var own, shared pflag.FlagSet
	all.VisitAll(func(f *pflag.Flag) {
		if _, ok := f.Annotations[ioAnnotation]; ok {
			shared.AddFlag(f)
		} else {
			own.AddFlag(f)
		}
	})
	if !shared.HasFlags() {
		return own.FlagUsages()
	}
	return own.FlagUsages() + "\nI/O Flags:\n" + shared.FlagUsages()
}
