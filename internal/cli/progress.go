package cli

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/pgahead/pgahead/internal/sys/units"
)

const (
	barDelay     = 300 * time.Millisecond // quick work shows no bar
	lineInterval = 10 * time.Second
)

// A unit spells an amount of work.
type unit func(int64) string

// bytesUnit counts bytes.
var bytesUnit unit = units.Size

// progress shows how far long work has got: as a bar on a terminal, elsewhere
// as a line every ten seconds. One may be showing at a time.
type progress struct {
	label       string
	unit        unit
	start       time.Time
	done, total atomic.Int64

	// finish takes the bar away. Call it before printing the result; calling
	// it again does nothing.
	finish func()
}

// progress starts showing the progress of work such as "replaying".
func (a *app) progress(label string, unit unit) *progress {
	p := &progress{label: label, unit: unit, start: time.Now()}
	stop := make(chan struct{})
	var shower sync.WaitGroup
	p.finish = sync.OnceFunc(func() {
		close(stop)
		shower.Wait()
	})
	switch {
	case a.quiet:
	case isTerminal(a.stderr):
		shower.Go(func() { a.showBar(p, stop) })
	default:
		shower.Go(func() { a.showLines(p, stop) })
	}
	return p
}

// set says how much is done. A total of 0 is unknown. It is cheap, and any
// goroutine may call it.
func (p *progress) set(done, total int64) {
	p.done.Store(done)
	p.total.Store(total)
}

// describe gives the amount done, the rate and, if the total is known, the time left.
func (p *progress) describe() string {
	done, total := p.done.Load(), p.total.Load()
	rate := float64(done) / max(time.Since(p.start).Seconds(), 1e-3)
	if total < done || done == 0 {
		return fmt.Sprintf("%s, %s/s", p.unit(done), p.unit(int64(rate)))
	}
	left := time.Duration(min(float64(total-done)/rate, 1e9)) * time.Second
	return fmt.Sprintf("%s of %s (%d%%), %s/s, %v left", p.unit(done), p.unit(total), done*100/total, p.unit(int64(rate)), left)
}

func (a *app) showLines(p *progress, stop <-chan struct{}) {
	for tick := time.Tick(lineInterval); ; {
		select {
		case <-stop:
			return
		case <-tick:
			a.notef("%s: %s", p.label, p.describe())
		}
	}
}

func (a *app) showBar(p *progress, stop <-chan struct{}) {
	select {
	case <-stop:
		return
	case <-time.After(barDelay):
	}
	style := mpb.BarStyle().Build()
	fill := mpb.BarFillerFunc(func(w io.Writer, s decor.Statistics) error {
		if s.Current, s.Total = p.done.Load(), p.total.Load(); s.Total < max(s.Current, 1) {
			return nil
		}
		return style.Fill(w, s)
	})
	a.mu.Lock()
	screen := mpb.New(mpb.WithOutput(a.stderr), mpb.WithWidth(30))
	bar, err := screen.Add(0, fill,
		mpb.PrependDecorators(decor.Name(p.label)),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return p.describe() })))
	a.messages = screen
	a.mu.Unlock()

	<-stop
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		bar.Abort(true)
	}
	screen.Wait()
	a.messages = a.stderr
}
