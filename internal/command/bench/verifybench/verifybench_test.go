package verifybench

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestRun(t *testing.T) {
	// As under "sudo ~/go/bin/pgahead", the server's user cannot reach the program.
	private := t.TempDir()
	binary := filepath.Join(private, "pgahead")
	if err := errors.Join(os.Chmod(private, 0o700), pgserver.CopyTree(t.Context(), pgtest.Binary(t), binary)); err != nil {
		t.Fatal(err)
	}
	o := Options{Scales: []int{1}, Caches: []disk.Cache{disk.Cached}}
	o.Dir, o.Binary, o.Runs, o.NoWarmUp = pgtest.DiskDir(t), binary, 1, true
	r, err := Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	var got struct {
		Results []struct {
			Name    string
			Bytes   int
			Seconds struct{ Mean float64 }
		}
	}
	text, err := json.Marshal(r)
	if err := errors.Join(err, json.Unmarshal(text, &got)); err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, row := range got.Results {
		if names = append(names, row.Name); row.Bytes < bytesPerScale || row.Seconds.Mean <= 0 {
			t.Errorf("%+v", row)
		}
	}
	if want := []string{"pg_checksums", "pgahead", "pgahead --jobs 1"}; !slices.Equal(names, want) {
		t.Errorf("the contenders are %q, want %q", names, want)
	}

	o.Scales = []int{1 << 30}
	if _, err := Run(t.Context(), o); !errors.As(err, new(bench.Refusal)) || !strings.Contains(err.Error(), "stay cached") {
		t.Errorf("a table larger than memory gives %v", err)
	}
}
