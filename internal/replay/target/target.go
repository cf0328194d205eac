// Package target reads a recovery target from settings or flags, and decides at
// which record recovery stops, exactly as the server does.
package target

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/wal"
)

// Kind says what a target is given by.
type Kind uint8

// The kinds of target.
const (
	None Kind = iota // the end of the WAL
	Time
	XID
	LSN
	Name      // a restore point
	Immediate // the first consistent position, which only the caller knows
)

// parameters names the setting of each kind.
var parameters = [...]string{
	Time:      "recovery_target_time",
	XID:       "recovery_target_xid",
	LSN:       "recovery_target_lsn",
	Name:      "recovery_target_name",
	Immediate: "recovery_target",
}

const (
	inclusiveParameter = "recovery_target_inclusive"
	maxNameLength      = 63
	timeLayout         = "2006-01-02 15:04:05.999999-07"
)

// Target is where recovery is to stop. The zero value is no target.
type Target struct {
	Kind Kind
	// Inclusive says whether a record at the time, xid or LSN itself is replayed.
	Inclusive bool

	// The one of these that belongs to Kind is set.
	Time time.Time // in UTC
	XID  wal.XID
	LSN  wal.LSN
	Name string
}

// FromSettings returns the target that a configuration sets.
func FromSettings(s *conf.Settings) (Target, error) {
	inclusive, err := s.Bool(inclusiveParameter, true)
	if err != nil {
		return Target{}, err
	}
	kind := None
	for k := Time; k <= Immediate; k++ {
		if s.String(parameters[k]) == "" {
			continue
		}
		if kind != None {
			return Target{}, fmt.Errorf("two recovery targets are set, %s in %s and %s in %s: remove one",
				parameters[kind], s.Place(parameters[kind]), parameters[k], s.Place(parameters[k]))
		}
		kind = k
	}
	t, err := Parse(kind, s.String(parameters[kind]), inclusive, s)
	if err != nil {
		return Target{}, fmt.Errorf("%s: %w", s.Place(parameters[kind]), err)
	}
	return t, nil
}

// Parse reads value as the server reads the setting of that kind. The settings,
// which may be nil, give the time zone and the order of day and month.
func Parse(kind Kind, value string, inclusive bool, s *conf.Settings) (Target, error) {
	t := Target{Kind: kind, Inclusive: inclusive}
	var err error
	switch kind {
	case Time:
		if t.Time, err = parseTime(value, s, time.Now()); err != nil {
			err = fmt.Errorf("cannot read the target time %.100q: %w: write it like 2025-03-01 14:30:00+01", value, err)
		}
	case XID:
		// The epoch that pg_current_xact_id() includes is not in the WAL.
		n, ok := parseUnsigned(value, 64)
		if t.XID = wal.XID(n); !ok || !t.XID.IsNormal() {
			err = fmt.Errorf("the target xid %.100q is not a transaction id: write a whole number from 3 up", value)
		}
	case LSN:
		err = t.LSN.UnmarshalText([]byte(strings.TrimSpace(value)))
	case Name:
		if t.Name = value; value == "" || len(value) > maxNameLength {
			err = fmt.Errorf("the target name %.100q is not a restore point's, which has 1 to %d bytes", value, maxNameLength)
		}
	case Immediate:
		if value != "" && value != "immediate" {
			err = fmt.Errorf("recovery_target is %.100q, but can only be 'immediate'", value)
		}
	}
	if err != nil {
		return Target{}, err
	}
	return t, nil
}

// parseUnsigned reads a number as C does: 0x starts a hexadecimal one and 0 an
// octal one. Unlike the server it refuses what follows the digits.
func parseUnsigned(text string, bits int) (uint64, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(text), "+"), 0, bits)
	lower := strings.ToLower(text)
	return n, err == nil && !strings.ContainsAny(lower, "_o") && (strings.Contains(lower, "x") || !strings.Contains(lower, "b"))
}

// Timeline reads a value of recovery_target_timeline, given the timeline that
// recovery starts on. For "latest" and "" it returns that one and true.
func Timeline(value string, current wal.Timeline) (tli wal.Timeline, latest bool, err error) {
	switch value {
	case "", "latest":
		return current, true, nil
	case "current":
		return current, false, nil
	}
	n, ok := parseUnsigned(value, 32)
	if !ok || n == 0 {
		return 0, false, fmt.Errorf("the target timeline %.100q is not latest, current or a number: write one from a file name with 0x before it", value)
	}
	return wal.Timeline(n), false, nil
}

func (t Target) value() string {
	switch t.Kind {
	case Time:
		return t.Time.UTC().Format(timeLayout)
	case XID:
		return strconv.FormatUint(uint64(t.XID), 10)
	case LSN:
		return t.LSN.String()
	case Name:
		return t.Name
	case Immediate:
		return "immediate"
	}
	return ""
}

// Names lists the parameters that Settings may set.
func Names() []string { return append(slices.Clone(parameters[Time:]), inclusiveParameter) }

// Settings returns the least that makes a server with the configuration s stop
// at t, when it is added at the end. Lines that are to be withdrawn must already
// be gone from s. The order matters: the server rejects even an empty target
// after one that is set. No file overrides a target on the command line.
func (t Target) Settings(s *conf.Settings) []conf.Setting {
	var set []conf.Setting
	for _, name := range parameters[Time:] {
		for _, spelling := range s.Spellings(name) {
			if spelling != parameters[t.Kind] {
				set = append(set, conf.Setting{Name: spelling})
			}
		}
	}
	if t.Kind == None {
		return set
	}
	set = append(set, conf.Setting{Name: parameters[t.Kind], Value: t.value()})
	if inclusive, err := s.Bool(inclusiveParameter, true); err != nil || inclusive != t.Inclusive {
		value := "off"
		if t.Inclusive {
			value = "on"
		}
		set = append(set, conf.Setting{Name: inclusiveParameter, Value: value})
	}
	return set
}

// Place returns where s sets a target of t's kind, or "" if it does not.
func (t Target) Place(s *conf.Settings) string {
	if s.String(parameters[t.Kind]) == "" {
		return ""
	}
	return s.Place(parameters[t.Kind])
}

// String describes t for a message, such as "xid 742 (exclusive)".
func (t Target) String() string {
	switch t.Kind {
	case None:
		return "the end of WAL"
	case Immediate:
		return "the first consistent point"
	case Name:
		return fmt.Sprintf("restore point %q", t.Name)
	}
	text := [...]string{Time: "time ", XID: "xid ", LSN: "LSN "}[t.Kind] + t.value()
	if !t.Inclusive {
		text += " (exclusive)"
	}
	return text
}

// StopsBefore reports whether recovery ends without replaying rec. It is false
// for Immediate, and for a malformed record, which replay will report.
func (t Target) StopsBefore(rec *wal.Record) bool {
	switch t.Kind {
	case LSN:
		return !t.Inclusive && rec.LSN >= t.LSN
	case XID:
		return !t.Inclusive && endsTransaction(rec, t.XID)
	case Time:
		// Several transactions can share a time, so even an inclusive target
		// is known to be complete only at the first that is later.
		ended, ok := xact.EndTime(rec)
		return ok && (ended.After(t.Time) || !t.Inclusive && ended.Equal(t.Time))
	}
	return false
}

// StopsAfter is like StopsBefore, for recovery that ends once rec is replayed.
func (t Target) StopsAfter(rec *wal.Record) bool {
	switch t.Kind {
	case LSN:
		return t.Inclusive && rec.LSN >= t.LSN
	case XID:
		return t.Inclusive && endsTransaction(rec, t.XID)
	case Name:
		if rec.Rmgr == wal.XLOG && xlog.Type(rec) == xlog.RestorePoint {
			name, err := xlog.DecodeRestorePoint(rec)
			return err == nil && name == t.Name
		}
	}
	return false
}

func endsTransaction(rec *wal.Record, xid wal.XID) bool {
	return xact.Ends(rec) && endedXID(rec) == xid
}

// endedXID returns the transaction that a commit or an abort ends, or 0.
func endedXID(rec *wal.Record) wal.XID {
	if kind := xact.Type(rec); kind == xact.Commit || kind == xact.Abort {
		return rec.XID
	}
	var outcome xact.Outcome
	if outcome.Decode(rec) != nil {
		return 0
	}
	return outcome.XID
}
