package pgtest

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/page"
)

// ResetLostSequences repairs unlogged sequences. Redo leaves their init fork
// in a buffer, so the server may copy a page of zeros to the main fork.
func ResetLostSequences(t testing.TB, c *Cluster) {
	const sequenceMagic = "\x17\x17\x00\x00"
	initForks, err := filepath.Glob(c.Path("base", "*", "*_init"))
	check(t, err)
	for _, name := range initForks {
		initial, err := os.ReadFile(name)
		check(t, err)
		if len(initial) != page.Size || !bytes.HasPrefix(initial[page.Size-8:], []byte(sequenceMagic)) {
			continue
		}
		mainFork := strings.TrimSuffix(name, "_init")
		current, err := os.ReadFile(mainFork)
		check(t, err)
		if bytes.Equal(current, make([]byte, page.Size)) {
			t.Logf("the server zeroed the unlogged sequence %s", mainFork)
			check(t, os.WriteFile(mainFork, initial, 0o600))
		}
	}
}
