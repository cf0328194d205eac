package proof

import (
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// recoverWithServer returns a copy of crashed that PostgreSQL has recovered.
// It makes up for a fault of the server that pgahead does not imitate.
// Nothing is masked: the reference is put right, and ours must equal it.
func recoverWithServer(t *testing.T, crashed *pgtest.Cluster) *pgtest.Cluster {
	t.Helper()
	c := crashed.CopyFor(t)
	c.Open()
	pgtest.ResetLostSequences(t, c)
	return c
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
