package walg

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

var update = flag.Bool("update", false, "have TestTool write testdata anew")

const (
	sodiumKey  = "a key of thirty letters or so!"
	passphrase = "open sesame"
)

// The story has a backup after each chapter but the last.
var story = [][]string{
	{"create table far tablespace far as select generate_series(1, 6000) n", "create table gone as select 1", "create unlogged table loose as select 1"},
	{"delete from far where n > 1000", "vacuum far", "drop table gone", "create table near as select generate_series(1, 500) n"},
	{"insert into far select generate_series(1001, 3000)", "update near set n = 0 where n = 1"},
	{"select pg_promote()", "delete from far where n > 2000", "vacuum far"},
	{"insert into far select generate_series(2001, 2500)", "truncate near"},
}

const lastState, wantedState = "select concat_ws(' ', count(*), sum(n), (select count(*) from near)) from far", "2500 3126250 0"

// prefix is a repository that the real WAL-G writes.
type prefix struct {
	name     string
	settings []string
	// pushes has the codec and the arguments of each chapter's backup, or "" for none.
	pushes  [4]string
	parents []int // of the backups, as indexes; -1 for a full one
}

func (p prefix) run(t *testing.T, more []string, args ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // it would try again for an hour
	defer cancel()
	cmd := pgserver.Command(ctx, must(exec.LookPath("wal-g")), args...)
	cmd.Env = append(cmd.Environ(), append(slices.Concat(p.settings, more), "TMPDIR="+pgtest.Dir(t), "WALG_PG_WAL_SIZE=1", "WALG_DOWNLOAD_CONCURRENCY=1", "AWS_EC2_METADATA_DISABLED=true")...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

// newPGPKey returns a private key that the passphrase opens.
func newPGPKey() []byte {
	entity := must(openpgp.NewEntity("test", "", "test@example.com", nil))
	must(0, entity.EncryptPrivateKeys([]byte(passphrase), nil))
	var key bytes.Buffer
	w := must(armor.Encode(&key, openpgp.PrivateKeyType, nil))
	must(0, entity.SerializePrivateWithoutSigning(w, nil))
	must(0, w.Close())
	return key.Bytes()
}

func TestTool(t *testing.T) {
	if _, err := exec.LookPath("wal-g"); err != nil {
		t.Skip("wal-g is not on PATH; the other tests use a repository that it wrote")
	}
	pg := pgtest.Major(t, int(pgtest.Number(t, "PGAHEAD_WALG_POSTGRES", 18)))
	s3 := must(pgserver.StartS3(t.Context(), pgtest.Tool(t, "minio"), pgtest.Dir(t)))
	t.Cleanup(s3.Close)
	dir := pgtest.Dir(t)
	folder := func(name string) string {
		must(0, pgserver.Mkdir(dir+"/"+name))
		return "WALG_FILE_PREFIX=" + dir + "/" + name
	}
	pgp := []string{"WALG_PGP_KEY_PATH=" + dir + "/key.asc", "WALG_PGP_KEY_PASSPHRASE=" + passphrase}
	must(0, os.WriteFile(dir+"/key.asc", newPGPKey(), 0o644))
	config := map[string]any{"walg_s3_prefix": s3.URL("pg"), "WALG_STORAGE_PREFIX": "main", "AWS_S3_FORCE_PATH_STYLE": true, "AWS_ENDPOINT": s3.Endpoint}
	for _, variable := range append(s3.Env(), pgp...) {
		name, value, _ := strings.Cut(variable, "=")
		config[name] = value
	}
	must(0, os.WriteFile(dir+"/walg.json", must(json.Marshal(config)), 0o644))
	prefixes := []prefix{
		{"plain", []string{folder("plain")}, [4]string{"zstd", "lz4", "brotli", "lzma"}, []int{-1, 0, 1, 2}},
		{"openpgp in S3", []string{"WALG_CONFIG_PATH=" + dir + "/walg.json", "WALG_DELTA_ORIGIN=LATEST_FULL"}, [4]string{"lz4 --verify", "none", "brotli"}, []int{-1, 0, 0}},
		{"libsodium", []string{folder("sodium"), "WALG_LIBSODIUM_KEY=" + sodiumKey}, [4]string{"none --without-files-metadata", "lz4", "zstd --rating-composer"}, []int{-1, 0, 1}},
		{"remote", []string{folder("remote"), "WALG_UPLOAD_WAL_METADATA=INDIVIDUAL"}, [4]string{"lz4 remote", "none remote --without-files-metadata", "zstd"}, []int{-1, -1, 1}},
		{"composers", []string{folder("composers")}, [4]string{"lz4 --database-composer", "lz4 --full --copy-composer", "none --full", "none"}, []int{-1, -1, -1, 2}},
	}

	for _, p := range prefixes {
		t.Run(p.name, func(t *testing.T) {
			began := time.Now()
			archive, systemID := p.play(t, pg)
			archived := p.pushWAL(t, archive)
			setenv(t, p.settings...)
			restored := p.compare(t, pg, systemID, began, archived)
			if p.name == "plain" && *update {
				saveFixture(t, dir, pgp, archive, restored)
			}
		})
	}
}

// play backs up a cluster that goes through the story.
func (p prefix) play(t *testing.T, pg pgtest.Install) (archive, systemID string) {
	c := pgtest.New(t, pg, pgtest.Options{})
	archive, space := c.Archive(), pgtest.Dir(t)+"/far é"
	must(0, pgserver.Mkdir(space))
	must(0, os.Symlink("/etc/ssl/server.crt", c.Path("server.crt")))
	c.Start()
	defer c.Crash()
	c.Exec("create tablespace far location $$" + space + "$$")
	for i, chapter := range story {
		if chapter[0] == "select pg_promote()" {
			c.Stop()
			c.WriteFile("standby.signal", "")
			c.Start()
		}
		if c.Exec(chapter...); i < len(p.pushes) && p.pushes[i] != "" {
			p.push(t, c, strings.Fields(p.pushes[i]))
		}
		must(0, os.RemoveAll(c.Path("server.crt"))) // WAL-G cannot fetch a chain that has a link twice
	}
	c.SwitchWAL()
	return archive, c.Value("select system_identifier from pg_control_system()")
}

// pushWAL uses each codec in turn, and returns the segments and history files.
func (p prefix) pushWAL(t *testing.T, archive string) repotest.Files {
	archived := repotest.Files{}
	for _, file := range must(filepath.Glob(archive + "/*")) {
		name := strings.TrimSuffix(filepath.Base(file), ".partial")
		codecs := []string{"lz4", "zstd", "lzma", "brotli", "none"}
		if p.name == "plain" && len(name) == 24 {
			codecs = codecs[:4] // to keep testdata small
		}
		p.run(t, []string{"WALG_COMPRESSION_METHOD=" + codecs[len(archived)%len(codecs)]}, "wal-push", file)
		if _, whole := archived[name]; !whole && !strings.HasSuffix(name, ".backup") {
			archived[name] = string(must(os.ReadFile(file)))
		}
	}
	return archived
}

func (p prefix) push(t *testing.T, c *pgtest.Cluster, how []string) {
	args := append([]string{"backup-push", c.Dir}, how[1:]...)
	steps := "WALG_DELTA_MAX_STEPS=9"
	if slices.Contains(how, "remote") {
		args, steps = slices.Delete(args, 1, 3), "WALG_DELTA_MAX_STEPS=0"
	}
	p.run(t, []string{"PGHOST=" + c.Socket, "PGUSER=" + pgserver.Superuser, "PGDATABASE=postgres", steps, "WALG_TAR_SIZE_THRESHOLD=2000000",
		"WALG_COMPRESSION_METHOD=" + how[0]}, args...)
}

// compare holds every backup and the WAL to what WAL-G fetches, and returns that by label.
func (p prefix) compare(t *testing.T, pg pgtest.Install, systemID string, began time.Time, archived repotest.Files) map[string]repotest.Files {
	e := must(aio.New(aio.Config{Method: aio.Sync}))
	defer e.Close()
	r, store, err := Configured(t.Context(), e, repo.Options{TempDir: t.TempDir()})
	must(0, err)
	repotest.Same(t, must(repotest.ReadWAL(t.Context(), r)), archived)
	restored := map[string]repotest.Files{walFolder: digests(archived)}
	infos := must(r.Backups(t.Context()))
	if len(infos) != len(p.parents) {
		t.Fatalf("got %+v", infos)
	}
	for i, info := range infos {
		if info.Problem != nil || slices.IndexFunc(infos, func(b repo.Info) bool { return b.Label == info.Parent }) != p.parents[i] ||
			fmt.Sprint(info.SystemID) != systemID || int(info.Version) != pg.Major || int(info.Timeline) != 1+i/3 ||
			info.Began.Before(began) || info.Ended.Before(info.Began) || info.StoredBytes == 0 {
			t.Fatalf("got %+v", info)
		}
		space := must(r.Open(t.Context(), info.Label)).Tablespaces()[0]
		theirs := p.fetch(t, info.Label, space)
		want := repotest.Tree(theirs)
		want[backup.MapFile] = string(backup.FormatTablespaceMap([]backup.Tablespace{space})) // left out for the new place
		if p.name == "remote" && info.Parent != "" {
			want = want.Without("pg_wal/archive_status", "pg_wal/summaries") // folders that only its parent has
		}
		repotest.Same(t, must(repotest.ReadBackup(t.Context(), r, info.Label)), want)
		restored[info.Label] = digests(want)
		// The server runs the command that a standby would get.
		if command := "WALG_PG_WAL_SIZE=1 WALG_DOWNLOAD_CONCURRENCY=1 " + r.RestoreCommand(); i == 2 {
			sameRecovery(t, pg, theirs, command, info, space)
		} else if i == 0 {
			sameRecovery(t, pg, theirs, command, info, space, "--repo", store.Locate(""))
		}
	}
	return restored
}

func (p prefix) fetch(t *testing.T, label string, space backup.Tablespace) string {
	dir, oid := pgtest.Dir(t), fmt.Sprint(space.OID)
	must(0, os.WriteFile(dir+"/spec", must(json.Marshal(map[string]any{
		"base_prefix": dir + "/data", "tablespaces": []string{oid}, oid: map[string]string{"loc": dir + "/far", "link": "pg_tblspc/" + oid},
	})), 0o644))
	p.run(t, nil, "backup-fetch", dir+"/data", label, "--restore-spec", dir+"/spec")
	must(0, os.RemoveAll(dir+"/data/server.crt")) // a link to itself
	must(0, os.Chmod(dir+"/data", 0o700))
	return dir + "/data"
}

// saveFixture keeps the plain repository, and a segment and a history file under each cipher.
func saveFixture(t *testing.T, dir string, pgp []string, archive string, restored map[string]repotest.Files) {
	must(0, os.RemoveAll("testdata"))
	must(0, os.CopyFS(fixture, os.DirFS(dir+"/plain")))
	must(0, os.WriteFile("testdata/restored.json", must(json.Marshal(restored)), 0o644))
	must(0, os.WriteFile("testdata/key.asc", must(os.ReadFile(dir+"/key.asc")), 0o644))
	files := must(filepath.Glob(archive + "/00000002*"))
	for name, settings := range map[string][]string{"openpgp": pgp, "libsodium": {"WALG_LIBSODIUM_KEY=" + sodiumKey}} {
		encrypted := pgtest.Dir(t)
		for _, file := range files[:2] {
			prefix{settings: settings}.run(t, []string{"WALG_FILE_PREFIX=" + encrypted}, "wal-push", file)
		}
		must(0, os.CopyFS("testdata/"+name, os.DirFS(encrypted)))
	}
}
