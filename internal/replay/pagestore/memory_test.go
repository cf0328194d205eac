package pagestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// memory is a cluster's files with no directory behind them: a Source, a Sink and
// a clusterstate.Files. A fork is one file, however long. It refuses a call that
// breaks the contract of those interfaces.
type memory struct {
	layout *datadir.Dir // only names the files

	mu            sync.Mutex
	files         map[string][]byte
	reads, writes int // pages of main forks
}

func newMemory(c *control.File) *memory {
	return &memory{layout: &datadir.Dir{Control: c}, files: map[string][]byte{}}
}

func (m *memory) clone() *memory {
	c := newMemory(m.layout.Control)
	for path, data := range m.files {
		c.files[path] = bytes.Clone(data)
	}
	return c
}

func (m *memory) config(bytes int64, jobs int) Config {
	return Config{
		Source: m, Sink: m, Control: m.layout.Control, Memory: bytes, Jobs: jobs,
		HintsLogged: m.layout.Control.Checksums, BeforeWrite: func(context.Context) error { return nil },
	}
}

func (m *memory) Locate(id effect.ForkID, _ page.Number) string {
	return m.layout.ForkPath(id.Relation, id.Fork, 0)
}

func (m *memory) length(id effect.ForkID) page.Number {
	return page.Number(len(m.files[m.Locate(id, 0)]) / page.Size)
}

func (m *memory) page(id effect.ForkID, block page.Number) *page.Page {
	return (*page.Page)(m.files[m.Locate(id, 0)][int(block)*page.Size:])
}

func (m *memory) resize(path string, size int) {
	old := m.files[path]
	m.files[path] = append(old[:min(size, len(old))], make([]byte, max(size-len(old), 0))...)
}

func (m *memory) Size(_ context.Context, id effect.ForkID) (page.Number, bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, exists := m.files[m.Locate(id, 0)]
	return m.length(id), exists, nil
}

func (m *memory) each(r *Run, do func(held, lent *page.Page)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	first, last, full := r.Blocks[0], r.Blocks[len(r.Blocks)-1], page.Number(m.layout.Control.SegmentBlocks)
	if !slices.IsSorted(r.Blocks) || first/full != last/full || last >= m.length(r.ForkID) {
		return fmt.Errorf("%v is no run of %v, which has %d pages", r.Blocks, r.ForkID, m.length(r.ForkID))
	}
	file := m.files[m.Locate(r.ForkID, 0)]
	for i, block := range r.Blocks {
		do((*page.Page)(file[int(block)*page.Size:]), r.Pages[i])
	}
	return nil
}

func (m *memory) Read(_ context.Context, r *Run) error {
	return m.each(r, func(held, lent *page.Page) {
		if *lent = *held; r.Fork == wal.MainFork {
			m.reads++
		}
	})
}

func (m *memory) Write(ctx context.Context, r *Run) error {
	if r.Creates {
		if err := m.Grow(ctx, r.ForkID, 0, page.Number(len(r.Pages))); err != nil {
			return err
		}
	}
	return m.each(r, func(held, lent *page.Page) {
		if *held = *lent; r.Fork == wal.MainFork {
			m.writes++
		}
	})
}

// Replace declines every other relation, so that both answers are tried.
func (m *memory) Replace(_ context.Context, r *Run, size page.Number) (bool, error) {
	if r.Relation.File%2 == 0 {
		return false, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resize(m.Locate(r.ForkID, 0), int(size)*page.Size)
	for i, block := range r.Blocks {
		*m.page(r.ForkID, block) = *r.Pages[i]
	}
	return true, nil
}

func (m *memory) Grow(_ context.Context, id effect.ForkID, from, to page.Number) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if from != m.length(id) {
		return fmt.Errorf("%v has %d pages, not %d", id, m.length(id), from)
	}
	m.resize(m.Locate(id, 0), int(to)*page.Size)
	return nil
}

func (m *memory) Shorten(ctx context.Context, id effect.ForkID, from, to page.Number) error {
	return m.Grow(ctx, id, from, to)
}

func (m *memory) Apply(_ context.Context, e effect.Effect) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir := m.layout.DatabasePath(e.Relation.Tablespace, e.Relation.Database) + "/"
	switch e.Kind {
	case effect.Drop:
		delete(m.files, m.Locate(e.ForkID, 0))
	case effect.MapRelations:
		m.files[dir+"pg_filenode.map"] = bytes.Clone(e.Data)
	case effect.CreateDatabase:
		m.files[dir+"PG_VERSION"] = fmt.Appendf(nil, "%d\n", m.layout.Control.Version)
	case effect.DropDatabase, effect.CopyDatabase:
		maps.DeleteFunc(m.files, func(path string, _ []byte) bool { return strings.HasPrefix(path, dir) })
		for path, data := range maps.Clone(m.files) {
			if name, ok := strings.CutPrefix(path, m.layout.DatabasePath(e.From.Tablespace, e.From.Database)+"/"); ok && e.Kind == effect.CopyDatabase {
				m.files[dir+name] = bytes.Clone(data)
			}
		}
	}
	return nil
}

// memorySpill is a Spill of limited length.
type memorySpill struct {
	limit int64
	flip  bool // a bit of each read

	mu              sync.Mutex
	data            []byte
	merges, written int
}

func (m *memorySpill) Fits(used, more int64) bool { return used+more <= m.limit }

func (m *memorySpill) WriteAt(_ context.Context, p []byte, offset int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.data = append(m.data, make([]byte, max(int(offset)+len(p)-len(m.data), 0))...)
	m.written += copy(m.data[offset:], p)
	return nil
}

func (m *memorySpill) ReadAt(_ context.Context, p []byte, offset int64) error {
	_, err := bytes.NewReader(m.data).ReadAt(p, offset)
	for i := 0; m.flip && i < len(p); i += 1000 {
		p[i] ^= 1
	}
	return err
}

func (m *memorySpill) Empty() error {
	m.data, m.merges = nil, m.merges+1
	return nil
}

// emptyBase is a backup that holds no page.
type emptyBase struct{}

func (emptyBase) Holds(effect.ForkID, page.Number) bool { return false }
func (emptyBase) Merge(context.Context, *Overlay) error { return nil }

func (emptyBase) Meanwhile(context.Context, int64, iter.Seq2[effect.ForkID, page.Number]) {}

// stateFiles is the clusterstate.Files of a memory.
type stateFiles struct{ *memory }

func (s stateFiles) List(dir string) (names []string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path := range s.files {
		if filepath.Dir(path) == dir {
			names = append(names, filepath.Base(path))
		}
	}
	return names, nil
}

func (s stateFiles) ReadFile(_ context.Context, path string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if data, ok := s.files[path]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (s stateFiles) Size(path string) (int64, error) {
	data, err := s.ReadFile(context.Background(), path)
	return int64(len(data)), err
}

func (s stateFiles) ReadAt(ctx context.Context, path string, offset int64, into []byte) error {
	data, err := s.ReadFile(ctx, path)
	if err == nil {
		_, err = bytes.NewReader(data).ReadAt(into, offset)
	}
	return err
}

func (s stateFiles) Patch(_ context.Context, path string, size, offset int64, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resize(path, max(int(size), int(offset)+len(data)))
	copy(s.files[path][offset:], data)
	return nil
}

func (s stateFiles) WriteFile(ctx context.Context, path string, data []byte) error {
	return s.Patch(ctx, path, 0, 0, data)
}

func (s stateFiles) Stage(ctx context.Context, path string, parts ...[]byte) error {
	return s.WriteFile(ctx, path, bytes.Join(parts, nil))
}

func (s stateFiles) Remove(path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.files, path)
	return nil
}

func (s stateFiles) Move(old, new string) error {
	data, err := s.ReadFile(context.Background(), old)
	return errors.Join(err, s.Remove(old), s.WriteFile(context.Background(), new, data))
}

func (stateFiles) Touch(string)               {}
func (stateFiles) Sync(context.Context) error { return nil }

// differences lists the files that differ, among those that count.
func differences(got, want *memory, counts func(path string) bool) (list []string) {
	all := maps.Clone(got.files)
	maps.Copy(all, want.files)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		a, inGot := got.files[path]
		b, inWant := want.files[path]
		if counts(path) && (inGot != inWant || !bytes.Equal(a, b)) {
			list = append(list, fmt.Sprintf("%s: got %d bytes (present: %t), want %d (%t)", path, len(a), inGot, len(b), inWant))
		}
	}
	return list
}

// exact is false for free space maps, which are hints.
func exact(path string) bool { return !strings.HasSuffix(path, "_fsm") }

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}
