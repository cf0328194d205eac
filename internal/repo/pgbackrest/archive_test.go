package pgbackrest

import (
	"bytes"
	"io"
	"os"
	"testing"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func readWAL(t *testing.T, a repo.Archive, f repo.WALFile) ([]byte, error) {
	r, err := a.Open(t.Context(), f)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// compareWAL compares each file of the site's cluster with what archive-get gives.
func (s *site) compareWAL(t *testing.T, systemID uint64) []repo.WALFile {
	t.Helper()
	a, err := s.open(t).Archive(t.Context(), systemID)
	must(t, err)
	files, err := a.List(t.Context(), "")
	must(t, err)
	if len(files) < 2 {
		t.Fatalf("only %v", files)
	}
	to := pgtest.Dir(t) + "/fetched"
	for _, f := range files {
		got, err := readWAL(t, a, f)
		must(t, err)
		name := f.Name
		if f.Partial {
			name += ".partial"
		}
		s.run(t, "archive-get", name, to)
		want, err := os.ReadFile(to)
		must(t, err)
		if !bytes.Equal(got, want) {
			t.Errorf("%s differs", f.Place)
		}
	}
	return files
}

func (s *site) moreTests(t *testing.T, labels []string) { s.compareWAL(t, 0) }
