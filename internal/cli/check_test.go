package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func expectOutput(t *testing.T, out pgtest.Output, status int, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(out.Stdout+out.Stderr, text) {
			t.Errorf("no %q in %+v", text, out)
		}
	}
	if out.Status != status {
		t.Errorf("want status %d: %+v", status, out)
	}
}

func TestVerifyAndDiff(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Full: true})
	twin := c.Copy()
	c.WriteFile("global/pg_internal.init.83188", "x")
	c.WriteFile("base/5/a\nb", "x")
	for _, dir := range []string{"", "base", "pg_wal", "pg_tblspc"} {
		if err := os.Mkdir(c.Path(dir, "lost+found"), 0); err != nil {
			t.Fatal(err)
		}
		defer os.Remove(c.Path(dir, "lost+found"))
	}
	skipped := "skipped \"base/5/a\\nb\"\nskipped global/pg_internal.init.83188\n"
	expectOutput(t, pgtest.Pgahead(t, "verify", "-D", c.Dir), 0, skipped, "No damage")
	expectOutput(t, pgtest.Pgahead(t, "diff", c.Dir, twin.Dir), 0, skipped, "no differences")
	expectOutput(t, pgtest.Pgahead(t, "verify", "-D", c.Dir, "--json"), 0, `"problems": []`)

	c.Flip("base/5/1255", 3*8192+5000)
	expectOutput(t, pgtest.Pgahead(t, "verify", "--pgdata", c.Dir), 1, "base/5/1255, block 3: checksum")
	expectOutput(t, pgtest.Pgahead(t, "diff", c.Dir, twin.Dir), 1, "base/5/1255, block 3, byte 5000")
	expectOutput(t, pgtest.Pgahead(t, "diff", c.Dir, twin.Dir, "--json"), 1, `"byte": 5000`)

	// The same directory through PGDATA and a configuration kept elsewhere.
	config := filepath.Join(pgtest.Dir(t), "postgresql.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, "data_directory = '%s'\n", c.Dir), 0o644); err != nil {
		t.Fatal(err)
	}
	expectOutput(t, pgtest.Pgahead(t, "verify", "--config-file", config), 1, "base/5/1255")
	cmd := pgtest.Command(t, "verify", "--json")
	cmd.Env = append(cmd.Env, "PGDATA="+filepath.Dir(config))
	var result struct {
		Pages    int
		Problems []struct {
			File, Reason string
			Block        int
		}
	}
	out := pgtest.Capture(t, cmd)
	if err := json.Unmarshal([]byte(out.Stdout), &result); err != nil || out.Status != 1 || result.Pages < 1000 ||
		len(result.Problems) != 1 || result.Problems[0].File != "base/5/1255" || result.Problems[0].Block != 3 || result.Problems[0].Reason == "" {
		t.Errorf("%v in %+v", err, out)
	}

	if err := os.Chmod(c.Path("base/4"), 0); err != nil {
		t.Fatal(err)
	}
	defer os.Chmod(c.Path("base/4"), 0o700)
	expectOutput(t, pgtest.Pgahead(t, "verify", "-D", c.Dir), 2, "base/4: permission denied")
	expectOutput(t, pgtest.Pgahead(t, "diff", c.Dir, twin.Dir), 2, "base/4: permission denied")
}

// The command is started as the test's own user, which is often root.
func TestOwnerAndSignals(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs /proc to see that the command has started work")
	}
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	info, err := os.Stat(c.Dir)
	if err != nil {
		t.Fatal(err)
	}
	owner, err := user.LookupId(fmt.Sprint(info.Sys().(*syscall.Stat_t).Uid))
	if err != nil {
		t.Fatal(err)
	}
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		var stderr strings.Builder
		cmd := pgtest.Command(t, "verify", "-D", c.Dir, "--direct=on", "--max-bandwidth=8kB")
		cmd.SysProcAttr, cmd.Stderr = nil, &stderr
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		// Either sign comes after the command has begun to catch signals.
		proc := fmt.Sprint("/proc/", cmd.Process.Pid)
		ready := func() bool { return readsRelation(proc) }
		if os.Geteuid() == 0 {
			ready = func() bool { return belongsTo(proc, owner) }
		}
		for deadline := time.Now().Add(time.Minute); !ready(); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				cmd.Process.Kill()
				t.Fatalf("the command did not start work as %s", owner.Username)
			}
		}
		cmd.Process.Signal(signal)
		cmd.Wait()
		expectOutput(t, pgtest.Output{Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}, 3, "interrupted")
	}
}

// belongsTo reports whether every id of every thread is the user's, and no group root's.
func belongsTo(proc string, owner *user.User) bool {
	ids := "Uid:" + strings.Repeat("\t"+owner.Uid, 4) + "\nGid:" + strings.Repeat("\t"+owner.Gid, 4)
	threads, _ := filepath.Glob(proc + "/task/*/status")
	for _, thread := range threads {
		status, _ := os.ReadFile(thread)
		if !strings.Contains(string(status), ids) || regexp.MustCompile(`Groups:.*\b0\b`).Match(status) {
			return false
		}
	}
	return len(threads) > 0
}

func readsRelation(proc string) bool {
	fds, _ := filepath.Glob(proc + "/fd/*")
	for _, fd := range fds {
		if path, _ := os.Readlink(fd); regexp.MustCompile(`/global/\d+`).MatchString(path) {
			return true
		}
	}
	return false
}

func TestBenchVerify(t *testing.T) {
	out := pgtest.Pgahead(t, "bench", "verify", "--scale=1", "--runs=1", "--no-warm-up", "--json", "--pg-bin", pgtest.Newest(t).Bin)
	var report struct {
		Results []struct {
			Name, Cache string
			Seconds     struct{ Mean float64 }
		}
	}
	if err := json.Unmarshal([]byte(out.Stdout), &report); err != nil || out.Status != 0 {
		t.Fatalf("%v in %+v", err, out)
	}
	measured := map[string]bool{}
	for _, r := range report.Results {
		measured[r.Name+" "+r.Cache] = r.Seconds.Mean > 0
	}
	for _, want := range []string{"pgahead cached", "pgahead cold", "pg_checksums cached", "pg_checksums cold"} {
		if !measured[want] {
			t.Errorf("no time for %s in %s", want, out.Stdout)
		}
	}
}
