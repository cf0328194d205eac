//go:build dist

// These tests install pgahead as a user would, but into scratch directories.
// "make test-dist" runs them, on Debian with qemu-user and rpm.
package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/cli"
	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

const module = "github.com/pgahead/pgahead"

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	out := pgtest.Capture(t, cmd)
	if out.Status != 0 {
		t.Fatalf("%s: %+v", cmd, out)
	}
	return strings.TrimSpace(out.Stdout)
}

// only returns the absolute path of the one file that matches.
func only(t *testing.T, pattern string) string {
	t.Helper()
	pattern, _ = filepath.Abs(pattern)
	paths, _ := filepath.Glob(pattern)
	if len(paths) != 1 {
		t.Fatalf("%s matches %v, want one file", pattern, paths)
	}
	return paths[0]
}

// recovers runs an installed pgahead as an ordinary user, outside the checkout,
// under the smallest limit on locked memory that distributions set.
func recovers(t *testing.T, binary string) {
	t.Helper()
	ours := pgtest.Start(t, pgtest.Newest(t))
	ours.Run("pgbench", "--initialize", "--quiet")
	ours.Run("pgbench", "--transactions", "500")
	ours.Crash()
	theirs := ours.Copy()
	cmd := pgserver.Command(t.Context(), "/bin/sh", "-c", `ulimit -l 64 && exec "$@"`, "sh", binary, "recover", "-D", ours.Dir)
	if out := pgtest.Capture(t, cmd); out.Status != 0 {
		t.Fatalf("%+v", out)
	}
	ours.Open()
	if strings.Contains(ours.Log(), "redo starts") {
		t.Error("the server had to redo")
	}
	theirs.Open()
	difftest.Same(t, ours.Dir, theirs.Dir)
}

// tellsTheTruth checks that a binary names the last commit, or its tag.
func tellsTheTruth(t *testing.T, binary string) {
	t.Helper()
	version := run(t, "/", binary, "--version")
	names := strings.Fields(run(t, ".", "git", "rev-parse", "--short=12", "HEAD") + " " + run(t, ".", "git", "tag", "--points-at", "HEAD") + " " + os.Getenv("VERSION"))
	for _, name := range names {
		if strings.Contains(version, name) {
			return
		}
	}
	t.Errorf("%q has none of %v", version, names)
}

func TestChecksums(t *testing.T) {
	if n := strings.Count(run(t, "../dist", "sha256sum", "--check", "SHA256SUMS"), ": OK"); n != 7 {
		t.Errorf("%d files, want 3 tarballs and 4 packages", n)
	}
}

func TestDeb(t *testing.T) {
	root := pgtest.Dir(t)
	admin := filepath.Join(root, "var/lib/dpkg")
	if err := os.MkdirAll(admin, 0o755); err != nil {
		t.Fatal(err)
	}
	run(t, "/", "dpkg", "--root", root, "--log", filepath.Join(admin, "log"), "--force-not-root", "--force-bad-path",
		"--install", only(t, "../dist/pgahead_*_"+runtime.GOARCH+".deb"))
	describes(t, root, cli.Commands())
	only(t, root+"/usr/share/doc/pgahead/docs/runbook/machine-gone.md")
	run(t, "/", "bash", "-n", only(t, root+"/usr/share/bash-completion/completions/pgahead"))
	tellsTheTruth(t, root+"/usr/bin/pgahead")
	recovers(t, root+"/usr/bin/pgahead")
}

// describes checks that each command below parent has a man page and is completed.
func describes(t *testing.T, root string, parent *cobra.Command) {
	t.Helper()
	for _, cmd := range parent.Commands() {
		only(t, root+"/usr/share/man/man1/"+strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1.gz")
		words := strings.Fields(parent.CommandPath())
		words[0] = cobra.ShellCompRequestCmd
		if offered := run(t, "/", root+"/usr/bin/pgahead", append(words, cmd.Name()[:2])...); !strings.Contains(offered, cmd.Name()+"\t") {
			t.Errorf("%s is not among the completions:\n%s", cmd.CommandPath(), offered)
		}
		describes(t, root, cmd)
	}
}

func TestRPM(t *testing.T) {
	for _, arch := range []string{"x86_64", "aarch64"} {
		files := run(t, "/", "rpm", "--dbpath", t.TempDir(), "--query", "--list", "--package", only(t, "../dist/pgahead-*."+arch+".rpm"))
		for _, want := range []string{"/usr/bin/pgahead\n", "/usr/share/man/man1/pgahead.1.gz\n"} {
			if !strings.Contains(files, want) {
				t.Errorf("no %q in\n%s", want, files)
			}
		}
	}
}

func TestArm64Tarball(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, "tar", "-xzf", only(t, "../dist/pgahead_*_linux_arm64.tar.gz"))
	if out := run(t, dir, "qemu-aarch64", only(t, dir+"/*/pgahead"), "demo"); !strings.Contains(out, "same bytes") {
		t.Error(out)
	}
}

// fromGit has the go command fetch the module from a clone of this repository,
// and from nowhere else. It returns the version to ask for.
func fromGit(t *testing.T) string {
	clone := t.TempDir()
	run(t, clone, "git", "init", "--quiet", "--bare", "--initial-branch", "main")
	run(t, clone, "git", "config", "receive.shallowUpdate", "true")
	run(t, ".", "git", "push", "--quiet", "--no-verify", "--tags", clone, "HEAD:refs/heads/main")
	t.Setenv("GOPRIVATE", "github.com/pgahead")
	t.Setenv("GIT_ALLOW_PROTOCOL", "file")
	t.Setenv("GIT_CONFIG_COUNT", "1")
	t.Setenv("GIT_CONFIG_KEY_0", "url.file://"+clone+".insteadOf")
	t.Setenv("GIT_CONFIG_VALUE_0", "https://"+module)
	return run(t, ".", "git", "rev-parse", "HEAD")
}

func TestGoInstall(t *testing.T) {
	version, bin := fromGit(t), pgtest.Dir(t)
	t.Setenv("GOBIN", bin)
	run(t, bin, "go", "install", module+"/cmd/pgahead@"+version)
	tellsTheTruth(t, bin+"/pgahead")
	recovers(t, bin+"/pgahead")
}

func TestOutsideModuleUsesReadstream(t *testing.T) {
	version, dir := fromGit(t), t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/outside")); err != nil {
		t.Fatal(err)
	}
	pages := strings.Repeat("a", 8192) + strings.Repeat("b", 8192) + strings.Repeat("c", 8192)
	if err := os.WriteFile(dir+"/pages", []byte(pages), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, dir, "go", "mod", "init", "example.com/outside")
	run(t, dir, "go", "get", module+"/readstream@"+version)
	if out := run(t, dir, "go", "run", ".", "pages"); out != "caba" {
		t.Errorf("read %q, want caba", out)
	}
	if list := run(t, dir, "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"); strings.Contains(list, "pgx") || strings.Contains(list, "cobra") {
		t.Errorf("readstream brings in\n%s", list)
	}
}
