package indexbench

import (
	"bufio"
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Layout is how a table's rows lie in relation to its index.
type Layout string

// The layouts.
const (
	Jittered  Layout = "jittered"  // in key order, each row moved by up to four places
	Reversed  Layout = "reversed"  // the same against key order
	Scattered Layout = "scattered" // each key's rows together, the keys in random order
	Shuffled  Layout = "shuffled"  // every row in a random place
)

// Layouts lists them all.
var Layouts = []Layout{Jittered, Reversed, Scattered, Shuffled}

const (
	// DefaultScale gives the table of PostgreSQL's index prefetching patch: ten
	// million rows in 3.6 GB.
	DefaultScale = 100

	keysPerScale  = 3125
	rowsPerKey    = 32
	jitter        = 4
	bytesPerScale = 42 << 20  // with the index
	clusterBytes  = 100 << 20 // without a table
)

// table is a cluster with one table, t (a bigint, b text), and its index t_a.
type table struct {
	layout Layout
	scale  int
}

func (t table) keys() int    { return t.scale * keysPerScale }
func (t table) bytes() int64 { return int64(t.scale)*bytesPerScale + clusterBytes }

// bounds is the range of keys to read: a tenth of the table, or less where
// each row costs the server a read of its own.
func (t table) bounds() (from, to int) {
	from, count := 16336*t.scale/DefaultScale, 32768*t.scale/DefaultScale
	if t.layout == Shuffled {
		count /= 8
	}
	return from, from + count - 1
}

// rows yields each row's key, in stored order.
func (t table) rows() iter.Seq[int] {
	random := rand.New(rand.NewPCG(1, uint64(t.scale)))
	key := func(row int) int { return row / rowsPerKey }
	switch t.layout {
	case Reversed:
		key = func(row int) int { return t.keys() - 1 - row/rowsPerKey }
	case Scattered:
		order := random.Perm(t.keys())
		key = func(row int) int { return order[row/rowsPerKey] }
	case Shuffled:
		key = func(int) int { return random.IntN(t.keys()) }
	}
	return func(yield func(int) bool) {
		for row := range jittered(t.keys()*rowsPerKey, t.layout != Scattered, random) {
			if !yield(key(row) + 1) {
				return
			}
		}
	}
}

// jittered yields the numbers below n, sorted by each one plus a random amount
// of up to jitter either way if shake is set.
func jittered(n int, shake bool, random *rand.Rand) iter.Seq[int] {
	type placed struct {
		number int
		place  float64
	}
	return func(yield func(int) bool) {
		var window []placed
		for next := 0; next < n || len(window) > 0; next++ {
			if p := (placed{next, float64(next)}); next < n {
				if shake {
					p.place += jitter * (2*random.Float64() - 1)
				}
				at := len(window)
				for at > 0 && window[at-1].place > p.place {
					at--
				}
				window = slices.Insert(window, at, p)
			}
			if len(window) > 2*jitter || next >= n {
				if !yield(window[0].number) {
					return
				}
				window = slices.Delete(window, 0, 1)
			}
		}
	}
}

func (t table) write(to io.Writer) error {
	w := bufio.NewWriterSize(to, 1<<16)
	lines := map[int][]byte{} // of the last few keys
	for key := range t.rows() {
		if lines[key] == nil {
			if len(lines) > 16 {
				clear(lines)
			}
			lines[key] = fmt.Appendf(nil, "%d\t%x\n", key, md5.Sum([]byte(strconv.Itoa(key))))
		}
		if _, err := w.Write(lines[key]); err != nil {
			return err
		}
	}
	return w.Flush()
}

// keptIn is where the table's cluster stays in a directory.
func (t table) keptIn(dir string, pg pgserver.Install) string {
	return filepath.Join(dir, fmt.Sprintf("pgahead-%s-index-%s-scale-%d", pg, t.layout, t.scale))
}

// prepare returns the table's cluster in dir. If it is not there yet, it is
// made in the lab and then moved, so that an interrupt leaves no part of one.
func (t table) prepare(ctx context.Context, lab *bench.Lab, pg pgserver.Install, dir string) (string, error) {
	kept, draft := t.keptIn(dir, pg), filepath.Join(lab.Host, "draft")
	if _, err := os.Stat(kept); err == nil {
		return kept, nil
	}
	lab.Stepf("generating the %s table at scale %d for PostgreSQL %s", t.layout, t.scale, pg)
	c, err := pg.Init(ctx, draft, pgserver.InitOptions{})
	if err != nil {
		return "", err
	}
	if err := errors.Join(t.load(ctx, c), c.Close()); err != nil {
		return "", err
	}
	if err := bench.Sync(draft); err != nil {
		return "", err
	}
	return kept, os.Rename(draft, kept)
}

func (t table) load(ctx context.Context, c *pgserver.Cluster) error {
	if err := c.Configure("autovacuum=off", "wal_level=minimal", "max_wal_senders=0"); err != nil {
		return err
	}
	if err := c.Start(ctx, "fsync=off", "maintenance_work_mem=1GB"); err != nil {
		return err
	}
	conn, err := c.Connect(ctx, "postgres")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, "begin; create table t (a bigint, b text) with (fillfactor = 20)"); err != nil {
		return err
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(t.write(w)) }()
	if _, err := conn.PgConn().CopyFrom(ctx, r, "copy t from stdin (freeze)"); err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, "create index t_a on t (a) with (deduplicate_items = off); analyze t; commit"); err != nil {
		return err
	}
	return c.Stop(ctx)
}
