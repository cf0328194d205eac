package walsource

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
)

const (
	consumedFile    = "pgahead-consumed" // in pg_wal, where the server ignores it
	consumedVersion = 1
	consumedNames   = 64 // the newest suffice: a run that needs them reads to the end
)

// consumedList tells a later run which files in pg_wal a command has taken out of
// its archive. That run's command may then deliver nothing though all is well.
//
// The file is not synced, and a failure to write it is no error: without it the
// later run only has a doubt.
type consumedList struct {
	Version int      `json:"version"`
	Command string   `json:"command"` // see Command.identity
	Names   []string `json:"names"`

	walDir string
	asked  []string // those of Names that this run has asked for
}

func readConsumed(walDir string) *consumedList {
	l := &consumedList{walDir: walDir}
	data, err := os.ReadFile(l.path())
	if err != nil || json.Unmarshal(data, l) != nil || l.Version != consumedVersion {
		return &consumedList{walDir: walDir}
	}
	return l
}

func (l *consumedList) path() string { return filepath.Join(l.walDir, consumedFile) }

func (l *consumedList) has(name string) bool { return fileSize(filepath.Join(l.walDir, name)) > 0 }

func (l *consumedList) ask(name string) {
	if slices.Contains(l.Names, name) && !slices.Contains(l.asked, name) {
		l.asked = append(l.asked, name)
	}
}

// vouchesFor reports whether this run has used a file that a command delivered.
func (l *consumedList) vouchesFor(command string) bool {
	return l.Command == command && slices.ContainsFunc(l.asked, l.has)
}

func (l *consumedList) add(command, name string) {
	if l.Command != command {
		l.Command, l.Names, l.asked = command, nil, nil
	}
	if !slices.Contains(l.Names, name) {
		l.Names = append(l.Names[max(0, len(l.Names)-consumedNames+1):], name)
		l.write()
	}
}

func (l *consumedList) forget(stale func(name string) bool) {
	before := len(l.Names)
	if l.Names = slices.DeleteFunc(l.Names, stale); len(l.Names) < before {
		l.write()
	}
}

// expire forgets the files that have left pg_wal, and all once recovery is over.
func (l *consumedList) expire() {
	recovering := slices.ContainsFunc([]string{"recovery.signal", "standby.signal"}, func(name string) bool {
		_, err := os.Lstat(filepath.Join(filepath.Dir(l.walDir), name))
		return err == nil
	})
	l.forget(func(name string) bool { return !recovering || !l.has(name) })
}

func (l *consumedList) write() {
	temp := l.path() + ".tmp"
	defer os.Remove(temp)
	if len(l.Names) == 0 {
		os.Remove(l.path())
		return
	}
	l.Version = consumedVersion
	if data, err := json.Marshal(l); err == nil && os.WriteFile(temp, append(data, '\n'), 0o640) == nil {
		os.Rename(temp, l.path())
	}
}
