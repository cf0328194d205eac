package tune

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func names(t *testing.T, dir string) (list []string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		list = append(list, e.Name())
	}
	return list
}

func TestServerStartsWithTheSettings(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		t.Parallel()
		c := pgtest.New(t, pg, pgtest.Options{OnDisk: true})
		before := names(t, c.Dir)
		out := pgtest.Pgahead(t, "tune", "-D", c.Dir, "--pg-bin", pg.Bin, "--duration", "1s", "--conf")
		if out.Status != 0 || strings.Contains(out.Stderr, "running") || !slices.Equal(names(t, c.Dir), before) {
			t.Fatalf("%+v\nleft %q", out, names(t, c.Dir))
		}
		c.WriteFile("tuned.conf", out.Stdout)
		c.Configure("include=tuned.conf")
		c.Start()
		want := map[int]string{15: "3", 16: "3", 17: "4", 18: "7", 19: "7"}[pg.Major]
		if got := c.Value("select count(*) from pg_settings where sourcefile like '%/tuned.conf'"); got != want {
			t.Errorf("the server took %s settings, want %s, from\n%s", got, want, out.Stdout)
		}
	})
}

func TestRunningServer(t *testing.T) {
	c := pgtest.StartOnDisk(t, pgtest.Newest(t), "full_page_writes=off")
	c.Exec("alter system set effective_io_concurrency = 7")
	page := filepath.Join(pgtest.Dir(t), "tune.html")
	out := pgtest.Pgahead(t, "tune", "-D", c.Dir, "--duration", "1s", "--json", "--html", page)
	var result struct {
		Settings []struct {
			Name, Value, Current, Reason string
			NeedsRestart                 bool `json:"needs_restart"`
		}
	}
	if err := json.Unmarshal([]byte(out.Stdout), &result); err != nil || len(result.Settings) < 4 {
		t.Fatalf("%v: %+v", err, out)
	}
	warning, load := strings.Index(out.Stderr, "a server is running"), strings.Index(out.Stderr, "scratch file")
	if warning < 0 || warning > load || strings.Contains(out.Stdout, "build is not known") {
		t.Errorf("%+v", out)
	}
	for _, s := range result.Settings {
		if s.Name == "effective_io_concurrency" && (s.Value != s.Current) != strings.Contains(out.Stdout, "ALTER SYSTEM") {
			t.Errorf("%+v", out)
		}
		restart := c.Value("select count(*) from pg_settings where context = 'postmaster' and name = '"+s.Name+"'") == "1"
		if s.NeedsRestart != restart || s.Name == "recovery_prefetch" && s.Value != "try" || s.Name == "effective_io_concurrency" && s.Current != "7" {
			t.Errorf("%+v", s)
		}
	}
	if html, _ := os.ReadFile(page); !strings.Contains(string(html), "<svg") {
		t.Error("the page has no chart")
	}
}

func TestRefusals(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{OnDisk: true})
	other := stubBuild(t, `echo "postgres (PostgreSQL) 14.1"`)
	for want, args := range map[string][]string{
		"data directory":       {"-D", pgtest.Dir(t)},
		"no PostgreSQL server": {"-D", c.Dir, "--pg-bin", pgtest.Dir(t)},
		"PostgreSQL 14.1":      {"-D", c.Dir, "--pg-bin", other},
		"out of range":         {"-D", c.Dir, "--duration", "0s", "--conf"},
		"one of them":          {"-D", c.Dir, "--conf", "--json"},
		"--html":               {"-D", c.Dir, "--html", filepath.Join(c.Dir, "absent", "x.html")},
	} {
		stdout := ""
		if slices.Contains(args, "--json") {
			stdout = `{"error":{"kind":"refused","message":"--conf and --json both say what to print; give one of them"}}` + "\n"
		}
		if out := pgtest.Pgahead(t, append([]string{"tune"}, args...)...); out.Status != 2 || out.Stdout != stdout || !strings.Contains(out.Stderr, want) {
			t.Errorf("%q: want status 2 and %q, got %+v", args, want, out)
		}
	}
}

// stubBuild returns a directory whose postgres is a shell script.
func stubBuild(t *testing.T, script string) string {
	bin := pgtest.Dir(t)
	if err := os.WriteFile(filepath.Join(bin, "postgres"), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	return bin
}

func TestAsksTheBuild(t *testing.T) {
	pg := pgtest.Major(t, 18)
	s := &server{major: 18, installs: []pgserver.Install{pg}}
	if err := s.accepts(t.Context(), "io_combine_limit", "1024kB"); err != nil {
		t.Error(err)
	}
	if err := s.accepts(t.Context(), "io_combine_limit", "2MB"); err == nil || !strings.Contains(err.Error(), "valid range") {
		t.Errorf("2MB gave %v", err)
	}
	s.installs = append(s.installs, pgserver.Install{Bin: stubBuild(t, `case "$*" in *io_uring*) exit 1; esac`)})
	if s.checkRing(t.Context(), nil); s.noRing == nil || !strings.Contains(s.noRing.Error(), "built without") {
		t.Errorf("a build without io_uring gave %v", s.noRing)
	}
}
