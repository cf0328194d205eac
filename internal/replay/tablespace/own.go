package tablespace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// ErrForeign matches the error for a directory that cannot be read, because a
// part of it is another cluster's.
var ErrForeign = errors.New("another cluster's files")

func notOwn(dir *datadir.Dir, part, why string) error {
	return failure.ForeignTablespace.Errorf("%s leads to %w in %s: %s. A copy needs its own copy of them, made at the same time: link it to that",
		dir.Join(part), ErrForeign, resolved(dir.Join(part)), why)
}

// CheckOwn is for a command that only reads. It refuses what CheckUnshared does,
// and a cleanly stopped directory whose links lead to pages written after it stopped.
func CheckOwn(ctx context.Context, dir *datadir.Dir) error {
	if err := CheckUnshared(dir); err != nil || !isShutDown(dir) {
		return err
	}
	left := probeBytes
	for _, f := range laterFiles(dir) {
		n, err := f.probe(ctx, min(left, probeBytes/4))
		if left -= n; err != nil || left <= 0 {
			return err
		}
	}
	return nil
}

// CheckUnshared refuses a directory that has a part in common with another
// which is running, or which it was copied from and has run since.
func CheckUnshared(dir *datadir.Dir) error {
	ours := parts(dir)
	if !isShutDown(dir) { // or else nothing reads the WAL
		ours = append(ours, "pg_wal")
	}
	for _, other := range workplaces(dir) {
		if part := common(dir, ours, other); part != "" && isRunning(other) {
			return notOwn(dir, part, "the server of "+other.Path+" is using them")
		}
	}
	for _, other := range origins(dir, ours) {
		if part := common(dir, ours, other); part != "" && movedOn(dir.Control, other.Control) {
			return notOwn(dir, part, other.Path+" uses them too, and has run since")
		}
	}
	return nil
}

// movedOn reports whether an original has run since a copy of it was made, or
// has been replaced. The time is known to the second only.
func movedOn(copied, original *control.File) bool {
	if original.SystemID != copied.SystemID || original.Checkpoint > copied.Checkpoint {
		return true
	}
	started := copied.State == control.ShutDown && original.State != control.ShutDown
	return original.Checkpoint == copied.Checkpoint && (original.Time > copied.Time || original.Time == copied.Time && started)
}

func isShutDown(dir *datadir.Dir) bool {
	return dir.Control.State == control.ShutDown && !dir.Signalled() && !dir.Has(backup.LabelFile)
}

// parts names the directories that hold relations or say which rows are visible.
func parts(dir *datadir.Dir) []string {
	names := []string{"base", "global", "pg_xact", "pg_multixact"}
	databases, _ := os.ReadDir(dir.Join("base")) // whoever reads the files reports what cannot be listed
	for _, e := range databases {
		if e.Type()&fs.ModeSymlink != 0 {
			names = append(names, "base/"+e.Name())
		}
	}
	spaces, _ := links(dir.Path)
	for _, t := range spaces {
		names = append(names, dir.TablespacePath(t.OID))
	}
	return names
}

// common returns the first of dir's parts that other has too, or "".
func common(dir *datadir.Dir, ours []string, other *datadir.Dir) string {
	theirs := parts(other)
	for _, part := range ours {
		same := func(name string) bool { return sameFile(dir.Join(part), other.Join(name)) }
		if same(part) || strings.HasPrefix(part, "pg_tblspc") && slices.ContainsFunc(theirs, same) {
			return part
		}
	}
	return ""
}

var startedIn = lazyre.New(`"-D" "(/[^"]*)"`)

// origins returns the data directories that dir may be a copy of: the one that
// its server was last started in, and those that its links lead into.
func origins(dir *datadir.Dir, ours []string) (others []*datadir.Dir) {
	var paths []string
	if info, err := os.Stat(dir.Join("postmaster.opts")); err == nil && info.Mode().IsRegular() {
		options, _ := os.ReadFile(dir.Join("postmaster.opts"))
		if m := startedIn.FindSubmatch(options); m != nil {
			paths = append(paths, string(m[1]))
		}
	}
	for _, part := range ours {
		if path, ok := strings.CutSuffix(resolved(dir.Join(part)), "/"+part); ok {
			paths = append(paths, path)
		}
	}
	for _, path := range paths {
		if sameFile(path, dir.Path) {
			continue
		}
		if other, err := datadir.Open(path); err == nil {
			others = append(others, other)
		}
	}
	return others
}

// resolved follows the links in path, if they lead anywhere.
func resolved(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

// Horizon is the latest LSN that a page in one part of a directory can have.
// The zero value allows any.
type Horizon struct {
	dir  *datadir.Dir
	part string
	lsn  wal.LSN
}

// HorizonOf is for a directory whose WAL ends with its checkpoint. It sets no
// limit on a part that lies within the directory: later pages there are the
// cluster's own, as after pg_resetwal.
func HorizonOf(dir *datadir.Dir, part string) Horizon {
	if strings.HasPrefix(resolved(dir.Join(part)), resolved(dir.Path)+"/") {
		return Horizon{}
	}
	return Horizon{dir, part, max(dir.Control.Checkpoint, dir.Control.MinRecoveryPoint)}
}

// Check refuses a sound page that was written beyond the horizon.
func (h Horizon) Check(p *page.Page) error {
	if lsn := wal.LSN(p.LSN()); h.dir != nil && lsn > h.lsn {
		return notOwn(h.dir, h.part, fmt.Sprintf("a page there was written at %s, and this directory's WAL ends at %s", lsn, h.lsn))
	}
	return nil
}

// probeBytes bounds what CheckOwn reads: in a copy that did not keep the files'
// times, all of them may look later.
const probeBytes int64 = 256 << 20

// laterFile is a relation's file that a link leads to, and that was modified after pg_control.
type laterFile struct {
	fs.FileInfo
	path    string
	first   page.Number
	horizon Horizon
}

// laterFiles returns the latest first.
func laterFiles(dir *datadir.Dir) (files []laterFile) {
	stopped, err := os.Stat(dir.Join("global", "pg_control"))
	if err != nil {
		return nil
	}
	for _, part := range parts(dir) {
		horizon := HorizonOf(dir, part)
		if horizon.dir == nil || part == "pg_xact" || part == "pg_multixact" {
			continue
		}
		_ = filepath.WalkDir(resolved(dir.Join(part)), func(path string, e fs.DirEntry, err error) error {
			number, _, segment, ok := datadir.ParseFileName(filepath.Base(path))
			if err != nil || !ok || !e.Type().IsRegular() {
				return nil
			}
			info, err := e.Info()
			if err != nil || !info.ModTime().After(stopped.ModTime()) {
				return nil
			}
			// The pages of an unlogged index may have a counter in place of an LSN.
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), fmt.Sprint(number, "_init"))); err != nil {
				files = append(files, laterFile{info, path, page.Number(segment * dir.Control.SegmentBlocks), horizon})
			}
			return nil
		})
	}
	slices.SortFunc(files, func(a, b laterFile) int { return b.ModTime().Compare(a.ModTime()) })
	return files
}

// probe checks pages spread evenly over the file, about most bytes in all.
// Damage is for the command itself to report.
func (f laterFile) probe(ctx context.Context, most int64) (read int64, err error) {
	file, err := os.Open(f.path)
	if err != nil {
		return 0, nil
	}
	defer file.Close()
	var p page.Page
	step := f.Size()/most + 1
	for n := f.Size()/page.Size - 1; n >= 0 && ctx.Err() == nil; n -= step {
		read += page.Size
		if _, err := file.ReadAt(p[:], n*page.Size); err != nil {
			continue
		}
		if err := f.horizon.Check(&p); err != nil && p.Verify(f.first+page.Number(n), f.horizon.dir.Control.Checksums) == nil {
			return read, err
		}
	}
	return read, ctx.Err()
}
