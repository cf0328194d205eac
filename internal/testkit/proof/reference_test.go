package proof

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

// recoverWithServer returns a copy of crashed that PostgreSQL has recovered.
// It makes up for a fault of the server that pgahead does not imitate.
// Nothing is masked: the reference is put right, and ours must equal it.
func recoverWithServer(t *testing.T, crashed *pgtest.Cluster) *pgtest.Cluster {
	t.Helper()
	c := crashed.CopyFor(t)
	c.Open()
	resetLostSequences(t, c)
	return c
}

// resetLostSequences repairs unlogged sequences. Redo leaves their init fork
// in a buffer, so the server may copy a page of zeros to the main fork.
func resetLostSequences(t *testing.T, c *pgtest.Cluster) {
	const sequenceMagic = "\x17\x17\x00\x00"
	initForks, err := filepath.Glob(c.Path("base", "*", "*_init"))
	must(t, err)
	for _, name := range initForks {
		initial, err := os.ReadFile(name)
		must(t, err)
		if len(initial) != page.Size || !bytes.HasPrefix(initial[page.Size-8:], []byte(sequenceMagic)) {
			continue
		}
		mainFork := strings.TrimSuffix(name, "_init")
		current, err := os.ReadFile(mainFork)
		must(t, err)
		if bytes.Equal(current, make([]byte, page.Size)) {
			t.Logf("the server zeroed the unlogged sequence %s", mainFork)
			must(t, os.WriteFile(mainFork, initial, 0o600))
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
