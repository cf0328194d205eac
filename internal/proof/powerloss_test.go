package proof

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pgtest"
)

// A platter follows what a disk would hold if the power went. A file's content
// and a directory's names are safe as of their last sync. Of what came later,
// any sector or length may be old or new, and so may any directory as a whole.
type platter struct {
	t     *testing.T
	root  string
	nodes map[uint64]*node // by inode
}

// A node stays open, so that its inode is not reused and it can be read after
// it has lost its name.
type node struct {
	file  *os.File
	dir   bool
	data  []byte
	names map[string]*node
}

func newPlatter(t *testing.T, root string) *platter {
	d := &platter{t: t, root: root, nodes: map[uint64]*node{}}
	d.sync(d.find(root), true)
	return d
}

func (d *platter) close() {
	for _, n := range d.nodes {
		n.file.Close()
	}
}

// find returns nil for a path that has gone.
func (d *platter) find(path string) *node {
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
	n := &node{file: f, dir: info.IsDir()}
	d.nodes[inodeOf(info)] = n
	return n
}

func (d *platter) sync(n *node, deep bool) {
	switch {
	case n == nil:
	case !n.dir:
		n.data = d.content(n)
	default:
		if n.names = d.list(n); deep {
			for _, child := range n.names {
				d.sync(child, true)
			}
		}
	}
}

func (d *platter) content(n *node) []byte {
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

// list relies on directories never being renamed.
func (d *platter) list(n *node) map[string]*node {
	names := map[string]*node{}
	if d.find(n.file.Name()) != n {
		return names
	}
	entries, _ := os.ReadDir(n.file.Name())
	for _, e := range entries {
		// The lock names this process, which would not outlive the power.
		if child := d.find(filepath.Join(n.file.Name(), e.Name())); child != nil && e.Name() != "postmaster.pid" {
			names[e.Name()] = child
		}
	}
	return names
}

// cut returns what is left, if each unsynced change survives by this chance.
func (d *platter) cut(random *rand.Rand, chance float64) tree {
	left := tree{}
	survives := func() bool { return random.Float64() < chance }
	var visit func(n *node, path string)
	visit = func(n *node, path string) {
		names := n.names
		if survives() {
			names = d.list(n)
		}
		for _, name := range slices.Sorted(maps.Keys(names)) {
			child, path := names[name], filepath.Join(path, name)
			switch {
			case child.dir:
				left[path] = entry{dir: true}
				visit(child, path)
			case chance == 0:
				left[path] = entry{data: child.data}
			default:
				left[path] = entry{data: tear(child.data, d.content(child), survives)}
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

// losePower recovers once, and judges what a loss of power would have left at
// each sync that choose picks, and at the end. Just before the sync, writes
// are torn; just after it, all that is still unsynced is lost.
func (p *patient) losePower(t *testing.T, random *rand.Rand, choose func(path string) bool) {
	type outcome struct {
		left tree
		what string
	}
	var outcomes []outcome
	var mu sync.RWMutex // held to stop all other I/O
	var wholeFileSystem bool

	p.become(t, p.before)
	d := newPlatter(t, p.Dir)
	defer d.close()
	noError(t, p.recoverThrough(t, func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		marks := c.Kind == aio.Open && c.Flag&syscall.O_DIRECTORY != 0
		name, inside := strings.CutPrefix(c.Path, p.Dir)
		if c.Kind != aio.Fsync && !marks || !inside {
			mu.RLock()
			defer mu.RUnlock()
			return next(c)
		}
		mu.Lock()
		defer mu.Unlock()
		if marks {
			wholeFileSystem = true // the next sync is durable.FS.SyncFileSystems
			return next(c)
		}
		chosen := choose(name)
		if chosen {
			outcomes = append(outcomes, outcome{d.cut(random, 0.5), fmt.Sprintf("writes torn before the sync of .%s", name)})
		}
		if wholeFileSystem {
			d.sync(d.find(p.Dir), true)
		}
		d.sync(d.find(c.Path), false)
		if wholeFileSystem = false; chosen {
			outcomes = append(outcomes, outcome{d.cut(random, 0), fmt.Sprintf("writes lost after the sync of .%s", name)})
		}
		return next(c)
	}))
	last := d.cut(random, 0)
	if control := "global/pg_control"; bytes.Equal(last[control].data, p.before[control].data) {
		t.Error("the finished run had not synced pg_control")
	}
	for _, o := range append(outcomes, outcome{last, "writes lost after the run"}) {
		p.judge(t, o.left, o.what)
	}
	t.Logf("%d different directories", len(p.judged))
}

func TestPowerFailsAtEachSync(t *testing.T) {
	_, soak := soakTrials(t)
	pgtest.Each(t, smallInstalls(t), func(t *testing.T, pg pgtest.Install) {
		random := rand.New(rand.NewPCG(firstSeed(t), 0))
		smallCrashed(t, pg).losePower(t, random, func(path string) bool {
			return !testing.Short() || strings.HasSuffix(path, "pg_control")
		})
		if !testing.Short() {
			smallPromoted(t, pg).losePower(t, random, func(path string) bool { return soak || !strings.HasPrefix(path, "/base") })
		}
	})
}

// losePowerAtRandom picks from the syncs, and from those of pg_control apart,
// since they are few and matter most.
func (p *patient) losePowerAtRandom(t *testing.T, random *rand.Rand, trials int) {
	class := func(path string) int {
		if strings.HasSuffix(path, "pg_control") {
			return 1
		}
		return 0
	}
	var syncs [2]atomic.Int64
	p.become(t, p.before)
	noError(t, p.recoverThrough(t, func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		if c.Kind == aio.Fsync {
			syncs[class(c.Path)].Add(1)
		}
		return next(c)
	}))
	var chosen [2][]int64
	for i := range trials {
		chosen[i%2] = append(chosen[i%2], random.Int64N(syncs[i%2].Load()))
	}
	p.losePower(t, random, func(path string) bool {
		return slices.Contains(chosen[class(path)], syncs[class(path)].Add(-1))
	})
}
