// Package autoconf keeps pgahead's own lines in postgresql.auto.conf.
//
// A line of ours goes at the end, where it overrides the user's without touching
// them, so taking it out is all that it takes to bring theirs back. ALTER SYSTEM
// erases comments, so a side file says which lines are ours. It knows a line by
// its name and value: one that the user has changed is theirs.
package autoconf

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// Recovery tells one recovery of a directory from a later one.
type Recovery struct {
	BackupStart wal.LSN      // of backup_label, 0 if there is none
	Timeline    wal.Timeline // of pg_control's checkpoint
	Signalled   bool
	Primary     bool // pg_control's state is a primary's
}

// over reports whether the directory has left recovery.
func (now Recovery) over() bool { return now.Primary && !now.Signalled }

// outlives reports whether lines that were written then have served.
func (now Recovery) outlives(then ownership) bool {
	laterBackup := now.BackupStart != 0 && now.BackupStart != then.BackupStart
	return now.over() || laterBackup || now.Primary && now.Timeline > then.Timeline
}

type line struct {
	conf.Setting        // no name for a comment or a malformed line
	text         string // with its line end, if it has one
	owner        owner
}

type owner uint8

const (
	user owner = iota
	ours
	earlier // the release that kept no side file
)

// File is a directory's postgresql.auto.conf, with changes that only Save writes.
type File struct {
	fs        *durable.FS
	dir       *datadir.Dir
	now       Recovery
	generated func(command string) bool

	lines []line
	saved []line    // as on disk
	then  ownership // of the saved lines
	tidy  bool      // the side file says just that, and nothing is left of a Save that was cut short
}

// Open reads the file and drops, in memory, the lines that have served.
// generated recognises a restore_command that pgahead made for an archive.
func Open(ctx context.Context, fs *durable.FS, dir *datadir.Dir, now Recovery, generated func(command string) bool) (*File, error) {
	f := &File{fs: fs, dir: dir, now: now, generated: generated}
	if err := errors.Join(f.readLines(ctx), f.readOwnership(ctx)); err != nil {
		return nil, err
	}
	promoted := f.markEarlier()
	f.lines = slices.Clone(f.saved)
	served := now.outlives(f.then)
	f.drop(now.Signalled, func(i int, l line) bool {
		return l.owner == ours && served || l.owner == earlier && (now.over() || i <= promoted)
	})
	return f, nil
}

func (f *File) readLines(ctx context.Context) error {
	data, err := f.fs.ReadFile(ctx, f.dir.Join(conf.AutoFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for text := range strings.Lines(string(data)) {
		setting, _ := conf.ParseLine(text) // conf.Load reports a malformed line
		f.saved = append(f.saved, line{Setting: setting, text: text})
	}
	return nil
}

// drop takes lines out. Empty targets stay if the server would not start without
// them, as when the user has a target on either side of one. But they must
// not leave a recovery that is to come with no target at all.
func (f *File) drop(recovering bool, gone func(i int, l line) bool) {
	var rest, withEmpty []line
	for i, l := range f.lines {
		if !gone(i, l) {
			rest = append(rest, l)
		} else if !l.isEmptyTarget() {
			continue
		}
		withEmpty = append(withEmpty, l)
	}
	f.lines = rest
	if len(withEmpty) == len(rest) || recovering && !slices.ContainsFunc(rest, func(l line) bool { return l.IsTarget() && l.Value != "" }) {
		return
	}
	if f.targetsClash(rest) && !f.targetsClash(withEmpty) {
		f.lines = withEmpty
	}
}

func (l line) isEmptyTarget() bool { return l.IsTarget() && l.Value == "" }

func (f *File) targetsClash(lines []line) bool {
	s, err := conf.Load(f.dir.Path, "")
	if err == nil {
		s, err = s.WithAuto(join(lines))
	}
	return err == nil && s.CheckTargets() != nil // the caller's own Load reports an error
}

// Set adds lines that are ours until they are withdrawn.
func (f *File) Set(set ...conf.Setting) {
	for _, s := range set {
		f.lines = slices.DeleteFunc(f.lines, func(l line) bool { return l.replaceable() && l.Name == s.Name })
		f.lines = append(f.lines, line{s, s.Line() + "\n", ours})
	}
}

// SetForGood adds lines that are the user's from then on.
func (f *File) SetForGood(set ...conf.Setting) {
	for _, s := range set {
		f.Withdraw(s.Name)
		last, _ := inForce(f.lines, s.Name)
		if last.Setting != s || slices.ContainsFunc(f.lines, line.IsInclude) && f.lines[len(f.lines)-1].Setting != s {
			f.lines = append(f.lines, line{s, s.Line() + "\n", user})
		}
	}
}

// Withdraw takes out our lines for these parameters.
func (f *File) Withdraw(names ...string) {
	f.lines = slices.DeleteFunc(f.lines, func(l line) bool {
		return l.replaceable() && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, l.Name) })
	})
}

// WithdrawAll takes out all our lines, and those that the earlier release left.
func (f *File) WithdrawAll() { f.drop(false, func(_ int, l line) bool { return l.owner != user }) }

// Owns reports whether the file's last line for a parameter is pgahead's to replace.
func (f *File) Owns(name string) bool {
	l, _ := inForce(f.lines, name)
	return l.replaceable()
}

// replaceable includes the earlier release's command, which kills a standby whose
// folder has gone. Its empty targets may still be needed: see drop.
func (l line) replaceable() bool { return l.owner == ours || l.owner == earlier && !l.IsTarget() }

func inForce(lines []line, name string) (line, bool) {
	for _, l := range slices.Backward(lines) {
		if strings.EqualFold(l.Name, name) {
			return l, true
		}
	}
	return line{}, false
}

// Content returns the file as Save would write it.
func (f *File) Content() []byte {
	if f.sameAsSaved() {
		return join(f.saved)
	}
	return join(f.lines)
}

// sameAsSaved disregards order where the server does, so that a run which
// withdraws lines and sets them again changes nothing.
func (f *File) sameAsSaved() bool {
	includes := slices.ContainsFunc(f.lines, line.IsInclude)
	group := func(l line) string {
		switch {
		case includes:
			return ""
		case l.IsTarget():
			return "recovery_target"
		}
		return strings.ToLower(l.Name)
	}
	grouped := func(lines []line) []line {
		return slices.SortedStableFunc(slices.Values(lines), func(a, b line) int { return strings.Compare(group(a), group(b)) })
	}
	return slices.EqualFunc(grouped(f.lines), grouped(f.saved), line.same)
}

func (l line) same(other line) bool { return l.Setting == other.Setting && l.owner == other.owner }

func join(lines []line) []byte {
	var content []byte
	for _, l := range lines {
		if len(content) > 0 && content[len(content)-1] != '\n' {
			content = append(content, '\n')
		}
		content = append(content, l.text...)
	}
	return content
}
