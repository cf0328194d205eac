package items

import (
	"math/rand/v2"
	"testing"

	"github.com/pgahead/pgahead/page"
)

// packSingly is pack without its short cuts.
func packSingly(p *page.Page, clearUnused bool) (anyUnused bool, err error) {
	before, upper := *p, p.Special()
	for s := page.Slot(1); s <= p.LastSlot(); s++ {
		switch l, size := p.Line(s), Align(p.Line(s).Len()); {
		case l.State() == page.Unused && clearUnused:
			p.SetLine(s, 0)
			anyUnused = true
		case size == 0:
		case l.Offset() < p.Upper() || l.Offset()+size > p.Special() || upper-size < p.Upper():
			return false, ErrLine
		default:
			upper -= size
			copy(p[upper:], before[l.Offset():][:size])
			p.SetLine(s, moved(l, upper))
		}
	}
	p.SetUpper(upper)
	return anyUnused, nil
}

// wornPage has pointers of every kind, items mostly in slot order, and now and then damage.
func wornPage(r *rand.Rand) *page.Page {
	p := new(page.Page)
	p.Init(8 * r.IntN(3))
	for i := page.HeaderSize; i < page.Size; i++ {
		p[i] = byte(i * 131 >> 3)
	}
	slots, upper, longest := page.Slot(r.IntN(300)), p.Special(), 1+r.IntN(200)
	p.SetLower(lineAt(slots + 1))
	for s := page.Slot(1); s <= slots; s++ {
		length := 1 + r.IntN(longest)
		if r.IntN(2) == 0 || upper-Align(length) < p.Lower() {
			p.SetLine(s, page.MakeLine([]page.LineState{page.Redirect, page.Dead}[r.IntN(2)], r.IntN(300), 0))
			continue
		}
		upper -= Align(length)
		p.SetLine(s, page.MakeLine(page.Normal, upper, length))
	}
	p.SetUpper(upper)
	for i := r.IntN(6); i > 0 && slots > 0; i-- {
		a, b := 1+page.Slot(r.IntN(int(slots))), 1+page.Slot(r.IntN(int(slots)))
		switch x, y := p.Line(a), p.Line(b); r.IntN(8) {
		case 0:
			p.SetLine(a, x^1<<r.IntN(32))
		case 1:
			p.SetLine(a, y)
		case 2:
			p.SetLine(a, page.MakeLine(page.Unused, x.Offset(), x.Len()))
		case 3, 4:
			p.SetLine(a, 0)
		default:
			p.SetLine(a, y)
			p.SetLine(b, x)
		}
	}
	return p
}

func TestPackEqualsMovingEachItem(t *testing.T) {
	r, refused := rand.New(rand.NewPCG(1, 0)), 0
	const trials = 20000
	for trial := range trials {
		got, clearUnused := wornPage(r), trial%4 != 0
		want := *got
		wantUnused, wantErr := packSingly(&want, clearUnused)
		unused, err := pack(got, new(page.Page), clearUnused)
		if err != wantErr || unused != wantUnused || err == nil && *got != want {
			t.Fatalf("trial %d: got %v, %v; want %v, %v; same bytes: %v", trial, unused, err, wantUnused, wantErr, *got == want)
		}
		if err != nil {
			refused++
		}
	}
	if refused == 0 || refused > trials/2 {
		t.Errorf("%d of %d pages were refused", refused, trials)
	}
}
