package walg

import (
	"encoding/base64"
	"encoding/hex"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func configured(t *testing.T) (repo.Repository, error) {
	e := must(aio.New(aio.Config{Method: aio.Sync}))
	t.Cleanup(func() { e.Close() })
	r, _, err := Configured(t.Context(), e, repo.Options{})
	return r, err
}

// atHome writes the user's own configuration, and returns its path.
func atHome(t *testing.T, name, text string) string {
	dir, before := t.TempDir(), home
	home = func() string { return dir }
	t.Cleanup(func() { home = before })
	must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	return filepath.Join(dir, name)
}

func TestConfigForms(t *testing.T) {
	want := map[string]string{"WALG_S3_PREFIX": "s3://b/é #p", "AWS_S3_FORCE_PATH_STYLE": "true", "WALG_TAR_SIZE_THRESHOLD": "1073741823"}
	for suffix, text := range map[string]string{
		".json": "{\n\t\"walg_s3_prefix\": \"s3://b/\\u00e9 #p\",\n\"AWS_S3_FORCE_PATH_STYLE\": true, \"WALG_TAR_SIZE_THRESHOLD\": 1073741823}",
		".yaml": "---\n# a comment\nWALG_S3_PREFIX: 's3://b/é #p'\nAWS_S3_FORCE_PATH_STYLE: true # another\nWALG_TAR_SIZE_THRESHOLD: 1073741823",
		".env":  "# a comment\nexport WALG_S3_PREFIX=\"s3://b/é #p\"\n\nAWS_S3_FORCE_PATH_STYLE=true\nWALG_TAR_SIZE_THRESHOLD='1073741823'",
	} {
		for _, variant := range []string{text, text + "\n", strings.ReplaceAll(text+"\n", "\n", "\r\n"), "\uFEFF" + text} {
			if got, err := parseConfig(suffix, []byte(variant)); err != nil || !maps.Equal(got, want) {
				t.Errorf("%q: got %v, %v", variant, got, err)
			}
		}
	}
}

func TestBadConfig(t *testing.T) {
	for _, test := range [][3]string{
		{".walg.json", "{\n\"WALG_PGP_KEY\": SECRET}", "line 2 is not JSON"},
		{".walg.json", `["SECRET"]`, "not a list of settings"},
		{".walg.json", `{"a": "SECRET", "A": ""}`, "two spellings"},
		{".walg.json", strings.Repeat(" ", maxSmallFile+1), "limit"},
		{".walg.yml", "a: SECRET\n b: : c", "not a list of settings"},
		{".walg.env", "SECRET and more", "not a list of settings"},
		{".walg.toml", "a = 'SECRET'", "only .json, .yaml and .env"},
	} {
		atHome(t, test[0], test[1])
		_, err := configured(t)
		if wantKind(t, err, failure.Configuration, test[2]); strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%v quotes the file", err)
		}
	}
	var warned string
	must(Recognise(t.Context(), repotest.Folder(t, fixture), repo.Options{Warn: func(w string) { warned = w }}))
	if !strings.Contains(warned, ".walg.toml") {
		t.Errorf("got the warning %q", warned)
	}
}

func TestRefusedSettings(t *testing.T) {
	const s3, folder = "WALG_S3_PREFIX=s3://b/p AWS_ENDPOINT=http://127.0.0.1:1 ", "WALG_FILE_PREFIX=" + fixture + " "
	for _, variables := range []string{
		"WALG_GS_PREFIX=gs://b", "WALG_AZ_PREFIX=azure://b", "WALE_SWIFT_PREFIX=swift://b", "WALG_SSH_PREFIX=ssh://h/p", "WALG_OSS_PREFIX=oss://b",
		s3 + "WALG_S3_SSE_C=AES256", s3 + "AWS_ROLE_ARN=arn", folder + "WALG_FAILOVER_STORAGES=x",
		folder + "WALG_CSE_KMS_ID=x", folder + "WALG_ENVELOPE_PGP_KEY=x", folder + "WALE_GPG_KEY_ID=x",
	} {
		t.Run(variables, func(t *testing.T) {
			all := strings.Fields(variables)
			setenv(t, all...)
			r, err := configured(t)
			if err == nil {
				_, err = repotest.ReadWAL(t.Context(), r)
			}
			name, _, _ := strings.Cut(all[len(all)-1], "=")
			wantKind(t, err, failure.Unsupported, strings.TrimPrefix(name, "WALG_"))
		})
	}
}

func TestKeySettings(t *testing.T) {
	raw := append([]byte(sodiumKey), 0, 0)
	file := t.TempDir() + "/key"
	must(0, os.WriteFile(file, []byte(sodiumKey+"\r\n"), 0o600))
	armored := strings.ReplaceAll(string(must(os.ReadFile("testdata/key.asc"))), "\n", `\n`)
	for _, test := range []struct {
		folder, problem string
		variables       []string
	}{
		{"libsodium", "", []string{"WALG_LIBSODIUM_KEY_PATH=" + file}},
		{"libsodium", "", []string{"WALG_LIBSODIUM_KEY=" + hex.EncodeToString(raw), "WALG_LIBSODIUM_KEY_TRANSFORM=hex"}},
		{"libsodium", "", []string{"WALG_LIBSODIUM_KEY=" + base64.StdEncoding.EncodeToString(raw), "WALG_LIBSODIUM_KEY_TRANSFORM=base64"}},
		{"libsodium", "not 32 bytes", []string{"WALG_LIBSODIUM_KEY=" + sodiumKey, "WALG_LIBSODIUM_KEY_TRANSFORM=hex"}},
		{"libsodium", "shorter than 25", []string{"WALG_LIBSODIUM_KEY=short"}},
		{"libsodium", "no such file", []string{"WALG_LIBSODIUM_KEY_PATH=" + file + "x"}},
		{"openpgp", "", []string{"WALG_PGP_KEY=" + armored, pgpSettings[1]}},
		{"openpgp", "PASSPHRASE does not open", pgpSettings[:1]},
		{"openpgp", "not an OpenPGP key", []string{"WALG_PGP_KEY_PATH=" + file}},
	} {
		t.Run(test.folder+" "+test.problem, func(t *testing.T) {
			setenv(t, test.variables...)
			if _, err := repotest.ReadWAL(t.Context(), open(t, "testdata/"+test.folder)); err != nil || test.problem != "" {
				wantKind(t, err, failure.Configuration, test.problem)
				if test.problem == "" {
					t.Error(err)
				}
			}
		})
	}
}

// The file counts only for the place that it names, and no secret gets into a command.
func TestWhichSettingsCount(t *testing.T) {
	if r, err := configured(t); r != nil || err != nil {
		t.Fatalf("with no settings, got %v, %v", r, err)
	}
	data := must(filepath.Abs("testdata"))
	path := atHome(t, ".walg.json", `{"WALE_FILE_PREFIX": "file://localhost`+data+`", "WALG_STORAGE_PREFIX": "libsodium/", "WALG_LIBSODIUM_KEY": "`+sodiumKey+`"}`)
	other := t.TempDir() + "/it's 100%"
	must(0, os.CopyFS(other, os.DirFS(fixture)))
	for r, want := range map[repo.Repository]string{
		must(configured(t)):           "wal-g --config " + path + " wal-fetch %f %p",
		open(t, "testdata/libsodium"): "wal-g --config " + path + " wal-fetch %f %p",
		open(t, other):                "WALG_FILE_PREFIX='" + filepath.Dir(other) + `/it'\''s 100%%' wal-g --config /dev/null wal-fetch %f %p`,
	} {
		if _, err := repotest.ReadWAL(t.Context(), r); err != nil || r.RestoreCommand() != want {
			t.Errorf("%s: got %s, %v; want %s", r, r.RestoreCommand(), err, want)
		}
	}

	atHome(t, ".walg.yaml", "WALG_S3_PREFIX: s3://b/p/\nAWS_ENDPOINT: one.example\nAWS_ACCESS_KEY_ID: k\nAWS_SECRET_ACCESS_KEY: s")
	if c, named, err := S3Config("s3://b/p", repo.Options{}); !named || err != nil || c.Endpoint+c.AccessKey+c.SecretKey != "one.exampleks" {
		t.Errorf("got %v, %v", named, err)
	}
	_, otherPrefix, _ := S3Config("s3://b/q", repo.Options{})
	setenv(t, "AWS_ENDPOINT_URL=two.example", "AWS_SECRET_ACCESS_KEY=secret", "WALG_PGP_KEY_PASSPHRASE=secret")
	if _, otherServer, _ := S3Config("s3://b/p", repo.Options{}); otherPrefix || otherServer {
		t.Errorf("the file's keys would go to another prefix (%v) or server (%v)", otherPrefix, otherServer)
	}
	const want = "AWS_ENDPOINT=https://two.example AWS_S3_FORCE_PATH_STYLE=true WALG_S3_PREFIX=s3://b/p wal-g --config /dev/null wal-fetch %f %p"
	if got := must(settingsFor("s3://b/p")).restoreCommand("s3://b/p"); got != want {
		t.Errorf("got %s", got)
	}
}

func TestCommandsFindTheRepositoryByItsSettings(t *testing.T) {
	if out := pgtest.Pgahead(t, "wal", "stats", "--stanza", "wal-g"); out.Status != 2 || !strings.Contains(out.Stderr, "WALG_FILE_PREFIX") {
		t.Errorf("with no settings: %+v", out)
	}
	dir := copyFixture(t).dir
	t.Setenv("WALG_FILE_PREFIX", dir)
	want := pgtest.Pgahead(t, "wal", "dump", "--limit=3", "--repo", dir)
	if got := pgtest.Pgahead(t, "wal", "dump", "--limit=3", "--stanza", "wal-g"); got.Status != 0 || got.Stdout == "" || got.Stdout != want.Stdout {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
