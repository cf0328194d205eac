package repository

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// A tar's only checksum comes after its files have been written. Those must not count as
// finished, or a run with a sound copy of the tar would keep them.
func TestResumeAfterATarsChecksumFails(t *testing.T) {
	t.Parallel()
	s := startSite(t, pgtest.Options{NoChecksums: true})
	s.mark("a sound row")
	// With little WAL beside it, a tar is read only once.
	s.Exec("create table ballast as select repeat('x', 1000) from generate_series(1, 8000)")
	s.backUp("base", "--format=tar", "--no-manifest")
	s.finish()

	plain := filepath.Join(s.backups, "base", "base.tar")
	tar, err := os.ReadFile(plain)
	must(t, err)
	must(t, os.Remove(plain))
	var sound bytes.Buffer
	w, _ := gzip.NewWriterLevel(&sound, gzip.NoCompression)
	_, err = w.Write(tar)
	must(t, err)
	must(t, w.Close())

	dir := absent(t)
	must(t, os.WriteFile(plain+".gz", bytes.Replace(sound.Bytes(), []byte("a sound row"), []byte("a wrong row"), 1), 0o644))
	if out := pgtest.Pgahead(t, append([]string{"restore", "-D", dir}, s.flags()...)...); out.Status < 2 || !strings.Contains(out.Stderr, "checksum") {
		t.Fatalf("status %d\n%s", out.Status, out.Stderr)
	}
	must(t, os.WriteFile(plain+".gz", sound.Bytes(), 0o644))
	restore(t, 0, dir, s.flags()...)
	serves(t, s.Install, dir, "a sound row")
}
