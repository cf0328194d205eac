package repair

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/repo/walg"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

// tools each take a backup with a real tool, and return the flags that name it once the
// cluster has stopped.
var tools = []struct {
	name  string
	start func(t *testing.T, s *site) (source func() []string)
}{
	{"pgBackRest", func(t *testing.T, s *site) func() []string {
		stanza := startStanza(t, s, "compress-type=zst", "repo1-bundle=y", "repo1-block=y")
		return func() []string { return []string{"--repo", stanza.Repo} }
	}},
	{"pgBackRest in S3", func(t *testing.T, s *site) func() []string {
		s3 := startS3(t)
		startStanza(t, s, s3.PgBackRestSettings("pg")...)
		return func() []string { return []string{"--repo", s3.URL("pg")} }
	}},
	{"Barman", func(t *testing.T, s *site) func() []string {
		barman, err := pgserver.NewBarman(pgtest.Tool(t, "barman"), pgtest.Dir(t), "main", "compression=gzip", "backup_method=postgres")
		must(t, err)
		must(t, barman.Adopt(s.Cluster))
		s.Start()
		s.fill()
		s.SwitchWAL()
		must(t, barman.ArchiveWAL(t.Context()))
		_, err = barman.Backup(t.Context())
		must(t, err)
		return func() []string {
			must(t, barman.ArchiveWAL(t.Context()))
			return []string{"--repo", barman.Home}
		}
	}},
	{"barman-cloud", func(t *testing.T, s *site) func() []string {
		s3, archive := startS3(t), s.Archive()
		s.Start()
		s.fill()
		cmd := pgserver.Command(t.Context(), pgtest.Tool(t, "barman-cloud-backup"), "--endpoint-url", s3.Endpoint, "--gzip",
			"--host", s.Socket, "--user", pgserver.Superuser, "--immediate-checkpoint", s3.URL("pg"), "main")
		if out := pgtest.Capture(t, cmd); out.Status != 0 {
			t.Fatal(out.Stderr)
		}
		return func() []string { return []string{"--repo", s3.URL("pg"), "--archive", archive} }
	}},
	{"an incremental pg_basebackup", func(t *testing.T, s *site) func() []string {
		s.archive = s.Archive()
		s.Start("summarize_wal=on")
		s.fill()
		s.backUp("full")
		s.churn()
		s.backUp("incremental", "--incremental", s.backups+"/full/backup_manifest")
		return func() []string { return s.source() }
	}},
}

func startS3(t *testing.T) *pgserver.S3 {
	s3, err := pgserver.StartS3(t.Context(), pgtest.Tool(t, "minio"), pgtest.Dir(t))
	must(t, err)
	t.Cleanup(s3.Close)
	for _, variable := range s3.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	return s3
}

func startStanza(t *testing.T, s *site, settings ...string) *pgserver.Stanza {
	stanza, err := s.NewStanza(pgtest.Tool(t, "pgbackrest"), pgtest.Dir(t), "main", settings...)
	must(t, err)
	s.Start()
	must(t, stanza.Create(t.Context()))
	s.fill()
	for _, kind := range []string{"full", "incr"} {
		s.churn()
		_, err = stanza.Backup(t.Context(), kind)
		must(t, err)
	}
	return stanza
}

// TestFormats takes the format that the seed picks, or in the soak all.
func TestFormats(t *testing.T) {
	takesTurns(t, 1)
	for i, format := range tools {
		if !pgtest.Soak() && uint64(i) != pgtest.Seed(t)%uint64(len(tools)) {
			continue
		}
		t.Run(format.name, func(t *testing.T) {
			c := pgtest.New(t, pgtest.Major(t, 18), pgtest.Options{Settings: []string{"full_page_writes=off"}})
			s := &site{cluster: c, backups: pgtest.Dir(t)}
			source := format.start(t, s)
			s.churn()
			s.forget()
			s.churn()
			s.rows = s.Value(listRows)
			s.Crash()
			s.flip(c, "hot", 1)
			s.flip(c, "cold", 1)
			c.Resize(s.files["cold_pkey"], page.Size)
			flags := source()
			run(t, 0, "recover", c, flags...).says(t, "rebuilt block 1 of "+s.files["hot"])
			if done := run(t, 0, "repair", c, flags...); len(done.Repaired) != 2 || done.Repaired[0].Backup == "" {
				t.Error(done.output)
			}
			s.isWhole(t, c)
		})
	}
}

// TestCarriedWAL has a compressed tar with its own WAL, and no archive.
func TestCarriedWAL(t *testing.T) {
	s := &site{cluster: pgtest.New(t, pgtest.Newest(t), pgtest.Options{}), backups: pgtest.Dir(t)}
	s.Start()
	s.fill()
	s.backUp("base", "--format=tar", "--compress=1", "--wal-method=stream")
	s.churn()
	s.stop()
	s.flip(s.cluster, "cold", 1)
	refuses(t, s.cluster, "no_backup")
	run(t, 0, "repair", s.cluster, "--repo", s.backups).repaired(t, "cold 1 base")
	s.isWhole(t, s.cluster)
}

// TestWALG restores a stored repository of WAL-G's, with deltas and a timeline switch, and
// has repair bring the restored files back.
func TestWALG(t *testing.T) {
	takesTurns(t, 1)
	folder := copyOf(t, "../../../repo/walg/testdata/repository")
	r := repotest.Must(walg.Recognise(t.Context(), repotest.Folder(t, folder), repo.Options{Warn: func(string) {}}))
	backups := repotest.Must(r.Backups(t.Context()))
	newest := repotest.Must(r.Open(t.Context(), backups[len(backups)-1].Label))
	defer newest.Close()
	dir := filepath.Join(pgtest.Dir(t), "data")
	mapping := "--tablespace-mapping=" + newest.Tablespaces()[0].Path + "=" + pgtest.Dir(t)
	if out := pgtest.Pgahead(t, "restore", "-D", dir, "--repo", folder, "--archive-mode=off", mapping); out.Status != 0 {
		t.Fatal(out.Stderr)
	}
	c, whole := pgtest.At(t, pgtest.Major(t, 18), dir), map[string][]byte{}
	for _, pattern := range []string{"global/*[0-9]", "pg_tblspc/*/*/*/*[0-9]"} {
		for _, path := range repotest.Must(filepath.Glob(c.Path(pattern))) {
			if file := path[len(dir)+1:]; len(c.ReadFile(file)) > 0 {
				whole[file] = c.ReadFile(file)
				c.Resize(file, int64(len(whole[file]))-page.Size)
			}
		}
	}
	if done := run(t, 0, "repair", c, "--repo", folder); len(done.Repaired) != len(whole) || len(whole) < 10 {
		t.Errorf("%d files were cut:\n%s", len(whole), done.output)
	}
	for file, want := range whole {
		if !bytes.Equal(c.ReadFile(file), want) {
			t.Errorf("%s is not as it was restored", file)
		}
	}
}
