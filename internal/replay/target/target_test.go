package target

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

func TestFromSettings(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "the end of WAL",
		"recovery_target = immediate":           "the first consistent point",
		"recovery_target_xid = 4294968038":      "xid 742",
		"recovery_target_xid = '0x1b'":          "xid 27",
		"recovery_target_xid = 010":             "xid 8",
		"Recovery_Target_Name 'it''s'":          `restore point "it's"`,
		"recovery_target_lsn = '1/a0'":          "LSN 1/A0",
		"recovery_target_xid = '12 monkeys'":    "error: line 1: the target xid",
		"recovery_target_xid = 2":               "error: from 3 up",
		"recovery_target_lsn = 160":             "error: not an LSN",
		"recovery_target = Immediate":           "error: can only be",
		"recovery_target_inclusive = maybe":     "error: write on or off",
		"recovery_target_time = '2025-02-30'":   "error: no day 30",
		"recovery_target_name = a" + longName(): "error: 1 to 63 bytes",

		"recovery_target_xid = 9\nrecovery_target_name = a":                                             "error: two recovery targets",
		"recovery_target_xid = 9\nrecovery_target_xid = ''\nrecovery_target_name = a":                   `restore point "a"`,
		"recovery_target_time = '2025-03-01 9:00'\ntimezone = Japan\nrecovery_target_inclusive = false": "time 2025-03-01 00:00:00+00 (exclusive)",
	} {
		got, err := FromSettings(settings(t, 18, text))
		if problem, bad := strings.CutPrefix(want, "error: "); bad != (err != nil) || bad && !strings.Contains(err.Error(), problem) || !bad && got.String() != want {
			t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
		}
	}
}

func longName() string { return strings.Repeat("x", maxNameLength) }

// Any target must be able to replace any other, which the server makes hard.
func TestSettingsReplaceAnyTarget(t *testing.T) {
	values := [...]string{Time: "2025-03-01 14:30:00.25+00", XID: "742", LSN: "0/A0", Name: "it's", Immediate: "immediate"}
	pg, dir := pgtest.Newest(t), pgtest.Dir(t)
	write := func(name string, data []byte) {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for old := Time; old <= Immediate; old++ {
		for kind := None; kind <= Immediate; kind++ {
			for _, name := range []string{parameters[old], strings.ToUpper(parameters[old])} {
				line := conf.Setting{Name: name, Value: values[old]}.Line()
				target, err := Parse(kind, values[kind], false, settings(t, 18, line))
				if err != nil {
					t.Fatal(err)
				}
				write(conf.MainFile, []byte(line))
				var auto string
				for _, s := range target.Settings(settings(t, 18, line)) {
					if auto += s.Line() + "\n"; s.Value == "" && s.Name != name {
						t.Errorf("%v after %s empties %s, which is not set", target, line, s.Name)
					}
				}
				write(conf.AutoFile, []byte(auto))
				ask := parameters[kind]
				if kind == None {
					ask = parameters[old]
				}
				out := pgtest.Capture(t, pgserver.Command(t.Context(), pg.Program("postgres"), "-D", dir, "-C", ask))
				if out.Status != 0 || out.Stdout != values[kind]+"\n" {
					t.Errorf("%v after %s: %+v", target, line, out)
				}
			}
		}
	}
}

func TestSettingsAreFew(t *testing.T) {
	target := Target{Kind: XID, XID: 9, Inclusive: true}
	for text, want := range map[string]string{
		"": "[{recovery_target_xid 9}]",
		"recovery_target_name = a\nrecovery_target_name = ''": "[{recovery_target_xid 9}]",
		"recovery_target_inclusive = off":                     "[{recovery_target_xid 9} {recovery_target_inclusive on}]",
	} {
		if got := fmt.Sprint(target.Settings(settings(t, 18, text))); got != want {
			t.Errorf("after %q: %s", text, got)
		}
	}
	if got := target.Place(settings(t, 18, "", "recovery_target_xid = 9")); !strings.HasSuffix(got, "postgresql.conf line 2") {
		t.Errorf("the target is said to be set in %q", got)
	}
}

// The tests of whole restores compare each rule with the server.
func TestStops(t *testing.T) {
	const micros = 794_154_600_000_000
	at := xact.Timestamp(micros).Time()
	commit := &wal.Record{LSN: 100, XID: 7, Rmgr: wal.Transaction, Data: binary.LittleEndian.AppendUint64(nil, micros)}
	insert := &wal.Record{LSN: 100, XID: 7, Rmgr: wal.Heap, Data: commit.Data}
	for _, c := range []struct {
		target        Target
		rec           *wal.Record
		before, after bool
	}{
		{Target{Kind: Time, Time: at, Inclusive: true}, commit, false, false},
		{Target{Kind: Time, Time: at}, commit, true, false},
		{Target{Kind: Time, Time: at.Add(-1000), Inclusive: true}, commit, true, false},
		{Target{Kind: Time}, insert, false, false},
		{Target{Kind: XID, XID: 7, Inclusive: true}, commit, false, true},
		{Target{Kind: XID, XID: 7}, commit, true, false},
		{Target{Kind: XID, XID: 6}, commit, false, false},
		{Target{Kind: XID, XID: 7}, insert, false, false},
		{Target{Kind: LSN, LSN: 100, Inclusive: true}, insert, false, true},
		{Target{Kind: LSN, LSN: 99}, insert, true, false},
		{Target{Kind: LSN, LSN: 101}, insert, false, false},
		{Target{Kind: Immediate}, commit, false, false},
	} {
		if before, after := c.target.StopsBefore(c.rec), c.target.StopsAfter(c.rec); before != c.before || after != c.after {
			t.Errorf("%v at a %v record: before %v, after %v", c.target, c.rec.Rmgr, before, after)
		}
	}
}

func TestTimeline(t *testing.T) {
	for value, want := range map[string]wal.Timeline{"": 5, "latest": 5, "current": 5, "2": 2, "0x1A": 26, "0": 0, "1A": 0, "Latest": 0} {
		tli, latest, err := Timeline(value, 5)
		if tli != want || (err != nil) != (want == 0) || latest != (value == "" || value == "latest") {
			t.Errorf("%q: got %d, %v, %v", value, tli, latest, err)
		}
	}
}
