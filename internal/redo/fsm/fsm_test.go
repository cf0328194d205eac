package fsm

import (
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
)

type fork map[page.Number]*page.Page

func (f fork) get(n page.Number) (*page.Page, error) {
	if f[n] == nil {
		f[n] = new(page.Page)
		f[n].Init(0)
	}
	return f[n], nil
}

// walk descends from the root as a search does, checks every node on the way
// against its children, and returns the blocks that it can reach.
func (f fork) walk(t *testing.T) map[page.Number]uint8 {
	found := map[page.Number]uint8{}
	var visit func(n, first, blocksPerSlot, pagesPerSlot page.Number) uint8
	visit = func(n, first, blocksPerSlot, pagesPerSlot page.Number) uint8 {
		if f[n] == nil {
			return 0
		}
		nodes := slices.Concat(f[n][28:], make([]byte, 27))
		for i := range 4095 {
			if nodes[i] != max(nodes[2*i+1], nodes[2*i+2]) {
				t.Fatalf("page %d: node %d is not the greater of its children", n, i)
			}
		}
		for i := range page.Number(4069) {
			value := nodes[4095+i]
			if blocksPerSlot == 1 {
				if value > 0 {
					found[first+i] = value
				}
			} else if below := visit(n+1+i*pagesPerSlot, first+i*blocksPerSlot, blocksPerSlot/4069, 1); below != value {
				t.Fatalf("page %d: slot %d is %d and the page below offers %d", n, i, value, below)
			}
		}
		return nodes[0]
	}
	visit(0, 0, 4069*4069, 4070)
	return found
}

func TestRecordAndTruncate(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	edges := []page.Number{0, 4069, 3 * 4069, 4069 * 4069, 4069*4069 + 4069, 1<<32 - 10}
	nearEdge := func() page.Number { return max(edges[r.IntN(len(edges))], 3) - 3 + page.Number(r.IntN(7)) }
	f, want := fork{}, map[page.Number]uint8{}
	for range 200 {
		var entries []Entry
		for range r.IntN(12) {
			entries = append(entries, Entry{nearEdge(), uint8(r.IntN(6) * 51)})
		}
		slices.SortStableFunc(entries, func(a, b Entry) int { return int(a.Block) - int(b.Block) })
		if err := Record(f.get, entries); err != nil {
			t.Fatal(err)
		}
		for _, e := range entries {
			want[e.Block] = e.Category
		}
		end := ^page.Number(0)
		if r.IntN(3) == 0 {
			end = nearEdge()
			truncate(t, f, end)
		}
		maps.DeleteFunc(want, func(b page.Number, category uint8) bool { return category == 0 || b >= end })
		if got := f.walk(t); !maps.Equal(got, want) {
			t.Fatalf("a search finds %v, want %v", got, want)
		}
	}
}

func truncate(t *testing.T, f fork, heapBlocks page.Number) {
	keep, partial := Cut(heapBlocks)
	if partial != (heapBlocks%4069 != 0) {
		t.Errorf("Cut(%d) says partial is %v", heapBlocks, partial)
	}
	maps.DeleteFunc(f, func(n page.Number, _ *page.Page) bool { return n >= keep })
	err := ClearFrom(func(n page.Number) (*page.Page, error) {
		if n >= keep {
			t.Errorf("a cut at %d keeps %d pages and touched page %d", heapBlocks, keep, n)
		}
		return f.get(n)
	}, heapBlocks)
	if err != nil {
		t.Fatal(err)
	}
}

func TestErrorsFromEachLevel(t *testing.T) {
	for bad := range page.Number(3) {
		get := func(n page.Number) (*page.Page, error) {
			if n == bad {
				return nil, io.ErrUnexpectedEOF
			}
			return fork{}.get(n)
		}
		for _, err := range []error{Record(get, []Entry{{1, 1}}), ClearFrom(get, 1)} {
			if !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("with page %d unreadable: %v", bad, err)
			}
		}
	}
}

func TestCategory(t *testing.T) {
	for size, want := range map[int]uint8{0: 255, 8: 254, 4096: 127, 8128: 1, 8136: 0} {
		var p page.Page
		p.Init(0)
		if _, err := items.Reserve(&p, size, 1, 0); err != nil {
			t.Fatal(err)
		}
		if got := Category(&p); got != want {
			t.Errorf("with a tuple of %d bytes the category is %d, want %d", size, got, want)
		}
	}
}
