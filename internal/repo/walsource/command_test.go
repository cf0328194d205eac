package walsource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// dataDir makes a data directory with segments of an archive in ./archive.
func dataDir(t *testing.T, segments ...int) string {
	dir := t.TempDir()
	must(t, errors.Join(os.Mkdir(dir+"/pg_wal", 0o700), os.Mkdir(dir+"/archive", 0o700)))
	for _, n := range segments {
		put(t, dir+"/archive", name(n), segment(n))
	}
	return dir
}

func upTo(n int) (all []int) {
	for i := range n {
		all = append(all, i+1)
	}
	return all
}

// linkInto is an Options.Keep for a data directory.
func linkInto(dir string) func(context.Context, string, string) error {
	return func(_ context.Context, name, path string) error {
		os.Remove(filepath.Join(dir, "pg_wal", name))
		return os.Link(path, filepath.Join(dir, "pg_wal", name))
	}
}

// commandIn opens a command that the test may close itself.
func commandIn(t *testing.T, dir, command string, opts Options) *Command {
	t.Helper()
	if opts.Keep == nil {
		opts.Keep = linkInto(dir)
	}
	src, err := OpenCommand(command, dir, size, opts)
	must(t, err)
	t.Cleanup(func() { src.Close() })
	return src
}

func finish(t *testing.T, src *Command) {
	t.Helper()
	must(t, errors.Join(src.Tidy(context.Background()), src.Close()))
}

// openCommandIn opens a command that must leave no spool behind.
func openCommandIn(t *testing.T, dir, command string, opts Options) *Command {
	t.Helper()
	src := commandIn(t, dir, command, opts)
	t.Cleanup(func() {
		finish(t, src)
		if left, _ := filepath.Glob(dir + "/pg_wal/" + spoolPrefix + "*"); len(left) > 0 {
			t.Errorf("left behind: %v", spooled(dir))
		}
	})
	return src
}

func openCommand(t *testing.T, command string, opts Options) Source {
	return openCommandIn(t, dataDir(t), command, opts)
}

func spooled(dir string) []string {
	files, _ := filepath.Glob(dir + "/pg_wal/" + spoolPrefix + "*/*")
	return files
}

// fetches returns the lines of ./log that are about real segments.
func fetches(t *testing.T, dir string) []string {
	return slices.DeleteFunc(lines(t, dir+"/log"), func(line string) bool { return strings.HasPrefix(line, "00000000") })
}

func lines(t *testing.T, path string) []string {
	data, err := os.ReadFile(path)
	must(t, err)
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

func TestPlaceholders(t *testing.T) {
	dir := dataDir(t, 1)
	t.Setenv("PGDATA", "/another")
	t.Chdir(filepath.Dir(dir))
	src := openCommandIn(t, filepath.Base(dir), `echo %f %p %r 5%%f >>log; cd /; cp "$PGDATA/archive/%f" "$PGDATA/%p"`,
		Options{Provisional: true, RestartFile: func() string { return name(9) }})
	wantWhole(t, src, 1)
	got := strings.Fields(fetches(t, dir)[0])
	if got[0] != name(1) || filepath.Dir(filepath.Dir(got[1])) != "pg_wal" || got[2] != name(9) || got[3] != "5%f" {
		t.Errorf("the command saw %q", got)
	}
	if _, err := src.ReadFile(t.Context(), "x; touch oops"); err == nil || isAbsent(err) {
		t.Errorf("a name with a command in it: %v", err)
	}
}

func TestSpoolWithoutPgWAL(t *testing.T) {
	dir, temp := dataDir(t, 1), t.TempDir()
	must(t, os.Remove(dir+"/pg_wal"))
	t.Setenv("TMPDIR", temp)
	// Keep fails, so the next run has to find the file.
	src := commandIn(t, dir, "mv archive/%f %p", Options{})
	wantWhole(t, src, 1)
	if err := src.Close(); err == nil || !strings.Contains(err.Error(), temp) {
		t.Errorf("Close returned %v", err)
	}
	must(t, os.Mkdir(dir+"/pg_wal", 0o700))
	must(t, RescueSpools(t.Context(), dir+"/pg_wal", size, Options{Keep: linkInto(dir)}))
	wantKept(t, dir, 1)
	if left := entriesWith(temp, ""); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}

	t.Setenv("TMPDIR", oddDir(t))
	if _, _, err := read(t, commandIn(t, temp, "true", Options{}), 1); err == nil || isAbsent(err) {
		t.Errorf("a spool with a command in its name: %v", err)
	}
}

func TestFetchesOverlapWithinTheBound(t *testing.T) {
	// Segment 12 arrives only once 15 has been asked for.
	dir := dataDir(t, upTo(30)...)
	command := fmt.Sprintf(`echo %%f >>log; while [ %%f = %s ] && ! grep -q %s log; do sleep 0.01; done; cp archive/%%f %%p`, name(12), name(15))
	src := openCommandIn(t, dir, command, Options{Fetches: 5, Warn: func(m string) { t.Error(m) }})
	for _, n := range upTo(30) {
		wantWhole(t, src, n)
		if files := spooled(dir); len(files) > n+5+1 {
			t.Fatalf("the spool holds %v", files)
		}
	}
	if log := fetches(t, dir); log[0] != name(1) || len(log) > 1+30+5 {
		t.Errorf("the fetches were %v", log)
	}
	wantAbsent(t, src, 31)
	wantLater(t, src, 31)
	wantWhole(t, src, 30)
}

func TestFetchesThatBlockEachOther(t *testing.T) {
	t.Parallel()
	command := `mkdir lock 2>/dev/null || case %f in 00000001*) exec sleep 600;; *) exit 1;; esac; trap 'rmdir lock' EXIT; trap exit TERM; sleep 0.1; cp archive/%f %p`
	var warnings []string
	src := openCommandIn(t, dataDir(t, upTo(6)...), command, Options{Warn: func(m string) { warnings = append(warnings, m) }})
	for _, n := range upTo(6) {
		wantWhole(t, src, n)
	}
	if !strings.Contains(fmt.Sprint(warnings), "stood still") {
		t.Errorf("the warnings were %q", warnings)
	}
}

func TestFailuresThatPass(t *testing.T) {
	for what, command := range map[string]string{
		"once for each":    `mkdir %f 2>/dev/null && exit 1; cp archive/%f %p`,
		"beside another":   `mkdir lock || exit 1; sleep 0.02; cp archive/%f %p; r=$?; rmdir lock; exit $r`,
		"fatally beside":   `mkdir lock || exit 255; sleep 0.02; cp archive/%f %p; r=$?; rmdir lock; exit $r`,
		"a shared file":    `cp archive/%f tmp.$$ && mv tmp.$$ tmp && sleep 0.02 && cp tmp %p`,
		"short, with exit": `mkdir %f 2>/dev/null && exec head -c 9 archive/%f >%p; cp archive/%f %p`,
	} {
		t.Run(what, func(t *testing.T) {
			warned := false
			src := openCommandIn(t, dataDir(t, upTo(12)...), command, Options{Warn: func(string) { warned = true }})
			for _, n := range upTo(12) {
				wantWhole(t, src, n)
			}
			wantAbsent(t, src, 13)
			if !warned {
				t.Error("there was no warning")
			}
		})
	}
}

func TestFailuresThatLast(t *testing.T) {
	for failure, want := range map[string]string{
		"exit 1": "", "exit 74": "", "exit 125": "", "exit 0": "",
		"echo no key >&2; exit 255":     "status 255 after printing: no key",
		"./no-such-program":             "status 127",
		"kill -9 $$":                    "signal 9",
		": >%p":                         "holds 0 bytes",
		"gzip <archive/%f >%p":          "gzip -dc",
		"cp archive/" + name(1) + " %p": "begins with a page for 0/100000",
	} {
		command := fmt.Sprintf("if [ %%f = %s ]; then %s; else cp archive/%%f %%p; fi", name(2), failure)
		src := openCommandIn(t, dataDir(t, 1, 2, 4), command, Options{})
		wantWhole(t, src, 1)
		_, _, err := read(t, src, 2)
		if err == nil || isAbsent(err) != (want == "") || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), name(2)) {
			t.Errorf("%s: %v", failure, err)
		}
		wantLater(t, src, 2, 4)
		wantWhole(t, src, 4)
	}
}

func TestAMissIsCheapWhenFollowing(t *testing.T) {
	dir := dataDir(t)
	src := openCommandIn(t, dir, `echo %f >>log; cp archive/%f %p`, Options{Follow: true})
	for range 5 {
		wantAbsent(t, src, 1)
		wantLater(t, src, 1)
	}
	if log := fetches(t, dir); len(log) != 5+serialProbes {
		t.Errorf("the fetches were %v", log)
	}
	put(t, dir+"/archive", name(1), segment(1)[:100])
	wantAbsent(t, src, 1)
	for _, n := range upTo(3) {
		put(t, dir+"/archive", name(n), segment(n))
		wantWhole(t, src, n)
		wantAbsent(t, src, n+1)
	}
}

// stubborn has a child that ignores SIGTERM and holds the pipe ./alive open.
const stubborn = `case %f in 00000000*) exit 1;; esac; trap '' TERM; (echo started; exec sleep 600) >alive & wait`

// watchStubborn calls end once the command runs, and waits until all of it is gone.
func watchStubborn(t *testing.T, dir string, end func()) {
	pipe, err := os.Open(dir + "/alive")
	must(t, err)
	defer pipe.Close()
	_, err = pipe.Read(make([]byte, 1))
	must(t, err)
	end()
	pipe.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(pipe); err != nil {
		t.Errorf("the command lives on: %v", err)
	}
}

func TestCloseEndsTheCommands(t *testing.T) {
	dir := dataDir(t)
	must(t, syscall.Mkfifo(dir+"/alive", 0o600))
	src := openCommandIn(t, dir, stubborn, Options{})
	ctx, cancel := context.WithCancelCause(t.Context())
	signal := errors.New("interrupted")
	opened := make(chan error)
	go func() {
		_, err := src.Open(ctx, 1, start(1))
		opened <- err
	}()
	watchStubborn(t, dir, func() {
		cancel(signal)
		if err := <-opened; !errors.Is(err, signal) || !strings.Contains(err.Error(), name(1)) {
			t.Errorf("Open returned %v", err)
		}
		must(t, src.Close())
	})
}

func TestCommandsDieWithUs(t *testing.T) {
	if dir := os.Getenv("PGAHEAD_TEST_VICTIM"); dir != "" {
		read(t, openCommandIn(t, dir, "mv archive/%f %p && sleep 0.2; "+stubborn, Options{}), 1)
		return
	}
	dir := dataDir(t, 1)
	must(t, syscall.Mkfifo(dir+"/alive", 0o600))
	victim := exec.Command(os.Args[0], "-test.run=^TestCommandsDieWithUs$")
	victim.Env = append(os.Environ(), "PGAHEAD_TEST_VICTIM="+dir)
	must(t, victim.Start())
	watchStubborn(t, dir, func() {
		must(t, RescueSpools(t.Context(), dir+"/pg_wal", size, Options{Keep: linkInto(dir)}))
		if len(spooled(dir)) != 1 {
			t.Error("a spool in use was removed")
		}
		must(t, victim.Process.Kill())
		victim.Wait()
	})
	wantWhole(t, openCommandIn(t, dir, "mv archive/%f %p", Options{}), 1)
	wantKept(t, dir, 1)
}

func TestRunHook(t *testing.T) {
	dir := t.TempDir()
	must(t, RunHook(t.Context(), "cd /; echo %r 5%% >$PGDATA/log", dir, name(3)))
	if got := lines(t, dir+"/log")[0]; got != name(3)+" 5%" {
		t.Errorf("the hook saw %q", got)
	}
	for command, fatal := range map[string]bool{"exit 3": false, "exit 126": true, "kill $$": true} {
		if failure, ok := errors.AsType[*CommandError](RunHook(t.Context(), command, dir, "")); !ok || failure.Fatal() != fatal {
			t.Errorf("%s: %v", command, failure)
		}
	}
}
