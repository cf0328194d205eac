package main

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// oldestMinor is the first release of each major version that conda-forge can install.
var oldestMinor = map[int]int{15: 1, 16: 0, 17: 0, 18: 0}

// latestMajor is too new for most package managers.
const latestMajor = pgserver.NewestMajor

// A need is something that tests use, with the ways of getting it, best first.
type need struct {
	name    string
	met     func() bool
	sources []source
}

func needs(name string, met func() bool, sources ...source) need { return need{name, met, sources} }

func finds(program string) func() bool { return func() bool { return onPath(program) } }

func findsTool(name string) func() bool { return finds(filepath.Join(pgserver.ToolDir(), name)) }

func findsServer(want func(pgserver.Install) bool) func() bool {
	return func() bool { return slices.ContainsFunc(pgserver.Find(), want) }
}

// program returns the need for a program whose package has its name everywhere.
func program(name string) need { return needs(name, finds(name), apt(name), dnf(name), brew(name)) }

// programs are wanted on PATH, in the release that the system offers.
func programs() []need {
	return []need{
		needs("fincore", func() bool { return runtime.GOOS != "linux" || onPath("fincore") }, apt("util-linux-extra"), dnf("util-linux")),
		program("pgbackrest"), program("barman"), program("rsync"),
		program("lz4"), program("zstd"), program("bzip2"),
		needs("xz", finds("xz"), apt("xz-utils"), dnf("xz"), brew("xz")),
		needs("barman-cli", finds("barman-wal-restore"), apt("barman-cli"), dnf("barman-cli")),
		needs("etcd", finds("etcd"), aptService("etcd", "etcd-server"), dnf("etcd"), brew("etcd")),
		needs("Patroni", finds("patroni"), aptService("patroni", "patroni", "python3-etcd"), dnf("patroni", "patroni-etcd")),
		needs("pg_ctlcluster", finds("pg_ctlcluster"), apt("postgresql-common")),
	}
}

// servers are the oldest and a recent release of each established version, an S3 server,
// and a release with extensions.
func servers() []need {
	list := []need{needs("PostgreSQL 15 with lz4 and zstd",
		findsServer(func(i pgserver.Install) bool { return i.Major == 15 && i.LZ4 && i.Zstd }), apt("postgresql-15"))}
	for major := latestMajor - 1; major >= pgserver.OldestMajor; major-- {
		oldest := fmt.Sprintf("%d.%d", major, oldestMinor[major])
		list = append(list,
			needs(fmt.Sprint("PostgreSQL ", major),
				findsServer(func(i pgserver.Install) bool { return i.Major == major && i.Minor > oldestMinor[major] }), released(major)...),
			needs("PostgreSQL "+oldest,
				findsServer(func(i pgserver.Install) bool { return i.String() == oldest }), conda(oldest, "postgresql="+oldest)))
	}
	return append(list, needs("MinIO", findsTool("minio"), minio),
		needs("pgvector and PostGIS", finds(filepath.Join(pgserver.InstallRoot(), pgserver.ExtendedFolder, "bin", "postgres")),
			conda(pgserver.ExtendedFolder, "postgresql", "pgvector", "postgis")))
}

// released lists where a release of a major version may be had.
func released(major int) []source {
	m := strconv.Itoa(major)
	return []source{
		conda(m, "postgresql="+m), apt("postgresql-" + m),
		dnf("postgresql"+m+"-server", "postgresql"+m+"-contrib"), brew("postgresql@" + m),
	}
}

// newest are the latest PostgreSQL and the backup tools that know it.
func newest() []need {
	return []need{
		needs("current pgBackRest", findsTool("pgbackrest"), sidPgBackRest),
		needs(fmt.Sprint("PostgreSQL ", latestMajor), findsServer(func(i pgserver.Install) bool { return i.Major == latestMajor }),
			append(released(latestMajor), sidPostgres)...),
		needs("current Barman", findsTool("barman"), sidBarman),
	}
}
