package recoverybench

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A Kind is a way of getting a server ready.
type Kind string

// The kinds of contender.
const (
	Pgahead  Kind = "pgahead"  // pgahead recover, then the tuned server
	InPlace  Kind = "in-place" // the same, reading an archive with --archive
	Tuned    Kind = "tuned"    // the server alone, with the settings that recover fastest
	Default  Kind = "default"  // the server alone, as initdb configures it
	Prefetch Kind = "prefetch" // the default server, with pgahead prefetch in place of its own
)

// recovers reports whether pgahead does the replay.
func (k Kind) recovers() bool { return k == Pgahead || k == InPlace }

// Kinds lists them all.
var Kinds = []Kind{Pgahead, InPlace, Tuned, Default, Prefetch}

// A Sweep is a server setting or a pgahead flag, and the values to try.
type Sweep struct {
	Name   string
	Values []string
}

// combinations returns every choice of one "name=value" from each sweep.
func combinations(prefix string, sweeps []Sweep) [][]string {
	all := [][]string{nil}
	for _, s := range sweeps {
		var longer [][]string
		for _, chosen := range all {
			for _, value := range s.Values {
				longer = append(longer, append(slices.Clip(chosen), prefix+s.Name+"="+value))
			}
		}
		all = longer
	}
	return all
}

// A contender is one row of the results.
type contender struct {
	name     string
	kind     Kind
	install  pgserver.Install
	settings []string // the server's
	flags    []string // pgahead's
}

// tuned returns the fastest settings known for the server's own recovery.
func (v Variant) tuned() []string { return bench.Tuned(!v.NoFullPageWrites) }

// fixedSettings returns those that are not swept. They hold for the server that
// starts after pgahead too.
func (o Options) fixedSettings() []string {
	return combinations("", slices.DeleteFunc(slices.Clone(o.Settings), func(s Sweep) bool { return len(s.Values) != 1 }))[0]
}

func (o Options) contenders(w Workload, installs []pgserver.Install) (list []contender) {
	for _, kind := range o.Kinds {
		if kind == Pgahead || kind == InPlace && w.archived() && o.RestoreDelay == 0 {
			name := map[Kind]string{Pgahead: "pgahead", InPlace: "pgahead --archive"}[kind]
			for _, flags := range combinations("--", o.Flags) {
				list = append(list, contender{join(name, flags), kind, installs[0], append(o.tuned(), o.fixedSettings()...), flags})
			}
		} else if kind != InPlace {
			for n, install := range installs {
				name := "PostgreSQL " + install.String()
				if len(installs) > 1 {
					name += fmt.Sprintf(" #%d", n+1)
				}
				for _, settings := range combinations("", o.Settings) {
					list = append(list, o.servers(name, kind, install, settings)...)
				}
			}
		}
	}
	return list
}

func (o Options) servers(name string, kind Kind, install pgserver.Install, settings []string) (list []contender) {
	switch kind {
	case Tuned:
		return []contender{{join(name+" tuned", settings), kind, install, append(o.tuned(), settings...), nil}}
	case Default:
		return []contender{{join(name+" default", settings), kind, install, settings, nil}}
	}
	for _, chunk := range o.Chunks {
		list = append(list, contender{
			join(name+" + prefetch "+units.Size(int64(chunk)), settings), kind, install,
			append([]string{"recovery_prefetch=off"}, settings...), []string{fmt.Sprintf("--io-combine-limit=%dkB", chunk>>10)},
		})
	}
	return list
}

func join(name string, words []string) string {
	return strings.Join(append([]string{name}, words...), " ")
}

// check has each program parse its settings or flags without doing anything.
func (c contender) check(ctx context.Context, lab *bench.Lab, v Variant) error {
	args := []string{"-C", "port", "-D", lab.Host, "--config-file=/dev/null"}
	for _, s := range slices.Concat(v.settings(), c.settings) {
		args = append(args, "-c", s)
	}
	if out, err := pgserver.Command(ctx, c.install.Program("postgres"), args...).CombinedOutput(); err != nil {
		return bench.Refusef("PostgreSQL in %s refuses the settings of %q: %s", c.install.Bin, c.name, strings.TrimSpace(string(out)))
	}
	if c.kind.recovers() {
		args := slices.Concat([]string{"recover"}, c.flags, []string{"--help"})
		if out, err := pgserver.Command(ctx, lab.Pgahead, args...).CombinedOutput(); err != nil {
			return bench.Refusef("cannot run %q: %w: %s", c.name, err, strings.TrimSpace(string(out)))
		}
	}
	return nil
}
