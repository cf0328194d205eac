package verify_test

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/verify"
)

func TestUnderLoad(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartOnDisk(t, pg, "shared_buffers=512kB", "synchronous_commit=off")
		table(c, "hot", "")
		ctx, stop := context.WithCancel(t.Context())
		var load sync.WaitGroup
		defer load.Wait()
		defer stop()
		var rounds atomic.Int64
		load.Go(func() {
			for ctx.Err() == nil {
				err := c.Cluster.Exec(ctx, "update hot set n = n + 1 where n % 4 = 0", "create table brief as table hot",
					"delete from brief where n > 100", "vacuum brief", "drop table brief")
				if rounds.Add(1); err != nil && ctx.Err() == nil {
					t.Error(err)
					stop()
				}
			}
		})
		for i := 0; (i < 3 || rounds.Load() < 3) && ctx.Err() == nil; i++ {
			if r := run(t, c, aio.Config{Direct: aio.Direct(i % 3)}); r.State != verify.Running || len(r.Problems)+len(r.Pending) > 0 {
				t.Fatalf("%+v", r)
			}
		}
	})
}

// Real tears are too rare to wait for, so these are put into the reads.
func TestOnlyAPageThatStaysBadIsReported(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	torn, damaged := table(c, "torn", ""), table(c, "damaged", "")
	c.Exec("checkpoint", "delete from damaged where ctid = '(3,1)'") // an image that nothing will replay
	for _, name := range []string{"base/5/900", "base/5/901", "base/5/902", "base/5/903"} {
		c.WriteFile(name, string(make([]byte, 2*page.Size)))
	}
	c.Resize("base/5/902", page.Size+1)
	c.Resize("base/5/903", page.Size+1)
	stays := flip(c, place{damaged, 3})

	var tears atomic.Int64
	r := run(t, c, aio.Config{Intercept: func(call aio.Call, next func(aio.Call) (int, error)) (int, error) {
		switch call.Path {
		case c.Path("base/5/900"):
			os.Remove(call.Path)
		case c.Path("base/5/901"):
			os.Truncate(call.Path, 0)
		case c.Path("base/5/902"):
			os.Truncate(call.Path, 2*page.Size)
		}
		n, err := next(call)
		if call.Kind == aio.Read && call.Path == c.Path(torn) && call.Offset == 0 && tears.Add(1) <= 3 {
			clear(call.Buffers[0][4096:page.Size])
		}
		return n, err
	}})
	expect(t, "problems", r.Problems, stays, place{"base/5/903", 1})
	if tears.Load() != 4 {
		t.Errorf("the torn page was read %d times, want 4", tears.Load())
	}
}
