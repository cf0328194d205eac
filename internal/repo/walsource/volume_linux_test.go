package walsource

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// inOwnMounts runs the test again where it may mount, and reports whether this is that run.
func inOwnMounts(t *testing.T) bool {
	if os.Getenv("PGAHEAD_TEST_MOUNTS") != "" {
		return true
	}
	args := []string{"--mount", os.Args[0], "-test.run=^" + t.Name() + "$"}
	if os.Geteuid() != 0 {
		args = slices.Insert(args, 0, "--map-root-user")
	}
	cmd := exec.Command(pgtest.Program(t, "unshare"), args...)
	cmd.Env = append(os.Environ(), "PGAHEAD_TEST_MOUNTS=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func TestSmallVolumes(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	dir := dataDir(t)
	for _, n := range upTo(10) {
		put(t, dir+"/archive", name(n)+".gz", compress(t, segment(n), "gzip", "-1"))
	}
	for kB, enough := range map[int]bool{800: false, 1600: false, 4 << 10: true, 8 << 10: true, 14 << 10: true} {
		must(t, exec.Command("mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=%dk", kB), "tmpfs", dir+"/pg_wal").Run())
		src := commandIn(t, dir, "cp archive/%f.gz %p.gz && gunzip %p.gz 2>/dev/null", Options{Keep: func(context.Context, string, string) error { return nil }})
		var err error
		n, crowded := 1, false
		for ; err == nil; n++ {
			_, _, err = read(t, src, n)
			crowded = crowded || src.Crowded()
		}
		if enough && (n != 12 || !isAbsent(err) || src.Doubt(t.Context(), name(11)) != nil || !crowded) ||
			!enough && (isAbsent(err) || !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "no space")) {
			t.Errorf("%d kB, crowded %v, at segment %d: %v", kB, crowded, n-1, err)
		}
		must(t, src.Close())
		wantNoTrace(t, dir)
		must(t, syscall.Unmount(dir+"/pg_wal", 0))
	}
}
