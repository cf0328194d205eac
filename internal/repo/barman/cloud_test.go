package barman

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// startS3 also points this process, and the programs that it runs, at the server.
func startS3(t *testing.T) *pgserver.S3 {
	s3 := must(pgserver.StartS3(t.Context(), pgtest.Tool(t, "minio"), pgtest.Dir(t)))
	t.Cleanup(s3.Close)
	for _, variable := range s3.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	return s3
}

func runCloud(t *testing.T, s3 *pgserver.S3, program string, args ...string) {
	t.Helper()
	cmd := pgserver.Command(t.Context(), pgtest.Tool(t, "barman-cloud-"+program), append([]string{"--endpoint-url", s3.Endpoint}, args...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

// download copies what is under a prefix to a folder.
func download(t *testing.T, s3 *pgserver.S3, prefix string) string {
	dir := t.TempDir()
	for o := range s3.Client.ListObjects(t.Context(), pgserver.S3Bucket, minio.ListObjectsOptions{Prefix: prefix + "/", Recursive: true}) {
		must(0, s3.Client.FGetObject(t.Context(), pgserver.S3Bucket, o.Key, filepath.Join(dir, o.Key), minio.GetObjectOptions{}))
	}
	return filepath.Join(dir, prefix)
}

func TestCloud(t *testing.T) {
	c := newCluster(t, pgtest.Major(t, 18))
	s3, archive := startS3(t), c.Archive()
	space := fill(t, c)
	// The backup then has two files of this name.
	outside := pgtest.Dir(t) + "/pg_ident.conf"
	must(0, os.WriteFile(outside, []byte("# from outside\n"), 0o644))
	c.Exec("alter system set ident_file = '" + outside + "'")
	c.Stop()
	c.Start()
	must(0, os.Symlink("/etc/ssl/server.crt", c.Path("server.crt")))
	forms := [][2]string{{"--snappy", "--gzip"}}
	if pgtest.Soak() {
		forms = append(forms, [][2]string{{"", ""}, {"--gzip", "--snappy"}, {"--bzip2", "--xz"}, {"--lz4", "--zstd"}, {"--zstd", "--lz4"}, {"--gzip", "--bzip2"}}...)
	}
	try := func(t *testing.T, form [2]string) {
		prefix, began := "pg"+form[0]+form[1], time.Now()
		url := s3.URL(prefix)
		runCloud(t, s3, "backup", slices.Concat(strings.Fields(form[0]),
			[]string{"--host", c.Socket, "--user", pgserver.Superuser, "--immediate-checkpoint", "--max-archive-size=400KB", url, "main"})...)

		var warnings []string
		r := must(Recognise(t.Context(), must(blob.OpenS3(url, blob.S3ConfigFromEnv())), repo.Options{Warn: func(w string) { warnings = append(warnings, w) }}))
		id := checkNewest(t, r, c, space, began).Label
		dir := pgtest.Dir(t) + "/data"
		runCloud(t, s3, "restore", "--tablespace=far:"+pgtest.Dir(t), url, "main", id, dir)
		must(0, os.Remove(dir+"/server.crt"))
		repotest.Same(t, must(repotest.ReadBackup(t.Context(), r, id)), repotest.Tree(dir))
		if len(warnings) != 1 || !strings.Contains(warnings[0], "server.crt") {
			t.Errorf("got the warnings %q", warnings)
		}

		segments := must(filepath.Glob(archive + "/" + strings.Repeat("?", 24)))
		last := segments[len(segments)-1]
		runCloud(t, s3, "wal-archive", append(strings.Fields(form[1]), url, "main", last)...)
		want := repotest.Files{filepath.Base(last): string(must(os.ReadFile(last)))}
		if repotest.Same(t, must(repotest.ReadWAL(t.Context(), r)), want); form == forms[0] {
			checkCommand(t, r.RestoreCommand(), want)
			damageParts(t, download(t, s3, prefix), id)
		}
		if len(forms) > 1 && form == forms[len(forms)-1] {
			shrink(c)
			switchTimeline(c)
			for _, file := range must(filepath.Glob(archive + "/*")) {
				if file > last {
					runCloud(t, s3, "wal-archive", form[1], url, "main", file)
				}
			}
			sameRecovery(t, c, dir, pgserver.RestoreCommand(archive), space, url)
		}
	}
	for _, form := range forms {
		t.Run("pg"+form[0]+form[1], func(t *testing.T) { try(t, form) })
	}
}

func checkCommand(t *testing.T, command string, want repotest.Files) {
	dir := pgtest.Dir(t)
	for name := range want {
		fetchWith(t, filepath.Dir(pgtest.Tool(t, "barman-cloud-wal-restore"))+"/"+command, name, dir)
	}
	repotest.Same(t, repotest.Tree(dir), want)
}

// fetchWith runs a restore_command as the server would.
func fetchWith(t *testing.T, command, name, dir string) {
	line := strings.NewReplacer("%f", name, "%p", dir+"/"+name).Replace(command)
	if out, err := pgserver.Command(t.Context(), "/bin/sh", "-c", line).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
}

func damageParts(t *testing.T, dir, id string) {
	base := dir + "/main/base/" + id
	parts := must(filepath.Glob(base + "/data*"))
	if len(parts) < 3 {
		t.Fatalf("got only the parts %q", parts)
	}
	sound := must(repotest.ReadBackup(t.Context(), open(t, dir), id))
	for _, object := range []string{parts[1], parts[len(parts)-1], must(filepath.Glob(base + "/1*"))[0], base + "/" + infoFile} {
		for harm, change := range repotest.Harms {
			t.Run(harm+" "+filepath.Base(object), func(t *testing.T) {
				repotest.Alter(t, object, change)
				got, err := repotest.ReadBackup(t.Context(), open(t, dir), id)
				if err == nil && harm == "flip" { // in a value that nothing uses, or in which zeros are copied
					repotest.Same(t, got, sound)
					return
				}
				repotest.WantDamage(t, err, id)
			})
		}
	}
}

// From 3.18, Barman itself can keep a server in S3.
func TestBarmanInS3(t *testing.T) {
	if !pgtest.Soak() {
		t.Skip("it takes as long as all the others: set PGAHEAD_SOAK")
	}
	url := startS3(t).URL("barman")
	s := newSite(t, pgtest.Major(t, 18), pgtest.Tool(t, "barman"), "basebackups_directory="+url, "wals_directory="+url, "compression=gzip",
		"cloud_staging_directory="+pgtest.Dir(t), "staging_path="+pgtest.Dir(t), "staging_location=local")
	t.Setenv("BARMAN_CONFIG_FILE", s.barman.Config)
	e := must(aio.New(aio.Config{Method: aio.Sync}))
	defer e.Close()
	configured := func() repo.Repository {
		r, _, err := Configured(t.Context(), e, repo.Options{TempDir: t.TempDir()})
		return must(r, err)
	}
	// The command is the one that a standby would get.
	command := filepath.Dir(pgtest.Tool(t, "barman")) + "/" + configured().RestoreCommand()
	s.fetch = func(dir string) {
		must(0, os.Remove(dir+"/recovery.signal"))
		segment := startSegment.FindStringSubmatch(string(must(os.ReadFile(dir + "/backup_label"))))[1]
		fetchWith(t, command, segment, dir+"/pg_wal")
	}
	full := s.compare(t, configured)
	shrink(s.Cluster)
	info := s.compare(t, func() repo.Repository {
		return must(Recognise(t.Context(), must(blob.OpenS3(url, blob.S3ConfigFromEnv())), repo.Options{TempDir: t.TempDir()}))
	}, "--incremental", full.Label)

	switchTimeline(s.Cluster)
	must(0, s.barman.ArchiveWAL(t.Context()))
	theirs := pgtest.Dir(t) + "/data"
	must(0, s.barman.Recover(t.Context(), info.Label, theirs, "--tablespace=far:"+pgtest.Dir(t)))
	sameRecovery(t, s.Cluster, theirs, command, s.space, url)
}

var startSegment = regexp.MustCompile(`\(file (\w{24})\)`)
