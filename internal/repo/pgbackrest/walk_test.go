package pgbackrest

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
)

// silentStore is a remote store that counts requests, and answers none.
type silentStore struct {
	blob.Store
	asked atomic.Int64
}

func (*silentStore) Remote() bool              { return true }
func (*silentStore) Locate(name string) string { return name }

func (s *silentStore) Open(ctx context.Context, _ string, _, _ int64) (io.ReadCloser, error) {
	s.asked.Add(1)
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestFilesAreFetchedAheadWithinMemory(t *testing.T) {
	const jobs = 2
	m := &manifest{references: []string{"20260101-000000F"}}
	for i := range 50 {
		m.entries = append(m.entries, entry{path: fmt.Sprint(i), size: 1 << 20, stored: 1 << 20})
	}
	for memory, ahead := range map[int64]int64{1 << 20: 0, 12 << 20: 3, 1 << 30: requestsAtOnce} {
		synctest.Test(t, func(t *testing.T) {
			store := new(silentStore)
			b := &backupSet{manifest: m, store: store, ahead: tasksAhead(store, memory)}
			go b.Walk(t.Context(), repo.Visitor{Want: func(repo.Entry) (bool, error) { return true, nil }, Jobs: jobs})
			if synctest.Wait(); store.asked.Load() != jobs+ahead {
				t.Errorf("with %d bytes: %d requests, want %d", memory, store.asked.Load(), jobs+ahead)
			}
		})
	}
}
