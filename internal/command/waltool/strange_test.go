package waltool_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestVerifyReadsOrNamesEveryForm(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	archive := c.Archive()
	c.Start()
	for range 3 {
		c.Exec("select pg_logical_emit_message(true, 'a', 'b')")
		c.SwitchWAL()
	}
	c.Crash()
	want := result[waltool.Verdict](t, 0, "verify", archive).Records

	files := segments(t, archive, 1)
	subfolder := filepath.Join(archive, "wals", filepath.Base(files[0])[:16])
	must(t, os.MkdirAll(subfolder, 0o755))
	for i, path := range files {
		packed, err := exec.Command(pgtest.Program(t, []string{"gzip", "bzip2", "xz"}[i%3]), "-1c", path).Output()
		must(t, err)
		must(t, os.Remove(path))
		files[i] = filepath.Join(subfolder, filepath.Base(path))
		must(t, os.WriteFile(files[i], packed, 0o644))
	}
	must(t, os.WriteFile(files[1]+".sha256", nil, 0o644))
	if got := result[waltool.Verdict](t, 0, "verify", archive).Records; got != want {
		t.Errorf("%d records of %d", got, want)
	}

	for _, path := range []string{files[0], files[1], files[len(files)-1]} {
		must(t, os.Rename(path, path+".br"))
		if p := result[waltool.Verdict](t, 1, "verify", archive).Problems; len(p) != 1 || p[0].File != filepath.Base(path)+".br" {
			t.Errorf("with %s.br: %+v", path, p)
		}
		must(t, os.Rename(path+".br", path))
	}
	for _, name := range []string{"00000002.history.gpg", "00000001000000000FFFFFFF"} {
		must(t, os.WriteFile(filepath.Join(archive, "wals", name), nil, 0o644))
		if out := run(t, 1, "verify", archive); !strings.Contains(out.Stdout, name) {
			t.Errorf("%s is not named:\n%s", name, out.Stdout)
		}
	}
}
