package autoconf

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

// Changed reports whether Save would write or remove anything.
func (f *File) Changed() bool { return !f.tidy || !f.sameAsSaved() || f.renewed() }

// renewed reports whether lines that had served are needed for this recovery too.
func (f *File) renewed() bool {
	return len(f.then.Lines) > 0 && f.now.outlives(f.then) && (f.then.BackupStart != f.now.BackupStart || f.then.Timeline != f.now.Timeline)
}

// Save makes the changes durable, and describes each in a sentence. After an
// error, Open the file again.
func (f *File) Save(ctx context.Context) (changes []string, err error) {
	if !f.Changed() {
		return nil, nil
	}
	if !f.tidy {
		if err := f.commitSide(ctx, f.then); err != nil {
			return nil, err
		}
	}
	if f.sameAsSaved() {
		f.lines = slices.Clone(f.saved)
	}
	next := ownership{f.now.BackupStart, f.now.Timeline, claimsOn(f.lines)}
	if !f.sameAsSaved() {
		if err := f.replace(ctx, next); err != nil {
			return nil, err
		}
	}
	changes = f.describe()
	f.saved = slices.Clone(f.lines)
	return changes, f.commitSide(ctx, next)
}

func (f *File) replace(ctx context.Context, next ownership) error {
	staged := f.dir.Join(stagedFile)
	if err := f.fs.WriteFile(ctx, staged, join(f.lines)); err != nil {
		return err
	}
	if err := f.writeSide(ctx, f.then, &next); err != nil {
		return err
	}
	return f.fs.Rename(ctx, staged, f.dir.Join(conf.AutoFile))
}

// commitSide leaves a side file that says own, and nothing else of a Save.
func (f *File) commitSide(ctx context.Context, own ownership) error {
	if err := f.writeSide(ctx, own, nil); err != nil {
		return err
	}
	// The old side file must be gone for good before the staged file is.
	if err := f.fs.Sync(ctx); err != nil {
		return err
	}
	for _, name := range leftovers {
		if err := f.fs.Remove(f.dir.Join(name)); err != nil {
			return err
		}
	}
	f.then, f.tidy = own, true
	return nil
}

// describe tells how the lines differ from the saved ones.
func (f *File) describe() (changes []string) {
	added := slices.Clone(f.lines)
	var removed []line
	for _, l := range f.saved {
		if i := slices.IndexFunc(added, func(a line) bool { return a.Setting == l.Setting }); i >= 0 {
			added = slices.Delete(added, i, i+1)
		} else {
			removed = append(removed, l)
		}
	}
	for _, l := range removed {
		if i := slices.IndexFunc(added, func(a line) bool { return f.show(a) == f.show(l) }); i >= 0 {
			changes = append(changes, fmt.Sprintf("Rewrote %s in %s.", f.show(l), conf.AutoFile))
			added = slices.Delete(added, i, i+1)
			continue
		}
		changes = append(changes, fmt.Sprintf("Removed %s from %s.", f.show(l), conf.AutoFile))
		was, _ := inForce(f.saved, l.Name)
		if now, ok := inForce(f.lines, l.Name); ok && was == l && now.Value != l.Value && !slices.Contains(added, now) {
			changes = append(changes, fmt.Sprintf("Restored %s in %s.", f.show(now), conf.AutoFile))
		}
	}
	for _, l := range added {
		changes = append(changes, fmt.Sprintf("Added %s to %s.", f.show(l), conf.AutoFile))
	}
	return changes
}

// scriptBody is what follows the folder in a generated command. It fills a screen.
var scriptBody = lazyre.New(`; ?p=%p;.*`)

func (f *File) show(l line) string {
	value := conf.Mask(l.Value)
	if f.generated != nil && f.generated(l.Value) {
		value = scriptBody.ReplaceAllString(value, "; ...")
	}
	return quote.Printable(conf.Setting{Name: l.Name, Value: value}.Line())
}
