package barman

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func must[T any](value T, err error) T { return repotest.Must(value, err) }

func TestMain(m *testing.M) {
	configFiles = nil // not this machine's
	os.Unsetenv("BARMAN_CONFIG_FILE")
	os.Exit(m.Run())
}

// newCluster returns a small cluster that has not been started.
func newCluster(t *testing.T, pg pgtest.Install) *pgtest.Cluster {
	if testing.Short() {
		t.Skip("each run of Barman takes a second")
	}
	dir := filepath.Join(pgtest.Dir(t), "data")
	must(0, pgserver.CopyTree(t.Context(), pgtest.SmallTemplate(t, pg), dir))
	c := pgtest.At(t, pg, dir)
	c.Configure("fsync=off", "autovacuum=off", "wal_level=replica", "max_wal_senders=5", "logging_collector=on")
	if pg.Major >= 17 {
		c.Configure("summarize_wal=on")
	}
	return c
}

// fill starts the cluster, and returns the path of its tablespace.
func fill(t *testing.T, c *pgtest.Cluster) string {
	space := pgtest.Dir(t) + "/far é"
	must(0, pgserver.Mkdir(space))
	c.Start()
	t.Cleanup(c.Crash) // before its archive is removed
	c.Exec("create tablespace far location $$"+space+"$$", "create table far tablespace far as select generate_series(1, 30000) n")
	return space
}

func shrink(c *pgtest.Cluster) {
	c.Exec("delete from far where n > 9000", "vacuum far", "update far set n = 0 where n = 1")
}

func open(t *testing.T, dir string) repo.Repository {
	return must(Recognise(t.Context(), repotest.Folder(t, dir), repo.Options{TempDir: t.TempDir()}))
}

// checkNewest compares the newest backup's Info with the server's word.
func checkNewest(t *testing.T, r repo.Repository, c *pgtest.Cluster, space string, began time.Time) repo.Info {
	t.Helper()
	infos := must(r.Backups(t.Context()))
	got := infos[len(infos)-1]
	if got.Problem != nil {
		t.Fatal(got.Problem)
	}
	if fmt.Sprint(got.SystemID, got.Timeline, got.Start) != c.Value("select concat_ws(' ', system_identifier, timeline_id, redo_lsn) from pg_control_system(), pg_control_checkpoint()") ||
		int(got.Version) != c.Install.Major || got.End <= got.Start || got.StoredBytes == 0 ||
		got.Began.Before(began.Truncate(time.Second)) || got.Ended.Before(got.Began) || got.Ended.After(time.Now()) {
		t.Errorf("got %+v", got)
	}
	if spaces := must(r.Open(t.Context(), got.Label)).Tablespaces(); len(spaces) != 1 || spaces[0].Path != space {
		t.Errorf("got tablespaces %v, want %s", spaces, space)
	}
	return got
}

// site is a cluster that Barman backs up.
type site struct {
	*pgtest.Cluster
	barman *pgserver.Barman
	space  string
	// fetch is set if Barman leaves the WAL to a restore_command. It does that one's work.
	fetch func(dir string)
}

func newSite(t *testing.T, pg pgtest.Install, program string, settings ...string) site {
	s := site{Cluster: newCluster(t, pg)}
	s.barman = must(pgserver.NewBarman(program, pgtest.Dir(t), "main", settings...))
	must(0, s.barman.Adopt(s.Cluster.Cluster))
	s.space = fill(t, s.Cluster)
	return s
}

// compare takes a backup, and holds its files and WAL to those of "barman recover".
func (s site) compare(t *testing.T, open func() repo.Repository, args ...string) repo.Info {
	t.Helper()
	began := time.Now()
	id := must(s.barman.Backup(t.Context(), args...))
	dir := pgtest.Dir(t) + "/data"
	must(0, s.barman.Recover(t.Context(), id, dir, "--tablespace=far:"+pgtest.Dir(t)))
	if s.fetch != nil {
		s.fetch(dir)
	}
	theirs, r := repotest.Tree(dir), open()
	info := checkNewest(t, r, s.Cluster, s.space, began)
	ours := must(repotest.ReadBackup(t.Context(), r, id))

	// Barman adds its own records and the WAL, and keeps the settings that it edits under other names.
	segments, archive := 0, must(repotest.ReadWAL(t.Context(), r))
	for path, content := range maps.Clone(theirs) {
		if original, ok := strings.CutSuffix(path, ".origin"); ok {
			theirs[original] = content
		} else if name, ok := strings.CutPrefix(path, "pg_wal/"); ok && len(name) == 24 {
			if segments++; archive[name] != content {
				t.Errorf("segment %s differs", name)
			}
		} else if !ok && !strings.HasPrefix(path, "backup_manifest") && path != ".barman-recover.info" {
			continue
		}
		delete(theirs, path)
	}
	if repotest.Same(t, ours, theirs); segments == 0 {
		t.Error("Barman restored no WAL to compare")
	}
	return info
}

func (s site) home(t *testing.T) func() repo.Repository {
	return func() repo.Repository { return open(t, s.barman.Home) }
}

func (s site) wantDamage(t *testing.T, id string, objects ...string) {
	for _, object := range objects {
		for harm, change := range repotest.Harms {
			t.Run(harm+" "+filepath.Base(object), func(t *testing.T) {
				repotest.Alter(t, s.barman.Path(object), change)
				_, err := repotest.ReadBackup(t.Context(), open(t, s.barman.Path()), id)
				repotest.WantDamage(t, err, "")
			})
		}
	}
}

func TestPostgresMethod(t *testing.T) {
	s := newSite(t, pgtest.Major(t, 18), pgtest.Tool(t, "barman"), "compression=snappy", "staging_path="+pgtest.Dir(t), "staging_location=local")
	full := must(s.barman.Backup(t.Context()))
	shrink(s.Cluster)
	info := s.compare(t, s.home(t), "--incremental", full)
	if info.Type != repo.Incremental || info.Parent != full {
		t.Errorf("got %+v", info)
	}
	s.wantDamage(t, info.Label, "base/"+full+"/data/"+s.FileOf("pg_proc"), "base/"+info.Label+"/"+strings.TrimPrefix(s.FileOf("far"), "pg_tblspc/"))

	segments := must(filepath.Glob(s.barman.Path("wals", "0*", strings.Repeat("?", 24))))
	harms := maps.Clone(repotest.Harms)
	harms["flip"] = func(data []byte) []byte { data[30] ^= 1; return data } // later, it may only copy other zeros
	for harm, change := range harms {
		t.Run(harm+" the last segment", func(t *testing.T) {
			last := segments[len(segments)-1]
			repotest.Alter(t, last, change)
			_, err := repotest.ReadWAL(t.Context(), open(t, s.barman.Home))
			repotest.WantDamage(t, err, last)
		})
	}
	if pgtest.Soak() {
		info = s.compareTars(t)
	}

	// The newest WAL stays in incoming.
	switchTimeline(s.Cluster)
	must(0, s.barman.ArchiveWAL(t.Context()))
	s.Exec("insert into far values (-1)")
	s.SwitchWAL()
	theirs := pgtest.Dir(t) + "/data"
	must(0, s.barman.Recover(t.Context(), info.Label, theirs, "--tablespace=far:"+pgtest.Dir(t), "--get-wal"))
	fetched := pgtest.Dir(t)
	if pgtest.Soak() {
		sameRecovery(t, s.Cluster, theirs, s.barman.GetWAL(), s.space, s.barman.Home)
		return
	}
	for name, content := range must(repotest.ReadWAL(t.Context(), open(t, s.barman.Home))) { // get-wal takes a second a file
		must(0, os.WriteFile(filepath.Join(fetched, name), []byte(content), 0o644))
	}
	sameRecovery(t, s.Cluster, theirs, pgserver.RestoreCommand(fetched), s.space, s.barman.Home)
}

func switchTimeline(c *pgtest.Cluster) {
	c.Stop()
	c.WriteFile("standby.signal", "")
	c.Start()
	c.Exec("select pg_promote()", "insert into far select generate_series(1, 3000)")
	c.SwitchWAL()
}

// sameRecovery holds "pgahead restore" to the server's recovery of what the tool restored.
func sameRecovery(t *testing.T, c *pgtest.Cluster, theirs, command, space, location string) {
	t.Helper()
	rows := c.Value("select count(*) from far")
	reference := pgtest.At(t, c.Install, theirs)
	reference.WriteFile("recovery.signal", "")
	reference.Open("restore_command=" + command)
	ours := pgtest.Dir(t) + "/data"
	if out := pgtest.Pgahead(t, "restore", "-D", ours, "--repo", location, "--archive-mode=off", "--tablespace-mapping", space+"="+pgtest.Dir(t)); out.Status != 0 {
		t.Fatalf("status %d\n%s%s", out.Status, out.Stdout, out.Stderr)
	}
	restored := pgtest.At(t, c.Install, ours)
	restored.Open()
	difftest.Same(t, ours, theirs)
	restored.Start()
	if got := restored.Value("select count(*) from far"); got != rows {
		t.Errorf("got %s rows, want %s", got, rows)
	}
}

func (s site) compareTars(t *testing.T) (info repo.Info) {
	for _, c := range [][2]string{{"none", "bzip2"}, {"gzip", "xz"}, {"lz4", "zstd"}, {"zstd", "lz4"}} {
		must(0, s.barman.Configure("backup_compression="+c[0], "compression="+c[1]))
		s.Exec("insert into far select generate_series(1, 1000)")
		info = s.compare(t, s.home(t))
	}
	s.Exec("truncate far")
	return s.compare(t, s.home(t), "--incremental", info.Label)
}

func TestRsyncMethod(t *testing.T) {
	s := newSite(t, pgtest.Major(t, 18), pgtest.Tool(t, "barman"), "backup_method=local-rsync", "reuse_backup=link", "autogenerate_manifest=true")
	info := s.compare(t, s.home(t))
	s.wantDamage(t, info.Label, "base/"+info.Label+"/data/"+s.FileOf("pg_class"), "base/"+info.Label+"/data/backup_label")
	for _, harm := range []string{"cut", "remove"} {
		t.Run(harm+" what the manifest leaves out", func(t *testing.T) {
			repotest.Alter(t, s.barman.Path("base", info.Label, strings.TrimPrefix(s.FileOf("far"), "pg_tblspc/")), repotest.Harms[harm])
			_, err := repotest.ReadBackup(t.Context(), open(t, s.barman.Path()), info.Label)
			repotest.WantDamage(t, err, "a file is missing or cut short")
		})
	}
	if !pgtest.Soak() {
		return
	}
	// A cluster that began as a base backup still has that one's manifest.
	dir := pgtest.Dir(t)
	s.Run("pg_basebackup", "-D", dir, "-Ft", "--checkpoint=fast", "--no-sync")
	s.WriteFile("backup_manifest", string(must(os.ReadFile(dir+"/backup_manifest"))))
	must(0, s.barman.Configure("autogenerate_manifest="))
	shrink(s.Cluster)
	s.compare(t, s.home(t))
}

// The system's Barman is older than 3.13.2 on Debian 12.
func TestSystemsBarman(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs PostgreSQL 15, and -short uses only the newest")
	}
	s := newSite(t, pgtest.Major(t, 15), pgtest.Program(t, "barman"), "compression=gzip")
	s.compare(t, s.home(t))
	if pgtest.Soak() {
		shrink(s.Cluster)
		must(0, s.barman.Configure("backup_compression=gzip", "recovery_staging_path="+pgtest.Dir(t)))
		s.compare(t, s.home(t))
		must(0, s.barman.Configure("backup_compression=", "backup_method=local-rsync"))
		s.compare(t, s.home(t))
	}
}
