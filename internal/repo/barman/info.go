package barman

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// info is a backup.info: lines of key=value in the order of the keys, where a value is
// None, plain text or a Python literal.
type info struct {
	repo.Info
	status      string
	tablespaces []backup.Tablespace
	label       string // backup_label, if Barman kept a copy
	size        int64  // of all that was in the backup's folder when it ended
	length      int    // of backup.info itself
	copied      bool   // by rsync
	compressed  bool
	snapshot    bool
	encryption  string
	// outside has the names of the configuration files that were not in the data directory.
	outside []string
}

// unfinished is false of a backup that only waits for its WAL, which may have come since.
func (i info) unfinished() bool {
	return i.status == "EMPTY" || i.status == "STARTED" || i.status == "FAILED" || i.status == "SYNCING"
}

// fields remembers the first value that it could not read.
type fields struct {
	values map[string]string
	err    error
}

func field[T any](f *fields, key string, parse func(string) (T, error)) (value T) {
	if text := f.values[key]; text != "" {
		var err error
		if value, err = parse(text); err != nil && f.err == nil {
			f.err = fmt.Errorf("its %s is %.80q", key, text)
		}
	}
	return value
}

func splitFields(text string) (*fields, error) {
	f := &fields{values: map[string]string{}}
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, value, ok := strings.Cut(line, "=")
		if !ok {
			return nil, fmt.Errorf("%.80q is not a key and a value", line)
		}
		if value = strings.TrimSpace(value); value == "None" {
			value = ""
		}
		f.values[strings.TrimSpace(key)] = value
	}
	// It comes after all else that matters, so nothing has been cut off before it.
	if _, ok := f.values["version"]; !ok {
		return nil, io.ErrUnexpectedEOF
	}
	return f, nil
}

func parseInfo(id, text string) (info, error) {
	f, err := splitFields(text)
	if err != nil {
		return info{}, err
	}
	i := info{Info: repo.Info{Label: id, Type: repo.Full}, status: f.values["status"], length: len(text)}
	if i.unfinished() {
		return i, nil
	}
	i.Start, i.End = field(f, "begin_xlog", parseLSN), field(f, "end_xlog", parseLSN)
	i.Began, i.Ended = field(f, "begin_time", parseTime), field(f, "end_time", parseTime)
	i.Timeline = field(f, "begin_wal", timelineOf)
	i.SystemID = field(f, "systemid", func(s string) (uint64, error) { return strconv.ParseUint(s, 10, 64) })
	i.Version = wal.Version(field(f, "version", parseSize) / 10000)
	i.size, i.Bytes = field(f, "size", parseSize), field(f, "cluster_size", parseSize)
	i.StoredBytes = cmp.Or(field(f, "deduplicated_size", parseSize), i.size)
	i.tablespaces, i.label = field(f, "tablespaces", parseTablespaces), field(f, "backup_label", unquote)
	i.copied, i.compressed = strings.HasPrefix(f.values["mode"], "rsync"), f.values["compression"] != ""
	i.snapshot, i.encryption = f.values["snapshots_info"] != "", f.values["encryption"]
	if i.Parent = f.values["parent_backup_id"]; i.Parent != "" {
		i.Type = repo.Incremental
	}
	for _, key := range []string{"config_file", "hba_file", "ident_file"} {
		if file := f.values[key]; !strings.HasPrefix(file, f.values["pgdata"]) {
			i.outside = append(i.outside, path.Base(file))
		}
	}
	_, listsTablespaces := f.values["tablespaces"]
	switch {
	case f.err != nil:
		return info{}, f.err
	case i.status != "DONE" && i.status != "WAITING_FOR_WALS":
		return info{}, fmt.Errorf("its status is %.80q", i.status)
	case i.Start == 0 || i.Timeline == 0 || i.End != 0 && i.End < i.Start || !listsTablespaces:
		return info{}, errors.New("it lacks a valid begin_xlog, begin_wal, end_xlog or tablespaces")
	case i.Parent != "" && (!isID(i.Parent) || i.Parent >= id):
		return info{}, fmt.Errorf("its parent %.80q is no earlier backup", i.Parent)
	}
	return i, nil
}

func parseLSN(text string) (lsn wal.LSN, err error) {
	err = lsn.UnmarshalText([]byte(text))
	return lsn, err
}

func parseSize(text string) (int64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	return int64(n), err
}

func timelineOf(segment string) (wal.Timeline, error) {
	n, err := strconv.ParseUint(segment[:min(8, len(segment))], 16, 32)
	return wal.Timeline(n), err
}

// parseTime gives zero for a time with no zone, which could be any machine's.
func parseTime(text string) (time.Time, error) {
	if t, err := time.Parse(time.DateTime+"-07:00", text); err == nil {
		return t.UTC(), nil
	}
	_, err := time.Parse(time.DateTime, text)
	return time.Time{}, err
}

const pythonString = `u?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`

var (
	isPythonString  = lazyre.New(`^` + pythonString + `$`).MatchString
	tablespaceTuple = lazyre.New(`^\(` + pythonString + `, (\d+)L?, (` + pythonString + `)\)(?:, |$)`)
	errLiteral      = errors.New("not the Python literal that was expected")
)

// parseTablespaces reads [('name', OID, 'path'), ...].
func parseTablespaces(text string) (spaces []backup.Tablespace, err error) {
	if len(text) < 2 || text[0] != '[' || text[len(text)-1] != ']' {
		return nil, errLiteral
	}
	for rest := text[1 : len(text)-1]; rest != ""; {
		m := tablespaceTuple.FindStringSubmatch(rest)
		if m == nil {
			return nil, errLiteral
		}
		oid, badOID := strconv.ParseUint(m[1], 10, 32)
		path, badPath := unquote(m[2])
		if err := errors.Join(badOID, badPath); err != nil {
			return nil, err
		}
		spaces, rest = append(spaces, backup.Tablespace{OID: wal.OID(oid), Path: path}), rest[len(m[0]):]
	}
	return spaces, nil
}

// unquote reads what Python's repr makes of a string. Its escapes are Go's, but \xNN
// stands for a character and not a byte.
func unquote(literal string) (string, error) {
	if !isPythonString(literal) {
		return "", errLiteral
	}
	literal = strings.TrimPrefix(literal, "u")
	var text strings.Builder
	for rest := literal[1 : len(literal)-1]; rest != ""; {
		r, _, tail, err := strconv.UnquoteChar(rest, literal[0])
		if err != nil {
			return "", err
		}
		text.WriteRune(r)
		rest = tail
	}
	return text.String(), nil
}
