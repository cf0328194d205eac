package repair

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/repair"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/formats"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

const victimArgument = "repair-until-killed"

func TestMain(m *testing.M) {
	if len(os.Args) == 6 && os.Args[1] == victimArgument {
		step, _ := strconv.Atoi(os.Args[2])
		if err := repairUntilKilled(int32(step), os.Args[3], os.Args[4], os.Args[5]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// repairUntilKilled sends itself SIGKILL before a change, or half a page into a write.
func repairUntilKilled(step int32, dir, backups, archive string) error {
	var changes atomic.Int32
	engine, err := aio.New(aio.Config{Direct: aio.DirectOff, Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		if c.Kind == aio.Read || c.Kind == aio.Open && c.Flag&os.O_CREATE == 0 || changes.Add(1) != step {
			return next(c)
		}
		if c.Kind == aio.Write {
			c.Length = min(c.Length, page.Size) / 2
			next(c)
		}
		syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}})
	if err != nil {
		return err
	}
	ctx, ignore := context.Background(), func(string) {}
	opened, err := formats.Open(ctx, engine, backups, repo.Options{Warn: ignore})
	if err == nil {
		_, err = repair.Run(ctx, repair.Request{
			DataDir: dir, Repository: opened.Repository, Archive: archive, Engine: engine, Memory: 64 << 20, Jobs: 1, Note: ignore, Warn: ignore,
		})
	}
	return err
}

// TestKills has no checksums, so that nothing but the journal shows a page that a kill has torn.
func TestKills(t *testing.T) {
	s := newSite(t, pgtest.Newest(t), pgtest.Options{NoChecksums: true})
	s.backUp("base")
	s.churn()
	s.forget()
	s.stop()
	garbage := bytes.Repeat([]byte{0xA5}, page.Size)
	s.Patch(s.files["cold"], page.Size, garbage)
	s.Resize(s.files["hot"], 3*page.Size)
	remove(t, s.cluster, s.files["cold_pkey"])
	whole := s.Copy()
	run(t, 0, "repair", whole, s.source()...)

	self, err := os.Executable()
	must(t, err)
	stride := 7
	if pgtest.Soak() {
		stride = 1
	}
	step := 1 + int(pgtest.Seed(t)%uint64(stride))
	for killed := true; killed && !t.Failed(); step += stride {
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			c := s.CopyFor(t)
			cmd := exec.Command(self, victimArgument, strconv.Itoa(step), c.Dir, s.backups, s.archive)
			cmd.Env = append(cmd.Environ(), "TMPDIR="+t.TempDir())
			out := pgtest.Capture(t, cmd)
			if killed = out.Status == -1; out.Status > 0 {
				t.Fatal(out.Stderr)
			}
			c.Give()
			if index, err := os.ReadFile(c.Path(s.files["cold_pkey"])); err == nil && !bytes.Equal(index, whole.ReadFile(s.files["cold_pkey"])) {
				t.Error("a missing file has appeared in part")
			}
			run(t, 0, "repair", c, s.source()...)
			for _, file := range s.files {
				if !bytes.Equal(c.ReadFile(file), whole.ReadFile(file)) {
					t.Errorf("%s is not as after one whole run", file)
				}
			}
			kept := false
			saved, _ := filepath.Glob(c.Path("pgahead.repair/*/*.json"))
			for _, index := range saved {
				pages, err := os.ReadFile(filepath.Join(filepath.Dir(index), "pages"))
				if kept = kept || bytes.Contains(pages, garbage); err != nil || strings.HasSuffix(index, "unfinished.json") {
					t.Errorf("%s is left (%v)", index, err)
				}
			}
			if !kept {
				t.Error("the old bytes are lost")
			}
		})
	}
	if step < 20 {
		t.Errorf("the run was over by step %d", step)
	}
	s.isWhole(t, whole)

	must(t, os.MkdirAll(whole.Path("pgahead.repair/later"), 0o700))
	whole.WriteFile("pgahead.repair/later/unfinished.json", `{"format": 2}`)
	whole.Give()
	refuses(t, whole, "refused", s.source()...).says(t, "from a newer pgahead")
}
