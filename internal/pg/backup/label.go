// Package backup reads the two files that mark a base backup.
//
// backup_label says where recovery starts:
//
//	START WAL LOCATION: 0/2000028 (file 000000010000000000000002)
//	CHECKPOINT LOCATION: 0/2000080
//	BACKUP METHOD: streamed
//	BACKUP FROM: primary
//	START TIME: 2025-03-01 12:00:00 UTC
//	LABEL: pg_basebackup base backup
//	START TIMELINE: 1
//
// tablespace_map lists the links to make in pg_tblspc, as an OID, a space and a
// path on each line. A backslash protects a line end or another backslash.
package backup

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// The files' names in the data directory.
const (
	LabelFile = "backup_label"
	MapFile   = "tablespace_map"
)

// Label is the content of backup_label.
type Label struct {
	Start       wal.LSN // the checkpoint's redo position
	Checkpoint  wal.LSN
	Timeline    wal.Timeline
	Streamed    bool // consistency requires the backup's end; false after pg_rewind
	FromStandby bool
	Incremental bool
}

var labelHead = lazyre.New(`^START WAL LOCATION: (\S+) \(file ([[:xdigit:]]{8})\S{16}\)\nCHECKPOINT LOCATION: (\S+)\n`)

// ParseLabel reads backup_label. What the server would reject is an error.
func ParseLabel(data []byte) (Label, error) {
	text := string(data)
	var l Label
	m := labelHead.FindStringSubmatch(text)
	if m == nil || l.Start.UnmarshalText([]byte(m[1])) != nil || l.Checkpoint.UnmarshalText([]byte(m[3])) != nil {
		if labelHead.MatchString(strings.ReplaceAll(text, "\r", "")) && m == nil {
			return Label{}, fmt.Errorf("%s has Windows line ends, which the server rejects: remove the carriage returns", LabelFile)
		}
		return Label{}, badLabel("it does not begin with START WAL LOCATION and CHECKPOINT LOCATION")
	}
	tli, _ := strconv.ParseUint(m[2], 16, 32)
	l.Timeline = wal.Timeline(tli)
	if l.Timeline == 0 || l.Checkpoint < l.Start {
		return Label{}, badLabel(fmt.Sprintf("no backup starts at %s on timeline %d with its checkpoint at %s", l.Start, l.Timeline, l.Checkpoint))
	}

	// Each further line is optional but has its place, so text in the user's
	// label cannot pass for the lines before it.
	rest := text[len(m[0]):]
	field := func(key string) (string, bool) {
		line, after, _ := strings.Cut(rest, "\n")
		value, ok := strings.CutPrefix(line, key+":")
		if !ok {
			return "", false
		}
		rest = strings.TrimLeft(after, " \t\r\n")
		return strings.TrimSpace(value), true
	}
	method, _ := field("BACKUP METHOD")
	from, _ := field("BACKUP FROM")
	l.Streamed, l.FromStandby = method == "streamed", from == "standby"
	field("START TIME")
	field("LABEL")
	if value, ok := field("START TIMELINE"); ok && value != strconv.FormatUint(tli, 10) {
		return Label{}, badLabel(fmt.Sprintf("START TIMELINE is %s but its first WAL file is on timeline %d", value, tli))
	}
	l.Incremental = strings.Contains("\n"+rest, "\nINCREMENTAL FROM LSN:")
	return l, nil
}

func badLabel(problem string) error {
	return fmt.Errorf("%s is damaged: %s: restore it from the backup, and do not delete it", LabelFile, problem)
}
