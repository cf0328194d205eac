package proof

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A simulatedDisk follows what a disk would hold if the power went. A file's content
// and a directory's names are safe as of their last sync. Of what came later,
// any sector or length may be old or new, and any creation, rename or removal
// may be lost, whatever became of those to other names.
type simulatedDisk struct {
	t       *testing.T
	root    string
	nodes   map[uint64]*node // by inode
	pending []change         // not yet synced, oldest first
}

// A node stays open, so that its inode is not reused and it can be read after
// it has lost its name.
type node struct {
	file *os.File
	dir  bool
	data []byte // as synced

	names, latest map[string]*node // as synced, and with every pending change
}

// A change gives names to nodes, or takes them away with nil, all or none.
type change map[place]*node

type place struct {
	dir  *node
	name string
}

func newSimulatedDisk(t *testing.T, root string) *simulatedDisk {
	d := &simulatedDisk{t: t, root: root, nodes: map[uint64]*node{}}
	d.syncAll()
	return d
}

func (d *simulatedDisk) close() {
	for _, n := range d.nodes {
		n.file.Close()
	}
}

// find returns nil for a path that has gone.
func (d *simulatedDisk) find(path string) *node {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	info, err := f.Stat()
	if err != nil {
		d.t.Error(err)
		return nil
	}
	if n := d.nodes[inodeOf(info)]; n != nil {
		f.Close()
		return n
	}
	n := &node{file: f, dir: info.IsDir(), names: map[string]*node{}, latest: map[string]*node{}}
	d.nodes[inodeOf(info)] = n
	return n
}

// notice records what has reset of some paths, as one change.
func (d *simulatedDisk) notice(paths ...string) {
	c := change{}
	for _, path := range paths {
		at := place{d.find(filepath.Dir(path)), filepath.Base(path)}
		// The lock names this process, which would not outlive the power.
		if at.dir == nil || at.name == "postmaster.pid" || !strings.HasPrefix(path, d.root+"/") {
			continue
		}
		if now := d.find(path); now != at.dir.latest[at.name] {
			c[at], at.dir.latest[at.name] = now, now
		}
	}
	if len(c) > 0 {
		d.pending = append(d.pending, c)
	}
}

// noticeIn finds what else has changed in a directory: the files that were
// created, and the work of a restore_command.
func (d *simulatedDisk) noticeIn(path string, deep bool) {
	n := d.find(path)
	if n == nil {
		return
	}
	names := slices.Collect(maps.Keys(n.latest))
	entries, _ := os.ReadDir(path)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		d.notice(filepath.Join(path, name))
		if child := n.latest[name]; deep && child != nil && child.dir {
			d.noticeIn(filepath.Join(path, name), true)
		}
	}
}

// split parts the pending changes into those that last and the rest. One that
// lasts takes the earlier changes to its names with it.
func (d *simulatedDisk) split(lasts func(i int) bool) (lasting, rest []change) {
	needed := map[place]bool{}
	for i, c := range slices.Backward(d.pending) {
		places := slices.Collect(maps.Keys(c))
		if !lasts(i) && !slices.ContainsFunc(places, func(at place) bool { return needed[at] }) {
			rest = append(rest, c)
			continue
		}
		lasting = append(lasting, c)
		for _, at := range places {
			needed[at] = true
		}
	}
	slices.Reverse(lasting)
	slices.Reverse(rest)
	return lasting, rest
}

func (d *simulatedDisk) syncNames(lasts func(i int) bool) {
	var lasting []change
	lasting, d.pending = d.split(lasts)
	for _, c := range lasting {
		for at, n := range c {
			at.dir.names[at.name] = n
		}
	}
}

func (d *simulatedDisk) sync(path string) {
	switch n := d.find(path); {
	case n == nil:
	case !n.dir:
		n.data = d.content(n)
	default:
		d.noticeIn(path, false)
		d.syncNames(func(i int) bool {
			return slices.ContainsFunc(slices.Collect(maps.Keys(d.pending[i])), func(at place) bool { return at.dir == n })
		})
	}
}

func (d *simulatedDisk) syncAll() {
	d.noticeIn(d.root, true)
	d.syncNames(func(int) bool { return true })
	for _, n := range d.nodes {
		if !n.dir {
			n.data = d.content(n)
		}
	}
}

func (d *simulatedDisk) content(n *node) []byte {
	info, err := n.file.Stat()
	if err != nil {
		d.t.Error(err)
		return nil
	}
	data := make([]byte, info.Size())
	if _, err := n.file.ReadAt(data, 0); err != nil && err != io.EOF {
		d.t.Error(err)
	}
	if bytes.Equal(data, n.data) {
		return n.data
	}
	return data
}

// cut returns what is left, if each unsynced change survives by this chance.
func (d *simulatedDisk) cut(random *rand.Rand, chance float64) tree {
	d.noticeIn(d.root, true)
	survives := func() bool { return random.Float64() < chance }
	return d.left(func(int) bool { return survives() }, func(n *node) []byte {
		if chance == 0 {
			return n.data
		}
		return tear(n.data, d.content(n), survives)
	})
}

// cutAllButLast returns what is left if only the latest change of a name survives.
func (d *simulatedDisk) cutAllButLast() tree {
	return d.left(func(i int) bool { return i == len(d.pending)-1 }, func(n *node) []byte { return n.data })
}

func (d *simulatedDisk) left(lasts func(i int) bool, content func(*node) []byte) tree {
	lasting, _ := d.split(lasts)
	left := tree{}
	var visit func(dir *node, path string)
	visit = func(dir *node, path string) {
		names := maps.Clone(dir.names)
		for _, c := range lasting {
			for at, n := range c {
				if at.dir == dir {
					names[at.name] = n
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(names)) {
			switch child, path := names[name], filepath.Join(path, name); {
			case child == nil:
			case child.dir:
				left[path] = entry{dir: true}
				visit(child, path)
			default:
				left[path] = entry{data: content(child)}
			}
		}
	}
	visit(d.find(d.root), "")
	return left
}

func tear(old, latest []byte, survives func() bool) []byte {
	if bytes.Equal(old, latest) {
		return old
	}
	size := len(old)
	if survives() {
		size = len(latest)
	}
	const sector = 512
	mixed := make([]byte, size)
	copy(mixed, old)
	for at := 0; at < min(size, len(latest)); at += sector {
		if survives() {
			copy(mixed[at:min(at+sector, size)], latest[at:])
		}
	}
	return mixed
}

func TestSimulatedDiskLosesUnsyncedNames(t *testing.T) {
	root := t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	must(t, errors.Join(os.Mkdir(at("d"), 0o700), os.WriteFile(at("moved"), nil, 0o600), os.WriteFile(at("removed"), nil, 0o600)))
	d := newSimulatedDisk(t, root)
	defer d.close()
	must(t, errors.Join(os.Rename(at("moved"), at("d/moved")), os.Remove(at("removed")), os.WriteFile(at("created"), nil, 0o600)))
	d.notice(at("moved"), at("d/moved"))
	random := rand.New(rand.NewPCG(1, 0))
	outcomes := func() int {
		seen := map[string]bool{}
		for range 200 {
			left := d.cut(random, 0.5)
			_, old := left["moved"]
			if _, new := left["d/moved"]; old == new {
				t.Fatalf("half a rename left %v", left)
			}
			seen[fmt.Sprint(left)] = true
		}
		return len(seen)
	}
	unsynced := outcomes()
	d.sync(at("d"))
	renamed := outcomes()
	d.sync(root)
	if synced := outcomes(); unsynced != 8 || renamed != 4 || synced != 1 {
		t.Errorf("three changes have %d outcomes, two have %d, and none has %d", unsynced, renamed, synced)
	}
}
