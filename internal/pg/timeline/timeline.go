// Package timeline reads and writes timeline history files.
//
// Each timeline but the first has one, named like 00000003.history. It lists
// the ancestors, oldest first, each with the position at which it was left:
//
//	1 <tab> 0/3000158 <tab> no recovery target specified
//	2 <tab> 0/5A01F20 <tab> before 2025-03-01 12:00:00.000123+00
//
// Blank lines and lines that start with # are ignored.
package timeline

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

// Name returns the name of a timeline's history file.
func Name(tli wal.Timeline) string { return fmt.Sprintf("%08X.history", uint32(tli)) }

// ParseName is the reverse of Name. It reports false for any other file name.
func ParseName(name string) (wal.Timeline, bool) {
	n, _ := strconv.ParseUint(strings.TrimSuffix(name, ".history"), 16, 32)
	return wal.Timeline(n), Name(wal.Timeline(n)) == name
}

// Parse returns the history of tli, given the content of its history file.
// With no content, tli has no ancestors.
func Parse(tli wal.Timeline, data []byte) (wal.History, error) {
	var (
		history wal.History
		start   wal.LSN
		last    wal.Timeline
		number  int
	)
	for line := range strings.Lines(string(data)) {
		number++
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0][0] == '#' {
			continue
		}
		n, err := strconv.ParseUint(fields[0], 10, 32)
		parent := wal.Timeline(n)
		var end wal.LSN
		var problem string
		switch {
		case err != nil || len(fields) < 2 || end.UnmarshalText([]byte(fields[1])) != nil:
			problem = fmt.Sprintf("%.60q is not a timeline and an LSN", strings.TrimSpace(line))
		case parent <= last || parent >= tli:
			problem = fmt.Sprintf("timeline %d is out of order", parent)
		default:
			history = grow(history, parent, start)
			start, last = end, parent
			continue
		}
		return nil, fmt.Errorf("%s line %d: %s: restore the file from another copy", Name(tli), number, problem)
	}
	return grow(history, tli, start), nil
}

// grow adds a branch, in place of those that begin after it. The server lists
// such ancestors when it meets its target before its target timeline begins.
func grow(h wal.History, tli wal.Timeline, start wal.LSN) wal.History {
	for len(h) > 0 && h[len(h)-1].Start > start {
		h = h[:len(h)-1]
	}
	return append(h, wal.Branch{Timeline: tli, Start: start})
}

// maxReason keeps a line within the server's buffer for reading one.
const maxReason = 900

// Extend returns the history file of a timeline that forks from parent at the
// given position. parentFile is the parent's own history file, if it has one.
func Extend(version wal.Version, parentFile []byte, parent wal.Timeline, at wal.LSN, reason string) []byte {
	out := bytes.Clone(parentFile)
	if len(out) > 0 {
		out = append(out, '\n') // the server leaves this blank line too
	}
	// The server ends some reasons with a line end. One elsewhere would start a new entry.
	text := strings.TrimSuffix(reason, "\n")
	tail := reason[len(text):]
	text = strings.ReplaceAll(text[:min(len(text), maxReason)], "\n", " ")
	return fmt.Appendf(out, "%d\t%s\t%s%s\n", parent, walfmt.SpellLSN(uint8(version), at), text, tail)
}

// LastEntry returns the parent that a history file names, and where and why it was left.
func LastEntry(data []byte) (parent wal.Timeline, at wal.LSN, reason string) {
	for line := range strings.Lines(string(data)) {
		fields := strings.SplitN(strings.TrimSpace(line), "\t", 3)
		if n, err := strconv.ParseUint(fields[0], 10, 32); err == nil && len(fields) == 3 && at.UnmarshalText([]byte(fields[1])) == nil {
			parent, reason = wal.Timeline(n), fields[2]
		}
	}
	return parent, at, reason
}
