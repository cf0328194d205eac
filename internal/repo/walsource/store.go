package walsource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// store has custody of fetched files, any of which may be the only copy.
type store struct {
	walDir string
	size   wal.SegmentSize
	opts   Options

	spool   *spool // nil until the first fetch
	adopted []*spool
	held    map[string]*heldFile
	remains map[string][]remnant // by the name that was being fetched
}

// heldFile is a delivered file in a spool.
type heldFile struct {
	path   string
	kept   bool // the server can find it too
	vetted bool // it has been fetched a second time
}

// remnant is what a failed fetch or an earlier run left. A fresh delivery is
// better, since a remnant may be stale or unfinished.
type remnant struct {
	path   string
	suffix string // what follows %p in its name
	sound  bool   // it passes for the file
}

func newStore(walDir string, size wal.SegmentSize, opts Options) *store {
	return &store{walDir: walDir, size: size, opts: opts, held: map[string]*heldFile{}, remains: map[string][]remnant{}}
}

// RescueSpools passes to opts.Keep the files that killed runs have fetched into
// pg_wal, and removes their spools. A file that Keep may not have stays, with a
// warning. It is for a run without a command: a Command adopts them by itself.
func RescueSpools(ctx context.Context, walDir string, size wal.SegmentSize, opts Options) error {
	walDir, err := filepath.Abs(walDir)
	if err != nil {
		return err
	}
	s := newStore(walDir, size, opts)
	s.adopt()
	defer readConsumed(walDir).expire()
	return s.close(ctx)
}

var spooledName = lazyre.New(`^(bad-)?(f\d+-)?([0-9A-F]{24}(?:\.partial|\.[0-9A-F]{8}\.backup)?|[0-9A-F]{8}\.history)(.*)$`)

// adopt takes over the spools of earlier runs.
func (s *store) adopt() {
	s.adopted = orphanedSpools(s.walDir)
	for _, orphan := range s.adopted {
		for _, path := range entriesWith(orphan.path, "") {
			m := spooledName.FindStringSubmatch(filepath.Base(path))
			if m == nil {
				os.RemoveAll(path)
			} else if r, ok := s.appraise(m[3], path, m[4], m[1] != ""); ok {
				s.remains[m[3]] = append(s.remains[m[3]], r)
			} else {
				os.RemoveAll(path)
			}
		}
	}
}

// appraise reports whether a file that a fetch left is worth saving: it is if the
// command claimed success, or if it is not visibly unfinished.
func (s *store) appraise(name, path, suffix string, claimed bool) (remnant, bool) {
	r := remnant{path: path, suffix: suffix}
	head, length, err := readHead(path, 16)
	switch {
	case err != nil:
		info, err := os.Stat(path)
		return r, err == nil && info.Mode().IsRegular()
	case length == 0:
		return r, false
	case claimed:
		return r, true
	case codecOf(head) != nil:
		return r, expandsWhole(path, codecOf(head))
	case suffix != "":
		return r, !isSegmentHead(head, name, s.size) || length == int64(s.size)
	case isHistory(name):
		data, _ := os.ReadFile(path)
		r.sound = strings.HasSuffix(string(data), "\n")
		return r, r.sound
	}
	err = s.check(name, path)
	r.sound = err == nil
	return r, !isShort(err)
}

func isHistory(name string) bool { return strings.HasSuffix(name, ".history") }

func isSegmentHead(head []byte, name string, size wal.SegmentSize) bool {
	_, start, ok := size.ParseName(name)
	return ok && len(head) >= 16 && walfmt.Header(head).Address() == start
}

func expandsWhole(path string, c *codec.Codec) bool {
	file, err := os.Open(path)
	if err != nil {
		return true // it has not been shown to be worthless
	}
	defer file.Close()
	content, err := c.Open(file)
	if err == nil {
		defer content.Close()
		_, err = io.Copy(io.Discard, content)
	}
	return !errors.Is(err, io.ErrUnexpectedEOF)
}

// check looks at a file that a command claims to have delivered. Commands that
// share a temporary file can swap their results without failing.
func (s *store) check(name, path string) error {
	head, length, err := readHead(path, walfmt.LongHeaderSize)
	label := "the archive's " + name + ", as restore_command delivers it,"
	whole, partial := strings.CutSuffix(name, ".partial")
	_, start, isSegment := s.size.ParseName(whole)
	switch {
	case err != nil:
		return fmt.Errorf("%s cannot be read: %v", label, err)
	case codecOf(head) != nil:
		return fmt.Errorf("%s is still compressed: make the command pass it through %s -dc", label, codecOf(head).Program)
	case !isSegment:
		return nil
	}
	if len(head) == walfmt.LongHeaderSize && writtenFor(head, start) && s.opts.SystemID != 0 {
		if id, _, _ := walfmt.Header(head).Cluster(); id != s.opts.SystemID {
			return fmt.Errorf("%s is %w: its system identifier is %d, and this cluster's is %d: point restore_command at this cluster's archive",
				label, wal.ErrForeign, id, s.opts.SystemID)
		}
	}
	switch {
	case length > int64(s.size), length < int64(s.size) && !partial:
		return wrongSize(label, length, s.size)
	case writtenFor(head, start), partial && strings.Trim(string(head), "\x00") == "":
		return nil // pg_receivewal fills a new file with zeros first
	case len(head) < walfmt.ShortHeaderSize:
		return wrongSize(label, length, s.size)
	}
	return &FileError{Path: label, Problem: fmt.Sprintf("begins with a page for %s and not %s", walfmt.Header(head).Address(), start)}
}

// hold takes in a delivered file, which replaces the remnants of that name.
func (s *store) hold(name, path string) {
	s.held[name] = &heldFile{path: path}
	if r, ok := s.spare(name); ok && s.continues(name, r.path, path) {
		os.Remove(path)
		s.held[name].path = r.path
	}
	for _, r := range s.remains[name] {
		if r.path != s.held[name].path {
			os.Remove(r.path)
		}
	}
	delete(s.remains, name)
}

func (s *store) continues(name, long, short string) bool {
	_, start, ok := s.size.ParseName(strings.TrimSuffix(name, ".partial"))
	return ok && continues(long, short, start)
}

// spare returns the best remnant that passes for the file.
func (s *store) spare(name string) (best remnant, ok bool) {
	for _, r := range s.remains[name] {
		if r.sound && (!ok || s.continues(name, r.path, best.path)) {
			best, ok = r, true
		}
	}
	return best, ok
}

// addRemnant saves what a failed fetch left. If an earlier one left the same,
// the source evidently still has it, and neither is needed.
func (s *store) addRemnant(name string, fresh remnant) {
	before := len(s.remains[name])
	s.remains[name] = slices.DeleteFunc(s.remains[name], func(old remnant) bool {
		return old.suffix == fresh.suffix && samePrefix(old.path, fresh.path, fileSize(old.path)) && os.Remove(old.path) == nil
	})
	if len(s.remains[name]) < before {
		os.Remove(fresh.path)
	} else {
		s.remains[name] = append(s.remains[name], fresh)
	}
	if len(s.remains[name]) == 0 {
		delete(s.remains, name)
	}
}

// safe reports whether pg_wal has all that a held file does.
func (s *store) safe(name string) bool {
	h, local := s.held[name], filepath.Join(s.walDir, name)
	if info, err := os.Lstat(local); !h.kept && err == nil && info.Mode().IsRegular() {
		h.kept = sameFile(local, h.path) || s.continues(name, local, h.path)
	}
	return h.kept
}

// keep puts a held file where the server finds it. It stays held.
func (s *store) keep(ctx context.Context, name string) error {
	if s.safe(name) || s.opts.Keep == nil {
		return nil
	}
	h := s.held[name]
	if err := s.opts.Keep(context.WithoutCancel(ctx), name, h.path); err != nil {
		return fmt.Errorf("cannot put %s, which may be the only copy, into pg_wal: %w", h.path, err)
	}
	h.kept = true
	return nil
}

// drop deletes every copy of a file in the spools.
func (s *store) drop(name string) error {
	var errs []error
	for _, r := range s.remains[name] {
		errs = append(errs, os.RemoveAll(r.path))
	}
	if h := s.held[name]; h != nil {
		errs = append(errs, os.RemoveAll(h.path))
	}
	delete(s.held, name)
	delete(s.remains, name)
	return errors.Join(errs...)
}

func (s *store) heldNames() []string    { return slices.Sorted(maps.Keys(s.held)) }
func (s *store) remnantNames() []string { return slices.Sorted(maps.Keys(s.remains)) }

// close keeps all that it may, and removes the spools unless something stays.
func (s *store) close(ctx context.Context) error {
	var errs []error
	var stay []string
	for _, name := range s.remnantNames() {
		if r, ok := s.spare(name); ok {
			s.hold(name, r.path)
		}
		for _, r := range s.remains[name] {
			stay = append(stay, r.path)
			s.opts.warn("%s is not a usable %s, but restore_command may have taken the only copy: look at it, then move or delete it", r.path, name)
		}
	}
	for _, name := range s.heldNames() {
		if err := s.keep(ctx, name); err != nil || !s.held[name].kept {
			stay, errs = append(stay, s.held[name].path), append(errs, err)
		} else {
			errs = append(errs, s.drop(name))
		}
	}
	if s.spool != nil {
		for _, path := range entriesWith(s.spool.path, "") {
			if !slices.Contains(stay, path) {
				os.RemoveAll(path) // what a tool made for itself, such as .wal-g
			}
		}
		s.spool.close()
	}
	for _, orphan := range s.adopted {
		orphan.close()
	}
	return errors.Join(errs...)
}
