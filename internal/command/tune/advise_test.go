package tune

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench/disk"
)

// A volume is a model of storage, from which the samples are computed.
type volume struct {
	latency         time.Duration
	iops, bandwidth float64
	noise           float64 // each sample is off by up to this fraction
	ringBonus       float64
}

var (
	cloudDisk = volume{latency: 700 * time.Microsecond, iops: 3000, bandwidth: 125 << 20, noise: 0.01}
	flash     = volume{latency: 400 * time.Microsecond, iops: 1e6, bandwidth: 1e10, noise: 0.01, ringBonus: 0.5}
)

func (m volume) measurements(s *server) *measurements {
	if s.now == (values{}) {
		_ = s.readValues() // with no configuration, the defaults
	}
	v, rng := newMeasurements(s), rand.New(rand.NewPCG(1, 1))
	for _, g := range v.groups() {
		for _, p := range g.points {
			size, depth := float64(p.load.Size), float64(p.load.Depth)
			if p == v.present {
				size, depth = float64(max(s.readAheadKB, 8)<<10), 2
			}
			rate := min(size*depth/m.latency.Seconds(), size*m.iops, m.bandwidth)
			if p.load.Cache == disk.Cold && p.load.Driver == disk.Async {
				rate *= 1 + m.ringBonus
			}
			for i := range 3 {
				p.samples = append(p.samples, rate*(1+m.noise*(float64(i-1)+rng.Float64()/10)))
			}
		}
	}
	return v
}

func (m volume) result(s server) *Result {
	r := &Result{measured: m.measurements(&s)}
	r.Limits = r.measured.limits()
	r.Advice = advise(&s, r.measured, r.Limits)
	return r
}

func TestAdvice(t *testing.T) {
	noisy := flash
	noisy.noise = 0.85
	for name, c := range map[string]struct {
		volume volume
		server server
		want   string
	}{
		"capped": {cloudDisk, server{major: 18, fullPageWrites: true, readAheadKB: 128},
			"io_method=worker io_workers=3 io_combine_limit=128kB io_max_combine_limit=128kB effective_io_concurrency=16 maintenance_io_concurrency=16 recovery_prefetch=off read_ahead_kb=128"},
		"capped, 19": {cloudDisk, server{major: 19, fullPageWrites: true, readAheadKB: 128},
			"io_method=worker io_max_workers=8 io_combine_limit=128kB io_max_combine_limit=128kB effective_io_concurrency=16 maintenance_io_concurrency=16 recovery_prefetch=off read_ahead_kb=128"},
		"capped, no page images, no read-ahead": {cloudDisk, server{major: 15},
			"effective_io_concurrency=4 maintenance_io_concurrency=10 recovery_prefetch=try read_ahead_kb=256"},
		"flash": {flash, server{major: 18, fullPageWrites: true, readAheadKB: 128},
			"io_method=io_uring io_workers=3 io_combine_limit=512kB io_max_combine_limit=512kB effective_io_concurrency=64 maintenance_io_concurrency=64 recovery_prefetch=off read_ahead_kb=4096"},
		"flash, a build without io_uring": {flash, server{major: 18, noRing: errors.New("no"), readAheadKB: -1},
			"io_method=worker io_workers=32 io_combine_limit=512kB io_max_combine_limit=512kB effective_io_concurrency=64 maintenance_io_concurrency=64 recovery_prefetch=try read_ahead_kb=unchanged"},
		"flash, 17": {flash, server{major: 17, readAheadKB: 8192},
			"io_combine_limit=256kB effective_io_concurrency=64 maintenance_io_concurrency=64 recovery_prefetch=try read_ahead_kb=8192"},
		"set already, and no slower": {cloudDisk, server{major: 18, fullPageWrites: true, readAheadKB: 4096, now: values{"io_uring", "off", 12, 512, 1024, 200, 100}},
			"io_method=io_uring io_workers=12 io_combine_limit=512kB io_max_combine_limit=1024kB effective_io_concurrency=200 maintenance_io_concurrency=100 recovery_prefetch=off read_ahead_kb=4096"},
		"set too low": {cloudDisk, server{major: 18, readAheadKB: 128, now: values{"worker", "off", 1, 256, 8, 0, 1}},
			"io_method=worker io_workers=3 io_combine_limit=256kB io_max_combine_limit=128kB effective_io_concurrency=4 maintenance_io_concurrency=4 recovery_prefetch=try read_ahead_kb=128"},
		"noise": {noisy, server{major: 17, readAheadKB: 128},
			"io_combine_limit=128kB? effective_io_concurrency=1? maintenance_io_concurrency=10? recovery_prefetch=try? read_ahead_kb=128?"},
	} {
		var got []string
		for _, a := range c.volume.result(c.server).Advice {
			got = append(got, a.Name+"="+a.Value+map[bool]string{true: "?"}[a.Noisy])
			if !strings.Contains(a.Reason, "IOPS") && !strings.Contains(a.Reason, "B/s") || a.Noisy != strings.Contains(a.Reason, "Noise") {
				t.Errorf("%s: the reason for %s is %q", name, a.Name, a.Reason)
			}
		}
		want := strings.Fields(c.want)
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestTextLeadsWithTheChanges(t *testing.T) {
	var out strings.Builder
	if err := cloudDisk.result(server{major: 18, fullPageWrites: true, device: "sda"}).WriteText(&out); err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(out.String()), " ")
	if !strings.HasPrefix(text, "Change 2 settings: recovery_prefetch = off (now try; needs a reload)") || strings.Count(out.String(), "\n") > 30 ||
		!strings.Contains(text, "256 kB that nobody wants. That takes this volume as long as 7 random reads") || !strings.Contains(text, "Keep: io_method=worker,") {
		t.Error(out.String())
	}
}

func TestCaps(t *testing.T) {
	l := cloudDisk.result(server{major: 18}).Limits
	if !l.IOPS.Capped || !l.Bandwidth.Capped || math.Abs(l.IOPS.PerSecond/3000-1) > 0.02 || math.Abs(l.Bandwidth.PerSecond/(125<<20)-1) > 0.02 {
		t.Errorf("a capped volume gave %+v", l)
	}
	burst := cloudDisk.measurements(&server{major: 18})
	burst.windows.last().samples[0] *= 1.6
	if l := burst.limits().Bandwidth; !l.Capped || math.Abs(l.PerSecond/(125<<20)-1) > 0.02 {
		t.Errorf("a capped volume with one burst gave %+v", l)
	}
	onlyBandwidth := volume{latency: 10 * time.Microsecond, iops: 1e9, bandwidth: 125 << 20}
	if l := onlyBandwidth.result(server{major: 18}).Limits; l.IOPS.Capped || !l.Bandwidth.Capped {
		t.Errorf("a cap on bandwidth alone gave %+v", l)
	}
	if l := (volume{latency: time.Millisecond, iops: 1e9, bandwidth: 1e12}).result(server{major: 18}).Limits; l.IOPS.Capped || l.Bandwidth.Capped {
		t.Errorf("a volume bound by latency gave %+v", l)
	}
}

func TestConfHasOnlySettingsAndComments(t *testing.T) {
	r := cloudDisk.result(server{major: 16, fullPageWrites: true, readAheadKB: 128})
	r.Notes = []string{"a path\nfsync = off\rfsync = off"}
	var out strings.Builder
	if err := r.WriteConf(&out); err != nil {
		t.Fatal(err)
	}
	var settings []string
	for _, line := range strings.FieldsFunc(out.String(), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line[0] != '#' {
			settings = append(settings, line)
		}
	}
	if got := fmt.Sprintf("%q", settings); got != `["effective_io_concurrency = 4" "recovery_prefetch = off" "maintenance_io_concurrency = 10"]` {
		t.Errorf("the settings are %s in\n%s", got, &out)
	}
}
