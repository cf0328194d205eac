package scan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/nbtree"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

// victim is a stopped cluster whose files a test damages and puts back.
type victim struct {
	*pgtest.Cluster
	files map[string]string // relative paths, by what they hold
	rows  []string          // of t, in key order, which is also stored order
}

// rowsPerPage is how many rows of t a page takes.
const rowsPerPage = 107

func newVictim(t *testing.T) *victim {
	v := &victim{Cluster: pgtest.Start(t, pgtest.Newest(t)), files: map[string]string{}}
	v.Exec("create table t (id int primary key, n numeric, s text)",
		"insert into t select id, id + 0.5, md5(id::text) from generate_series(1, 3000) id",
		`create table big (id int, s text);
		insert into big select id, (select string_agg(repeat(md5(id || '/' || x), 3), '') from generate_series(1, 900) x) from generate_series(1, 3) id`)
	for name, relation := range map[string]string{
		"t": "'t'", "index": "'t_pkey'", "big": "'big'",
		"toast":       "(select reltoastrelid from pg_class where relname = 'big')",
		"toast index": "(select indexrelid from pg_index, pg_class where indrelid = reltoastrelid and relname = 'big')",
	} {
		v.files[name] = v.Value("select pg_relation_filepath(" + relation + ")")
	}
	v.Stop()
	all, _ := export(t, open(t, v.Dir, 0), Request{Table: "t"})
	v.rows = strings.SplitAfter(all, "\n")
	return v
}

// edit changes a file until the test ends.
func (v *victim) edit(t *testing.T, name string, change func(data []byte) []byte) {
	original, err := os.ReadFile(v.Path(name))
	if err == nil {
		err = os.WriteFile(v.Path(name), change(bytes.Clone(original)), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.WriteFile(v.Path(name), original, 0o600); err != nil {
			t.Fatal(err)
		}
	})
}

// editPage changes a page and gives it the right checksum, as if the damage
// had come before that was computed.
func (v *victim) editPage(t *testing.T, file string, block page.Number, change func(*page.Page)) {
	v.edit(t, v.files[file], func(data []byte) []byte {
		p := (*page.Page)(data[block*page.Size:])
		change(p)
		p.SetChecksum(block)
		return data
	})
}

// expect checks that each way of reading t stops just before the rows from
// first up to end, or with Skip leaves out just them.
func (v *victim) expect(t *testing.T, first, end int, pages, rows int64, words ...string) {
	for setup := range 2 * len(setups) {
		c, r := open(t, v.Dir, setup), Request{Table: "t"}
		if setup%2 == 1 {
			r.Index = "t_pkey"
		}
		got, _, err := try(t, c, r)
		same(t, "before the damage", got, strings.Join(v.rows[:first], ""))
		if mentions(t, err, append(words, "public.t", v.files["t"])...); !errors.As(err, new(*DamageError)) {
			t.Errorf("%v is not a DamageError", err)
		}
		var told int64
		r.Skip = func(*DamageError) { told++ }
		got, result := export(t, c, r)
		same(t, "around the damage", got, strings.Join(slices.Concat(v.rows[:first], v.rows[end:]), ""))
		if result.SkippedPages != pages || result.SkippedRows != rows || told != pages+rows {
			t.Errorf("skipped %d pages and %d rows and told of %d; want %d and %d", result.SkippedPages, result.SkippedRows, told, pages, rows)
		}
	}
}

func TestDamage(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	t.Run("pages", v.testPages)
	t.Run("tuples", v.testTuples)
	t.Run("toast", v.testToast)
	t.Run("index", v.testIndex)
	t.Run("split without a link", v.testUnlinkedLeaves)
	t.Run("catalogs", v.testCatalogs)
	t.Run("failures", v.testFailures)
}

func (v *victim) testPages(t *testing.T) {
	const at = 20 * page.Size
	t.Run("checksum", func(t *testing.T) {
		v.edit(t, v.files["t"], func(data []byte) []byte { data[at+5000] ^= 1; return data })
		v.expect(t, 20*rowsPerPage, 21*rowsPerPage, 1, 0, "block 20", "checksum")
	})
	t.Run("first sector zero", func(t *testing.T) {
		v.edit(t, v.files["t"], func(data []byte) []byte { clear(data[at:][:512]); return data })
		v.expect(t, 20*rowsPerPage, 21*rowsPerPage, 1, 0, "block 20", "not all zeros")
	})
	t.Run("cut short", func(t *testing.T) {
		v.edit(t, v.files["t"], func(data []byte) []byte { return data[:len(data)-100] })
		v.expect(t, 28*rowsPerPage, 3000, 1, 0, "block 28", "ends before")
	})
	t.Run("all zero", func(t *testing.T) {
		v.edit(t, v.files["t"], func(data []byte) []byte { return append(data, make([]byte, page.Size)...) })
		got, _ := export(t, open(t, v.Dir, 0), Request{Table: "t"})
		same(t, "t", got, strings.Join(v.rows, ""))
		// The index knows that this one was not always empty.
		v.edit(t, v.files["t"], func(data []byte) []byte { clear(data[at:][:page.Size]); return data })
		_, _, err := try(t, open(t, v.Dir, 0), Request{Table: "t", Index: "t_pkey"})
		mentions(t, err, "(20,1)", "no such tuple")
	})
	t.Run("short segment", func(t *testing.T) {
		if err := os.WriteFile(v.Path(v.files["t"]+".1"), make([]byte, page.Size), 0o600); err != nil {
			t.Fatal(err)
		}
		defer os.Remove(v.Path(v.files["t"] + ".1"))
		_, _, err := try(t, open(t, v.Dir, 0), Request{Table: "t"})
		mentions(t, err, "block 29", "ends before")
	})
}

func (v *victim) testTuples(t *testing.T) {
	const slot = 5
	for word, change := range map[string]func(p *page.Page, tuple []byte){
		"line pointer":          func(p *page.Page, _ []byte) { p.SetLine(slot, page.MakeLine(page.Normal, 8184, 100)) },
		"catalog lists 3":       func(_ *page.Page, b []byte) { b[18] = 9 },
		"header of 200":         func(_ *page.Page, b []byte) { b[22] = 200 },
		"column 3 runs past":    func(_ *page.Page, b []byte) { b[35] = 0xff },
		"after its last column": func(_ *page.Page, b []byte) { b[35] -= 2 },
		"not a valid numeric":   func(_ *page.Page, b []byte) { b[32] = 0xff },
		"column s":              func(_ *page.Page, b []byte) { b[40] = 0 },
		"transaction 1000000":   func(_ *page.Page, b []byte) { le.PutUint32(b, 1000000); b[21] &^= 3 },
		"multixact 77":          func(_ *page.Page, b []byte) { le.PutUint32(b[4:], 77); b[21] = 0x11 },
	} {
		t.Run(word, func(t *testing.T) {
			v.editPage(t, "t", 20, func(p *page.Page) { change(p, p.Item(slot)) })
			v.expect(t, 20*rowsPerPage+slot-1, 20*rowsPerPage+slot, 0, 1, "(20,5)", word)
		})
	}
}

func (v *victim) testToast(t *testing.T) {
	whole, _ := export(t, open(t, v.Dir, 0), Request{Table: "big"})
	_, rest, _ := strings.Cut(whole, "\n")
	for _, d := range []struct {
		word, file string
		block      page.Number
		change     func(*page.Page)
	}{
		{"where chunk 1", "toast", 0, func(p *page.Page) { p.SetLine(2, page.MakeLine(page.Dead, 0, 0)) }},
		{"chunk 7 of value", "toast", 0, func(p *page.Page) { p.Item(1)[28] = 7 }},
		{"cannot hold", "toast", 0, func(p *page.Page) { le.PutUint32(p.Item(1)[36:], 1<<30-1) }},
		{"method 3", "toast", 0, func(p *page.Page) { p.Item(1)[39] = 0xc0 }},
		{"corrupt pglz", "toast", 0, func(p *page.Page) { p.Item(1)[40] = 0xff }},
		{"block 1: invalid page header", "toast", 1, func(p *page.Page) { p.SetLower(9000) }},
		{"has only 0 of", "big", 0, func(p *page.Page) { p.Item(1)[24+4+12] = 0x7f }},
		{"bytes stored", "big", 0, func(p *page.Page) { le.PutUint32(p.Item(1)[24+4+6:], 1<<30-1) }},
		{"not this table's", "big", 0, func(p *page.Page) { p.Item(1)[24+4+14]++ }},
		{"pointer says", "big", 0, func(p *page.Page) { p.Item(1)[24+4+5] = 0x3f }},
	} {
		t.Run(d.word, func(t *testing.T) {
			v.editPage(t, d.file, d.block, d.change)
			c := open(t, v.Dir, 0)
			got, _, err := try(t, c, Request{Table: "big"})
			same(t, "before the damage", got, "")
			mentions(t, err, "public.big", "(0,1)", "column s", "TOAST value", d.word)
			got, _ = export(t, c, Request{Table: "big", Skip: func(*DamageError) {}})
			same(t, "after the damage", got, rest)
			got, _ = export(t, c, Request{Table: "big", Columns: "id"})
			same(t, "the other column", got, "1\n2\n3\n")
		})
	}
}

func (v *victim) testIndex(t *testing.T) {
	const links = page.Size - 16
	for word, change := range map[string]func(*page.Page){
		"links back":        func(p *page.Page) { le.PutUint32(p[links:], 7); le.PutUint32(p[links+4:], 1) },
		"impossible place":  func(p *page.Page) { p.SetLine(9, page.MakeLine(page.Normal, 8190, 16)) },
		"posting list":      func(p *page.Page) { p.Item(9)[7] |= 0x20 },
		"page of the B-tre": func(p *page.Page) { clear(p[:]) },
	} {
		t.Run(word, func(t *testing.T) {
			v.editPage(t, "index", 4, change)
			for _, backward := range []bool{false, true} {
				_, result, err := try(t, open(t, v.Dir, 0), Request{Table: "t", Index: "t_pkey", Backward: backward, Skip: func(*DamageError) {}})
				if mentions(t, err, v.files["index"], "block 4", word); !errors.Is(err, ErrIndexDamaged) || result.Rows < 500 {
					t.Errorf("got %v after %d rows", err, result.Rows)
				}
			}
		})
	}
}

// A crash between the two steps of a split leaves a leaf that no parent links to.
func (v *victim) testUnlinkedLeaves(t *testing.T) {
	v.editPage(t, "index", 3, func(p *page.Page) {
		if root, err := nbtree.Decode(p); err != nil || root.Level != 1 || root.Last != 9 {
			t.Fatalf("block 3 is not the root: %+v, %v", root.Last, err)
		}
		for to, from := range []page.Slot{1, 2, 5, 6, 7, 8} {
			p.SetLine(page.Slot(to+1), p.Line(from))
		}
		p.SetLower(page.HeaderSize + 6*page.LineSize)
	})
	c := open(t, v.Dir, 0)
	for _, r := range [][2]int{{1, 3000}, {1200, 2990}, {800, 1300}} {
		want := slices.Clone(v.rows[r[0]-1 : r[1]])
		for _, backward := range []bool{false, true} {
			got, _ := export(t, c, Request{Table: "t", Index: "t_pkey", From: new(fmt.Sprint(r[0])), To: new(fmt.Sprint(r[1])), Backward: backward})
			same(t, fmt.Sprint(r), got, strings.Join(want, ""))
			slices.Reverse(want)
		}
	}
}

func (v *victim) testCatalogs(t *testing.T) {
	for _, file := range []string{"global/pg_filenode.map", "base/5/pg_filenode.map"} {
		t.Run(file, func(t *testing.T) {
			v.edit(t, file, func(data []byte) []byte { data[100] ^= 1; return data })
			refusal(t, open(t, v.Dir, 0), Request{Table: "t"}, file, "checksum")
		})
	}
	t.Run("pg_xact", func(t *testing.T) {
		v.edit(t, "pg_xact/0000", func([]byte) []byte { return nil })
		refusal(t, open(t, v.Dir, 0), Request{Table: "big"}, "pg_xact", "unknown")
	})
}

type failingWriter struct{ then func() error }

func (w failingWriter) Write(b []byte) (int, error) { return len(b), w.then() }

func (v *victim) testFailures(t *testing.T) {
	// A bad sector costs its page. Other failures are not the data's, and end the run.
	for errno, skipped := range map[syscall.Errno]int64{syscall.EIO: 1, syscall.ENOMEM: 0} {
		c, err := openWith(t, v.Dir, aio.Config{Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
			if at := int64(9 * page.Size); c.Kind == aio.Read && c.Path == v.Path(v.files["t"]) && c.Offset <= at && at < c.Offset+int64(c.Length) {
				return 0, errno
			}
			return next(c)
		}}, Options{})
		if err != nil {
			t.Fatal(err)
		}
		_, result, err := try(t, c, Request{Table: "t", Skip: func(*DamageError) {}})
		if result.SkippedPages != skipped || (err == nil) != (skipped == 1) {
			t.Errorf("%v: skipped %d pages, error %v", errno, result.SkippedPages, err)
		}
	}
	for _, index := range []string{"", "t_pkey"} {
		plan := prepare(t, open(t, v.Dir, 2), Request{Table: "t", Index: index})
		if _, err := plan.Run(t.Context(), failingWriter{func() error { return syscall.ENOSPC }}); err != syscall.ENOSPC {
			t.Errorf("a full disk gave %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := plan.Run(ctx, io.Discard); !errors.Is(err, context.Canceled) {
			t.Errorf("an interrupt gave %v", err)
		}
	}
	plan := prepare(t, open(t, v.Dir, 0), Request{Table: "t"})
	v.Start()
	_, err := plan.Run(t.Context(), io.Discard)
	mentions(t, err, "changed during the scan")
}
