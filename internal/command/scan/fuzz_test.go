package scan

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/toast"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

// specimen is a tuple that a real server wrote, and its table.
type specimen struct {
	plan  *Plan
	tuple tuple.Heap
}

// specimens returns a few tuples of every type, the edge cases among them.
func specimens(f *testing.F) []specimen {
	server := pgtest.Start(f, pgtest.Newest(f))
	load(server, "types.sql")
	server.Stop()
	return specimensOf(f, open(f, server.Dir, 0), 12, "integers", "floats", "numerics", "strings", "documents", "times", "addresses", "jsonbs", "arrays",
		"ranges", "composites", "packed", "holds_packed", "altered", "shapes", "searches", "paths", "snapshots", "rights", "contributed", "pg_statistic_ext_data")
}

// specimensOf returns the first tuples of each table.
func specimensOf(tb testing.TB, c *Cluster, each int, tables ...string) (all []specimen) {
	for _, table := range tables {
		plan, count := prepare(tb, c, Request{Table: table}), 0
		err := c.scanCatalog(tb.Context(), table, plan.table.Files, func(t tuple.Heap) error {
			if count++; count <= each {
				all = append(all, specimen{plan, bytes.Clone(t)})
			}
			return nil
		}, func(err error) { tb.Error(err) })
		if err != nil {
			tb.Fatal(err)
		}
	}
	return all
}

// mutate returns b with a few bytes or words changed, often to values that
// are large as a length, and perhaps cut short.
func mutate(random *rand.Rand, b []byte) []byte {
	b = bytes.Clone(b)
	for range min(1+random.IntN(3), len(b)) {
		at := random.IntN(len(b))
		if random.IntN(2) == 0 {
			at = random.IntN(min(len(b), 40))
		}
		switch random.IntN(4) {
		case 0:
			b[at] ^= 1 << random.IntN(8)
		case 1:
			b[at] = byte(random.IntN(8))
		case 2:
			copy(b[at&^3:], le.AppendUint32(nil, random.Uint32()>>random.IntN(32)))
		default:
			copy(b[at&^3:], le.AppendUint32(nil, ^uint32(0)>>random.IntN(6)))
		}
	}
	if random.IntN(8) == 0 {
		b = b[:random.IntN(len(b)+1)]
	}
	return b
}

// printValue prints a value and compares it, and checks what is promised of the text.
func printValue(t *testing.T, typ *datum.Type, data []byte) {
	text, err := typ.Append([]byte("kept"), data)
	if !bytes.HasPrefix(text, []byte("kept")) {
		t.Fatalf("%s %x overwrote what came before it", typ.Name, data)
	}
	if err == nil && (bytes.IndexByte(text, 0) >= 0 || typ.IsBare() && bytes.ContainsAny(text, "\\\",\n\r\t")) {
		t.Fatalf("%s %x prints as %q", typ.Name, data, text)
	}
	if order, err := typ.Compare(data, data); typ.IsOrdered() && err == nil && order != 0 {
		t.Fatalf("%s %x differs from itself", typ.Name, data)
	}
}

// eachValue calls f with each inline value of a tuple that splits.
func (s specimen) eachValue(t tuple.Heap, f func(typ *datum.Type, data []byte)) {
	row := &s.plan.parts[0].heapRow
	values := make([][]byte, len(row.layout))
	if len(t) < tuple.HeapHeaderSize || t.Split(values, row.layout) != nil {
		return
	}
	for i, pick := range row.picks {
		if typ, stored := s.plan.columns[i].typ, values[pick]; stored == nil {
			continue
		} else if data, err := typ.Data(stored, new([]byte)); err == nil {
			f(typ, data)
		} else if toast.IsExternal(stored) {
			toast.DecodePointer(stored)
		}
	}
}

// withinMemory fails if f allocates far more than any specimen could honestly need.
func withinMemory(t *testing.T, f func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 200<<20 {
		t.Fatalf("allocated %d MB", (after.TotalAlloc-before.TotalAlloc)>>20)
	}
}

// FuzzTuple takes the bytes of a tuple, and a seed for further changes to it
// and to each of its values.
func FuzzTuple(f *testing.F) {
	all := specimens(f)
	for i, s := range all {
		f.Add(uint(i), []byte(s.tuple), uint64(i))
	}
	f.Fuzz(func(t *testing.T, which uint, data []byte, seed uint64) {
		s, random := all[which%uint(len(all))], rand.New(rand.NewPCG(seed, 0))
		print := func(typ *datum.Type, data []byte) { printValue(t, typ, data) }
		withinMemory(t, func() {
			for range 100 {
				s.eachValue(mutate(random, data), print)
			}
		})
		s.eachValue(data, func(typ *datum.Type, value []byte) {
			withinMemory(t, func() {
				printValue(t, typ, value)
				for range 100 {
					printValue(t, typ, mutate(random, value))
				}
			})
		})
	})
}

// With no checksum to catch it, random damage to any page that a scan reads
// must end as rows or as an error about damage.
func TestRandomlyDamagedPages(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t, pgtest.Newest(t), pgtest.Options{NoChecksums: true})
	server.Start()
	server.Exec(`create table t (k text collate "C", n numeric, big text) with (fillfactor = 60);
		insert into t select lpad((id / 2)::text, 3, '0') || repeat('.', 400), id,
			case when id % 40 = 0 then (select string_agg(repeat(md5(id || '/' || x), 2), '') from generate_series(1, 200) x) end from generate_series(1, 400) id;
		create index i on t (k)`, "vacuum t", "update t set n = -n where n % 9 = 0 and n < 200", "select count(*) from t", "update t set n = n - 1 where n < 0")
	var paths []string
	for _, relation := range []string{"'t'", "'i'", "reltoastrelid", "(select indexrelid from pg_index where indrelid = reltoastrelid)"} {
		paths = append(paths, server.Path(server.Value("select pg_relation_filepath("+relation+") from pg_class where relname = 't'")))
	}
	server.Stop()
	c, skip := open(t, server.Dir, 1), func(*DamageError) {}
	plans := []*Plan{
		prepare(t, c, Request{Table: "t", Skip: skip}),
		prepare(t, c, Request{Table: "t", Index: "i", From: new("010"), To: new("190"), Skip: skip}),
		prepare(t, c, Request{Table: "t", Index: "i", To: new("190"), Columns: "k", Backward: true, Skip: skip}),
	}
	random, noticed := rand.New(rand.NewPCG(5, 6)), 0
	for round := range 400 {
		path := paths[round%len(paths)]
		original, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		damaged := slices.Clone(original)
		p := (*page.Page)(damaged[random.IntN(len(damaged)/page.Size)*page.Size:])
		region := [][]byte{p[10:64], p[page.Size-16:], p.Item(page.Slot(1 + random.IntN(6))), p[:]}[random.IntN(4)]
		copy(region, mutate(random, region))
		overwrite(t, path, damaged)
		for _, plan := range plans {
			result, err := plan.Run(t.Context(), io.Discard)
			if err != nil && !errors.Is(err, ErrIndexDamaged) {
				t.Fatalf("round %d: %v", round, err)
			} else if err != nil || result.SkippedPages+result.SkippedRows > 0 {
				noticed++
			}
		}
		overwrite(t, path, original)
	}
	if noticed < 80 {
		t.Errorf("only %d runs met damage", noticed)
	}
}

// overwrite is os.WriteFile without the truncation, which makes ext4 write at once.
func overwrite(t *testing.T, path string, data []byte) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err == nil {
		_, err = f.Write(data)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}
