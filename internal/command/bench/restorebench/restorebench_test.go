package restorebench

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func tiny(t *testing.T, dir string, args ...string) []string {
	return append([]string{"bench", "restore", "--dir", dir, "--scale", "1", "--runs", "1", "--no-warm-up", "--pgbackrest", pgtest.Tool(t, "pgbackrest")}, args...)
}

func TestBothRestoreAKeptRepository(t *testing.T) {
	if testing.Short() {
		t.Skip("generates a repository")
	}
	dir, keep := pgtest.Dir(t), pgtest.Dir(t)
	if out := pgtest.Pgahead(t, tiny(t, dir, "--keep", keep, "--prepare")...); out.Status != 0 || !strings.Contains(out.Stderr, "generating") {
		t.Fatalf("%+v", out)
	}
	out := pgtest.Pgahead(t, tiny(t, dir, "--keep", keep, "--case", "cluster,table", "--set", "shared_buffers=64MB", "--json")...)
	type estimate struct{ Mean float64 }
	var report struct {
		Results []struct {
			Ready    estimate `json:"ready_seconds"`
			Speedup  estimate
			Space    estimate `json:"temp_bytes"`
			Same     bool     `json:"same_bytes"`
			WALBytes int64    `json:"wal_bytes"`
		}
	}
	if err := json.Unmarshal([]byte(out.Stdout), &report); err != nil || out.Status != 0 || len(report.Results) != 4 || strings.Contains(out.Stderr, "generating") {
		t.Fatalf("%v: %+v", err, out)
	}
	if own, peer := report.Results[0], report.Results[1]; !own.Same || own.Speedup.Mean != peer.Ready.Mean/own.Ready.Mean || own.WALBytes < 35<<20 || own.WALBytes > 48<<20 {
		t.Errorf("%+v", report.Results)
	}
	if own, peer := report.Results[2], report.Results[3]; !own.Same || own.Space.Mean > 4<<20 || peer.Space.Mean < 30<<20 {
		t.Errorf("the dropped table: %+v", report.Results[2:])
	}

	kept, _ := filepath.Glob(filepath.Join(keep, "*", "facts.json"))
	if len(kept) != 1 {
		t.Fatalf("kept %v", kept)
	}
	if err := os.WriteFile(kept[0], []byte(`{"version": 99}`), 0o644); err != nil {
		t.Fatal(err)
	}
	if out := pgtest.Pgahead(t, tiny(t, dir, "--keep", keep)...); out.Status != 2 || !strings.Contains(out.Stderr, "version 99") {
		t.Errorf("with another version: %+v", out)
	}
}

func TestBadInputIsRefusedBeforeGenerating(t *testing.T) {
	dir := pgtest.Dir(t)
	for flags, want := range map[string]string{
		"--prepare":                            "add --keep",
		"--pgbackrest /nonexistent":            "--pgbackrest",
		"--s3-delay 30ms --minio /nonexistent": "--minio",
		"--s3-delay 30ms --tool barman":        "from a folder",
		"--flag io-method=pigeon":              "pigeon",
		"--set shared_buffers":                 "NAME=VALUE",
	} {
		out := pgtest.Pgahead(t, tiny(t, dir, strings.Fields(flags)...)...)
		if left, _ := os.ReadDir(dir); out.Status != 2 || !strings.Contains(out.Stderr, want) || len(left) > 0 {
			t.Errorf("%s: %+v, and left %v", flags, out, left)
		}
	}
}
