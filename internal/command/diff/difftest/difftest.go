// Package difftest lets a test end with the judgement of package diff.
package difftest

import (
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff"
)

// Same fails the test unless two stopped data directories have the same bytes.
// It also fails if they share a tablespace, where no difference could show.
func Same(t testing.TB, first, second string) {
	t.Helper()
	result, err := diff.Run(t.Context(), first, second, diff.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if err := result.Err(); err != nil {
		t.Fatalf("first %s, second %s: %v", first, second, err)
	}
	if len(result.Shared) > 0 {
		t.Fatalf("%s and %s share %v", first, second, result.Shared)
	}
}
