package bench

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Describe describes this machine and the storage under dir.
func Describe(dir string, installs ...pgserver.Install) report.Machine {
	m := report.Machine{System: runtime.GOOS, Cores: runtime.GOMAXPROCS(0), Storage: fileSystem(dir)}
	m.CPU, m.MemoryBytes = hardware()
	var u unix.Utsname
	if unix.Uname(&u) == nil {
		m.System = fmt.Sprintf("%s %s %s", unix.ByteSliceToString(u.Sysname[:]), unix.ByteSliceToString(u.Release[:]), runtime.GOARCH)
	}
	if d := DeviceOf(dir); d.Name() != "" {
		m.Storage += fmt.Sprintf(" on %s, read_ahead_kb %d", d.Name(), d.ReadAheadKB())
	}
	for _, i := range installs {
		m.PostgreSQL = append(m.PostgreSQL, fmt.Sprintf("%s in %s", i, i.Bin))
	}
	return m
}
