package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench/volume"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestRefusalsLeaveNothing(t *testing.T) {
	for want, c := range map[string]struct {
		options Options
		needs   Needs
	}{
		"too little disk space": {needs: Needs{Bytes: 1 << 60}},
		"no PostgreSQL server":  {Options{PGBin: []string{t.TempDir()}}, Needs{Server: true}},
		"has no pg_nothing":     {needs: Needs{Server: true, Programs: []string{"pg_nothing"}}},
		"cannot run /nowhere":   {Options{Binary: "/nowhere"}, Needs{Pgahead: true}},
		"add --volume":          {options: Options{ReadAheadKB: []int{0}}},
	} {
		c.options.Dir = pgtest.Dir(t)
		_, err := Open(t.Context(), c.options, c.needs)
		if !errors.As(err, new(Refusal)) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
		if left, _ := os.ReadDir(c.options.Dir); len(left) > 0 {
			t.Errorf("%s: left %v", want, left)
		}
	}
}

func TestRoundsAlternate(t *testing.T) {
	var order []string
	names := []string{"a", "b"}
	err := (&Lab{Runs: 2}).Rounds(t.Context(), names, func(i int, counted bool) error {
		order = append(order, fmt.Sprint(names[i], ":", counted))
		return nil
	})
	if got, want := strings.Join(order, " "), "b:false a:false a:true b:true b:true a:true"; err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

// On a volume of its own, the device's counters show exactly what is cached.
func TestCappedVolume(t *testing.T) {
	o := Options{Dir: pgtest.DiskDir(t), Volume: volume.GP3, ReadAheadKB: []int{0, 256}}
	lab, err := Open(t.Context(), o, Needs{})
	if reason := volume.Check(); reason != nil {
		if err == nil || err.Error() != reason.Error() {
			t.Fatalf("got %v, want %v", err, reason)
		}
		pgtest.Lacks(t, "a capped volume: "+reason.Error())
	}
	must(t, err)
	defer lab.Close()
	const size = 2 << 20
	file, device := filepath.Join(lab.Dir, "file"), DeviceOf(lab.Dir)
	must(t, lab.Volume.Uncapped(func() error { return os.WriteFile(file, make([]byte, size), 0o600) }))
	read := func() Traffic {
		before, _ := device.Traffic()
		must(t, Warm(file))
		after, _ := device.Traffic()
		return after.Sub(before)
	}
	var tried []int
	must(t, lab.EachReadAhead(func(kB int) error {
		tried = append(tried, kB)
		must(t, Cold(lab.Dir))
		cold, warm := read(), read()
		if device.ReadAheadKB() != kB || cold.BytesRead < size || warm.BytesRead != 0 || (cold.Reads > 100) != (kB == 0) {
			t.Errorf("read-ahead %d, set to %d: cold %+v, warm %+v", device.ReadAheadKB(), kB, cold, warm)
		}
		for _, method := range []aio.Method{aio.Sync, aio.Worker, aio.Auto} {
			must(t, Cold(lab.Dir))
			before, _ := device.Traffic()
			readBuffered(t, method, file, size)
			if after, _ := device.Traffic(); after.Sub(before).BytesRead < size || after.Sub(before).Reads > 40 {
				t.Errorf("read-ahead %d: the %v method made %+v", kB, method, after.Sub(before))
			}
		}
		return nil
	}))
	if !slices.Equal(tried, o.ReadAheadKB) {
		t.Errorf("read with read-ahead %v, want %v", tried, o.ReadAheadKB)
	}
	must(t, lab.Close())
	mounts, _ := os.ReadFile("/proc/self/mounts")
	if left, _ := os.ReadDir(o.Dir); len(left) > 0 || strings.Contains(string(mounts)+device.read("loop/backing_file"), o.Dir) {
		t.Errorf("left %v, a mount or a device", left)
	}
}

func readBuffered(t *testing.T, method aio.Method, path string, size int) {
	engine, err := aio.New(aio.Config{Method: method, Direct: aio.DirectOff, CombineLimit: aio.LargestCombineLimit})
	must(t, err)
	defer engine.Close()
	f, err := engine.Open(path, os.O_RDONLY, 0)
	must(t, err)
	defer f.Close()
	_, err = f.ReadAt(t.Context(), make([]byte, size), 0)
	must(t, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
