package conf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

const hbaFile = "pg_hba.conf"

// A Problem would keep the server from starting, or leaves in doubt with which
// settings it will.
type Problem struct {
	Err error
	// Recovery says that the line was probably meant to steer recovery or
	// archiving. Any other may be right for a vendor's build of the server.
	Recovery bool
	// Understood says that every setting is known all the same.
	Understood bool
}

// Problems checks every name, the values that steer recovery, and the form of
// all numbers and Booleans. That no main file was found is not among
// them: see File.
func (s *Settings) Problems() (problems []Problem) {
	if s == nil {
		return nil
	}
	add := func(err error, recovery bool) {
		if err != nil {
			problems = append(problems, Problem{Err: err, Recovery: recovery})
		}
	}
	add(s.doubt, false)
	add(s.command.err, false)
	known := parametersOf(s.major)
	for _, e := range slices.Concat(s.command.entries, s.entries) {
		// A name with a dot is an extension's, and the server takes any.
		if _, ok := known[lowerASCII(e.Name)]; !ok && len(known) > 0 && !strings.Contains(e.Name, ".") {
			problems = append(problems, e.unknown(known, s.major))
		}
	}
	for _, e := range s.applied() {
		rule, steers := rules[lowerASCII(e.Name)]
		if !steers {
			rule = kinds[known[lowerASCII(e.Name)]]
		}
		if rule.accepts != nil && !rule.accepts(e.Value) {
			add(e.invalid(rule.remedy), steers)
		}
	}
	add(s.CheckTargets(), true)
	for _, err := range []error{s.checkWALLevel(), s.checkHBA()} {
		if err != nil {
			problems = append(problems, Problem{Err: err, Understood: true})
		}
	}
	return problems
}

// A rule says which values a parameter takes.
type rule struct {
	accepts func(value string) bool
	remedy  string
}

// rules covers what steers recovery or archiving and can be invalid.
var rules = map[string]rule{
	"archive_mode":                oneOf("write on, off or always", append([]string{"always"}, boolWords...)...),
	"recovery_prefetch":           oneOf("write on, off or try", append([]string{"try"}, boolWords...)...),
	"recovery_target_action":      oneOf("write pause, promote or shutdown", "pause", "promote", "shutdown"),
	"wal_level":                   oneOf("write minimal, replica or logical", "minimal", "replica", "logical", "archive", "hot_standby"),
	"hot_standby":                 boolean,
	"hot_standby_feedback":        boolean,
	"recovery_target_inclusive":   boolean,
	"archive_timeout":             duration(time.Second, 0),
	"max_standby_archive_delay":   duration(time.Millisecond, -1),
	"max_standby_streaming_delay": duration(time.Millisecond, -1),
	"recovery_min_apply_delay":    duration(time.Millisecond, 0),
	"wal_retrieve_retry_interval": duration(time.Millisecond, 1),
	"primary_slot_name":           matching(`[a-z\d_]{0,63}`, "write up to 63 lower-case letters, digits and underscores"),
	"recovery_target":             matching(`|immediate`, "write 'immediate', or use recovery_target_time, _xid, _lsn or _name"),
	"recovery_target_lsn":         matching(`|[[:xdigit:]]{1,8}/[[:xdigit:]]{1,8}`, "write it like 0/3000060"),
	"recovery_target_name":        {func(v string) bool { return len(v) < 64 }, "a restore point's name has at most 63 bytes"},
	"recovery_target_time":        matching(`|(?s:.*\d.*)`, "write it like 2025-03-01 14:30:00+01"), // package target reads the rest
}

// kinds gives the form of the other values. Their ranges are not checked.
var kinds = map[string]rule{
	"b": boolean,
	"n": number(nil, "write a number"),
	"s": number(sizeUnits, "write a number and one of B, kB, MB, GB or TB"),
	"t": number(timeUnits, "write a number and one of us, ms, s, min, h or d"),
}

func number(units []unit, remedy string) rule {
	return rule{func(v string) bool {
		m := quantity.FindStringSubmatch(v)
		return m != nil && (m[3] == "" || slices.ContainsFunc(units, func(u unit) bool { return u.name == m[3] }))
	}, remedy}
}

var boolean = rule{func(v string) bool { _, ok := parseBool(v); return ok }, "write on or off"}

func oneOf(remedy string, words ...string) rule {
	return rule{func(v string) bool { return slices.Contains(words, lowerASCII(v)) }, remedy}
}

func matching(pattern, remedy string) rule {
	return rule{lazyre.New(`^(?:` + pattern + `)$`).MatchString, remedy}
}

func duration(unit time.Duration, least int64) rule {
	return rule{func(v string) bool {
		n, ok := parseInt(v, timeUnits, float64(unit))
		return ok && n >= least
	}, fmt.Sprintf("write a number from %d up and one of us, ms, s, min, h or d", least)}
}

var targetName = lazyre.New(`^recovery_target(?:_time|_xid|_lsn|_name)?$`)

// IsTarget reports whether s is one of the five settings that say where recovery stops.
func (s Setting) IsTarget() bool { return targetName.MatchString(lowerASCII(s.Name)) }

// CheckTargets returns the Problem, if any, of a target that meets another. The
// server then does not start, even as a primary.
func (s *Settings) CheckTargets() error {
	var set entry
	for _, e := range s.applied() {
		switch {
		case !e.IsTarget() || e.line > 0 && s.OnCommandLine(e.Name):
		case set.Value == "" || strings.EqualFold(set.Name, e.Name):
			set = e
		case e.Value == "":
			return fmt.Errorf("%s: the server rejects the empty %s after %s in %s: remove the empty one", e.place(), e.Name, set.Name, set.place())
		default:
			return fmt.Errorf("two recovery targets are set, %s in %s and %s in %s: remove one", set.Name, set.place(), e.Name, e.place())
		}
	}
	return nil
}

func (s *Settings) checkWALLevel() error {
	if !strings.EqualFold(s.String("wal_level"), "minimal") {
		return nil
	}
	senders, _ := s.Int("max_wal_senders", 10)
	archives, _ := s.Bool("archive_mode", false)
	summarizes, _ := s.Bool("summarize_wal", false)
	if senders > 0 || archives || summarizes || strings.EqualFold(s.String("archive_mode"), "always") {
		return fmt.Errorf("%s: wal_level = minimal needs max_wal_senders = 0, and no archiving or summarizing: set those, or write replica", s.Place("wal_level"))
	}
	return nil
}

func (s *Settings) checkHBA() error {
	path, remedy := s.String("hba_file"), "restore it, or correct hba_file in "+s.Place("hba_file")
	switch {
	case s.file == "":
		return nil
	case path == "":
		path, remedy = filepath.Join(s.startDir(), hbaFile), "restore it, or set hba_file"
	case s.OnCommandLine("hba_file"):
		path = s.command.resolve(path, s.dataDir)
	case !filepath.IsAbs(path):
		return nil // it depends on where the server is started
	}
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("the server needs its %s: %w: %s", hbaFile, err, remedy)
	}
	return f.Close()
}
