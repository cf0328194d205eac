package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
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
			if cmd.Flags().Changed("pgdata") && cmd.Flags().Lookup("repo") != nil {
				return fmt.Errorf("unexpected argument %q; name a repository with --repo", extra)
			}
			return fmt.Errorf("unexpected argument %q; name a data directory with -D", extra)
		}
		return unexpectedArgument(extra)
	}
}

type unexpectedArgument string

func (e unexpectedArgument) Error() string { return fmt.Sprintf("unexpected argument %q", string(e)) }

// truths has the ways in which people and PostgreSQL write a boolean.
var truths = map[string]bool{
	"true": true, "t": true, "on": true, "yes": true, "y": true, "1": true,
	"false": false, "f": false, "off": false, "no": false, "n": false, "0": false,
}

// adviseOnSwitches explains an error of usage that came from the value of a
// boolean flag, which must be true or false and follow an equals sign.
func adviseOnSwitches(cmd *cobra.Command, args []string, err error) error {
	if _, ran := errors.AsType[*exitError](err); err == nil || ran && !cmd.HasSubCommands() {
		return err
	}
	stray, surplus := errors.AsType[unexpectedArgument](err)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		name, value, joined := strings.Cut(args[i], "=")
		flag := flagNamed(cmd, name)
		if flag == nil {
			continue
		}
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		if flag.Value.Type() != "bool" {
			if !joined && flag.NoOptDefVal == "" {
				i++
			}
			continue
		}
		truth, known := truths[strings.ToLower(value)]
		// One letter may as well be a table's name, unless it is the argument too many.
		apart := !joined && (cmd.HasSubCommands() || surplus && (len(value) > 1 || value < "a" || value == string(stray)))
		if _, misspelt := strconv.ParseBool(value); known && (apart || joined && misspelt != nil) {
			return fmt.Errorf("%s takes true or false after an equals sign: write --%s=%t", name, flag.Name, truth)
		}
	}
	return err
}

// flagNamed returns the flag that a word such as --quiet or -q names, or nil.
func flagNamed(cmd *cobra.Command, word string) *pflag.Flag {
	if long, ok := strings.CutPrefix(word, "--"); ok {
		return cmd.Flag(long)
	} else if len(word) == 2 && word[0] == '-' {
		return cmp.Or(cmd.Flags().ShorthandLookup(word[1:]), cmd.Root().PersistentFlags().ShorthandLookup(word[1:]))
	}
	return nil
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

// jobs are the headings under which help lists the commands.
var jobs = []struct {
	title    string
	commands []string
}{
	{"Get a database back:", []string{"recover", "repair", "restore"}},
	{"Get rows back:", []string{"scan", "wal"}},
	{"Check backups and clusters:", []string{"backups", "diff", "verify"}},
	{"Speed a server up, and measure:", []string{"bench", "prefetch", "tune"}},
	{"Get started:", []string{"completion", "demo", "help"}},
}

func groupByJob(root *cobra.Command) {
	for _, job := range jobs {
		root.AddGroup(&cobra.Group{ID: job.title, Title: job.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(job.commands, cmd.Name()) {
				cmd.GroupID = job.title
			}
		}
		// Cobra adds these two later.
		if slices.Contains(job.commands, "help") {
			root.SetHelpCommandGroupID(job.title)
			root.SetCompletionCommandGroupID(job.title)
		}
	}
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
