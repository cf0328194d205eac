package pgtest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Tool returns the path of a current release of a program such as pgbackrest,
// barman, barman-cloud-backup or minio, which the server's user can run.
//
// It looks in [pgserver.ToolDir] and then on PATH. pgBackRest and Barman are
// never taken from PATH, where other tests want a distribution's older release.
// A missing tool fails the test if CI is set, and otherwise skips it.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(pgserver.ToolDir(), name))
	if err != nil && name != "pgbackrest" && !strings.HasPrefix(name, "barman") {
		path, err = exec.LookPath(name)
	}
	if err != nil {
		Lacks(t, name+`; run "make postgres" as root on Debian, or install a current release and link it into `+pgserver.ToolDir())
	}
	return path
}

// Extended returns an install that has pgvector and PostGIS. Without it the test ends: see [Lacks].
func Extended(t testing.TB) Install {
	t.Helper()
	folder := filepath.Join(pgserver.InstallRoot(), pgserver.ExtendedFolder)
	pg, err := pgserver.Open(filepath.Join(folder, "bin"))
	if err != nil {
		Lacks(t, `PostgreSQL with pgvector and PostGIS; run "make postgres" with micromamba on PATH, or link such an install to `+folder)
	}
	return pg
}
