package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
)

func TestIOFlags(t *testing.T) {
	for line, want := range map[string]aio.Config{
		"":                                  {},
		"--io-method=WORKER --direct=on":    {Method: aio.Worker, Direct: aio.DirectOn},
		"--io-method=io_uring --direct=off": {Method: aio.IOUring, Direct: aio.DirectOff},
		"--io-combine-limit=16":             {CombineLimit: 128 << 10},
		"--io-concurrency=0":                {Concurrency: aio.Synchronous},
		"--io-concurrency=1000":             {Concurrency: 1000},
		"--io-combine-limit=1mb --io-max-combine-limit=20KB": {CombineLimit: 1 << 20, MaxCombineLimit: 24 << 10},
		"--io-workers=auto --io-worker-queue-size=7":         {QueueSize: 7},
		"--max-iops=3000 --max-bandwidth=125MB/s":            {MaxIOPS: 3000, MaxBandwidth: 125 << 20},
	} {
		cmd := new(cobra.Command)
		f := addIOFlags(cmd)
		if err := cmd.ParseFlags(strings.Fields(line)); err != nil || fmt.Sprint(f.config) != fmt.Sprint(want) || f.memory <= 0 || f.jobs <= 0 {
			t.Errorf("%q gives %+v, %v", line, f, err)
		}
	}
}

func TestMisuseIsStatus2(t *testing.T) {
	t.Setenv("PGDATA", "")
	for line, want := range map[string]string{
		"verfy": "Did you mean", "bench": "subcommand", "bench nothing": "nothing", "verify --nothing": "--nothing",
		"verify": "PGDATA", "verify extra": "extra", "diff one": "DIR2 is missing", "verify -D /nonexistent": "data directory",
		"diff /nonexistent /nonexistent": "data directory", "verify --io-method=posix": "io_uring",
		"verify --io-combine-limit=0": "8kB to 1MB", "verify --io-combine-limit=129": "8kB to 1MB", "verify --io-combine-limit=4kB": "8kB to 1MB",
		"verify --io-concurrency=1001": "0 to 1000", "verify --io-concurrency=-1": "0 to 1000", "verify --io-workers=0": "from 1",
		"recover /": "with -D", "wal dump": "PATH is missing", "wal dmup x": "it has dump, stats, transactions, verify", "scan -d db a b": `argument "b"`,
		"recover --target-xid=1 --target-name=a": "--target-xid and --target-name do not", "recover --archive=a --restore-command=b": "--archive and",
		"recover --target-inclusive false": "write --target-inclusive=false", "recover --target-inclusive=off": "write --target-inclusive=false",
		"recover --promote YES -D x": "write --promote=true", "scan -d db --header false t": "write --header=false", "diff -q 1 a b": "write --quiet=true",
		"--quiet true verify": "write --quiet=true", "wal --quiet on dump": "write --quiet=true", "wal dump x --follow f": "write --follow=false",
		"scan -d db --count t u": `argument "u"`, "scan -d --count true u": `argument "u"`,
		"wal transactions": "--repo", "wal transactions --dbname shop --repo r orders": "--table", "restore -D x /": "with --repo",
		"tune --duration=30": "30s", "bench index --prepare --scale=1": "add --dir",
		"verify --memory=32": "at least 1 MB", "verify --memory=lots": "not a size", "verify --jobs=0": "from 1", "verify --max-bandwidth=125": "bytes",
	} {
		var stdout, stderr strings.Builder
		if status := Run(t.Context(), strings.Fields(line), &stdout, &stderr); status != statusRefused || stdout.Len() > 0 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s: status %d, output %q, errors %q", line, status, &stdout, &stderr)
		}
	}
}

func TestVersionAndHelp(t *testing.T) {
	for _, line := range []string{"--version", "-V", "--help", "", "verify --help"} {
		var stdout, stderr strings.Builder
		if status := Run(t.Context(), strings.Fields(line), &stdout, &stderr); status != statusDone || stderr.Len() > 0 || !strings.Contains(stdout.String(), "pgahead ") {
			t.Errorf("%q: status %d, output %q, errors %q", line, status, &stdout, &stderr)
		}
	}
}

func TestHelpGroupsEveryCommand(t *testing.T) {
	var stdout strings.Builder
	Run(t.Context(), []string{"--help"}, &stdout, io.Discard)
	if help := stdout.String(); !strings.Contains(help, "Get a database back:\n  recover ") || strings.Contains(help, "Additional Commands") {
		t.Errorf("each command needs a place in jobs:\n%s", help)
	}
}

func TestHelpSetsTheIOFlagsApart(t *testing.T) {
	var stdout strings.Builder
	Run(t.Context(), []string{"recover", "--help"}, &stdout, io.Discard)
	own, shared, _ := strings.Cut(stdout.String(), "I/O Flags:")
	if !strings.Contains(own, "--promote") || strings.Contains(own, "--io-method") || !strings.Contains(shared, "--io-method") {
		t.Errorf("got:\n%s", &stdout)
	}
}

func TestTheFirstStatusHolds(t *testing.T) {
	cmd := new(cobra.Command)
	cmd.SetContext(t.Context())
	for _, c := range []struct {
		err    error
		status int
		text   string
	}{
		{nil, statusDone, ""},
		{errFound, statusFound, ""},
		{fmt.Errorf("outer: %w", refused(errors.New("no"))), statusRefused, "pgahead: error: outer: no\n"},
		{errors.New("disk full"), statusFailed, "pgahead: error: disk full\n"},
		{context.Canceled, statusFailed, "pgahead: error: interrupted before the work was done\n"},
	} {
		var stderr strings.Builder
		a := &app{stderr: &stderr, messages: &stderr}
		if status := a.exit(cmd, failed(c.err)); status != c.status || stderr.String() != c.text {
			t.Errorf("%v: status %d and %q", c.err, status, &stderr)
		}
	}
}

func TestProgressLines(t *testing.T) {
	for quiet, want := range map[bool]string{
		false: "pgahead: copying: 10 MB, 1 MB/s\npgahead: copying: 40 MB of 100 MB (40%), 2 MB/s, 30s left\npgahead: warning: careful\n",
		true:  "pgahead: warning: careful\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			var stderr strings.Builder
			a := &app{stderr: &stderr, messages: &stderr, quiet: quiet}
			p := a.progress("copying", bytesUnit)
			p.set(10<<20, 0)
			time.Sleep(11 * time.Second)
			p.set(40<<20, 100<<20)
			time.Sleep(10 * time.Second)
			p.finish()
			p.finish()
			if a.warnf("careful"); stderr.String() != want {
				t.Errorf("quiet %v: got %q", quiet, &stderr)
			}
		})
	}
}
