package pgbackrest

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// machine makes a folder stand for /etc, and writes files into it. In their text and in
// the variables, @ stands for that folder.
func machine(t *testing.T, files map[string]string, env ...string) string {
	etc := pgtest.Dir(t)
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(etc+"/"+name), 0o755))
		must(t, os.WriteFile(etc+"/"+name, []byte(strings.ReplaceAll(text, "@", etc)), 0o644))
	}
	for _, pair := range env {
		setenv(t, strings.ReplaceAll(pair, "@", etc))
	}
	path, file := defaultConfigPath, oldConfigFile
	defaultConfigPath, oldConfigFile = etc+"/pgbackrest", etc+"/pgbackrest.conf"
	t.Cleanup(func() { defaultConfigPath, oldConfigFile = path, file })
	return etc
}

func configuredPath(stanza string) (string, error) {
	c, err := loadConfig()
	if err != nil {
		return "", err
	}
	s, err := c.chooseRepository(stanza, func(string) {})
	return s.location(), err
}

const mainFile = "pgbackrest/pgbackrest.conf"

type files = map[string]string

func TestPrecedenceIsPgBackRests(t *testing.T) {
	const global, included = "[global]\nrepo1-path=/global\n", "pgbackrest/conf.d/a.conf"
	const stanza = "[main]\nrepo1-path=/stanza\n"
	for name, c := range map[string]struct {
		files files
		env   []string
		want  string
	}{
		"global":               {files{mainFile: global + "[other]\nrepo1-path=/other\n[global:backup]\nrepo1-path=/other"}, nil, "/global"},
		"global for restore":   {files{mainFile: "[global:restore]\nrepo1-path=/restore\n" + global}, nil, "/restore"},
		"stanza":               {files{mainFile: stanza + "[global:restore]\nrepo1-path=/restore\n" + global}, nil, "/stanza"},
		"stanza for restore":   {files{mainFile: "[main:restore]\nrepo1-path=/restore\n" + stanza}, nil, "/restore"},
		"variable":             {files{mainFile: "[main:restore]\nrepo1-path=/restore\n"}, []string{"PGBACKREST_REPO1_PATH=/variable"}, "/variable"},
		"old name":             {files{mainFile: "[global]\nrepo-path=/old\n"}, nil, "/old"},
		"included":             {files{mainFile: global, included: stanza, included + ".bak": "rubbish"}, nil, "/stanza"},
		"included alone":       {files{included: stanza}, nil, "/stanza"},
		"a named file":         {files{mainFile: stanza, included: stanza, "mine": global}, []string{"PGBACKREST_CONFIG=@/mine"}, "/global"},
		"a named include path": {files{mainFile: global, included: "rubbish", "d/b.conf": stanza}, []string{"PGBACKREST_CONFIG_INCLUDE_PATH=@/d"}, "/stanza"},
		"as people type":       {files{mainFile: "# ours\r\n\r\n [global] \r\n\trepo1-path = /a b#c \r\n#repo1-path=/no"}, nil, "/a b#c"},
	} {
		t.Run(name, func(t *testing.T) {
			etc := machine(t, c.files, c.env...)
			if got, err := configuredPath("main"); err != nil || !reflect.DeepEqual(got, c.want) {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
			cmd := pgserver.Command(t.Context(), pgtest.Tool(t, "pgbackrest"), "--stanza=main", "help", "restore", "repo-path")
			if variable("config") == "" {
				cmd.Env = append(cmd.Env, "PGBACKREST_CONFIG_PATH="+defaultConfigPath)
			}
			for _, pair := range c.env {
				cmd.Env = append(cmd.Env, strings.ReplaceAll(pair, "@", etc))
			}
			if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), ": "+c.want+"\n") {
				t.Errorf("pgBackRest disagrees (%v):\n%s", err, out)
			}
		})
	}
}

func TestFilesAsSaved(t *testing.T) {
	const text = "[global]\r\nrepo1-path=/here\r\n"
	for name, f := range map[string]files{
		"with a byte order mark": {mainFile: "\ufeff" + text},
		"in UTF-16":              {mainFile: "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"},
		"in the old place":       {"pgbackrest.conf": text},
		"in both places":         {mainFile: text, "pgbackrest.conf": "rubbish"},
	} {
		machine(t, f)
		if got, err := configuredPath(""); got != "/here" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestConfigurationRefused(t *testing.T) {
	global := func(lines ...string) files { return files{mainFile: "[global]\n" + strings.Join(lines, "\n")} }
	s3 := "repo1-type=s3\nrepo1-s3-bucket=bucket\nrepo1-s3-endpoint=127.0.0.1:1"
	for words, c := range map[string]struct {
		files files
		env   []string
	}{
		"repo1-host,line 2,another machine,--repo": {files: global("repo1-host=backups")},
		"repo1-type,azure,--repo":                  {files: global("repo1-type=azure")},
		"repo1-type,gcs,--repo":                    {files: global("repo1-type=gcs")},
		"repo2-type,sftp,--repo":                   {global("repo1-path=@", "repo2-type=sftp"), []string{"PGBACKREST_REPO=2"}},
		"repo1-s3-sse-customer-key,line 5":         {files: global(s3, "repo1-s3-sse-customer-key=sesame")},
		"repo1-s3-bucket,repo1-s3-endpoint":        {files: global("repo1-type=s3")},
		"repo1-target-time":                        {global(), []string{"PGBACKREST_REPO_TARGET_TIME=2026-01-01"}},
		"PGBACKREST_REPO,only the repositories 1":  {global("repo1-path=@"), []string{"PGBACKREST_REPO=2"}},
		"repo1-cipher-pass,line 2,line 3":          {files: global("repo1-cipher-pass=sesame", "repo-cipher-pass=sesame")},
		"repo1-path,no value":                      {files: global("repo1-path=")},
		"repo1-path,quotes":                        {files: global(`repo1-path="/x"`)},
		"line 2,is not [section]":                  {files: global("repo1-cipher-pass sesame")},
		"line 1,carriage return":                   {files: files{mainFile: "# ours\r[global]\rrepo1-path=/x\r"}},
		"line 1,before any":                        {files: files{mainFile: "repo1-cipher-pass=sesame"}},
		"several stanzas,one,two":                  {files: global("[one]", "[two:backup]")},
		"holds no stanza":                          {files: global("repo1-path=@")},
		"cannot read,is a directory":               {files: files{mainFile + "/x": "", "pgbackrest.conf": "[global]"}},
		"cannot read,conf.d,not a directory":       {files: files{"pgbackrest/conf.d": ""}},
		"cannot read,absent.conf":                  {env: []string{"PGBACKREST_CONFIG=@/absent.conf"}},
	} {
		t.Run(words, func(t *testing.T) {
			machine(t, c.files, c.env...)
			_, _, err := Configured(t.Context(), engine(t), repo.Options{})
			wantError(t, err, strings.Split(words, ",")...)
		})
	}
	if r, _, err := Configured(t.Context(), engine(t), repo.Options{}); r != nil || err != nil {
		t.Errorf("with no configuration: %v, %v", r, err)
	}
}

func TestKeysGoOnlyWhereTheyBelong(t *testing.T) {
	conf := files{mainFile: "[main]\nrepo2-type=s3\nrepo2-path=/pg/\nrepo2-s3-bucket=bucket\nrepo2-s3-endpoint=Store.test\nrepo2-storage-port=9000\n" +
		"repo2-s3-key=id\nrepo2-s3-key-secret=sesame\nrepo2-s3-region=north\nrepo2-s3-uri-style=path\nrepo2-storage-verify-tls=n\n"}
	configured := blob.S3Config{Endpoint: "https://store.test:9000", Region: "north", AccessKey: "id", SecretKey: "sesame", URIStyle: blob.PathStyle, NoVerifyTLS: true}
	keys := []string{"PGBACKREST_REPO1_S3_KEY=a", "PGBACKREST_REPO1_S3_KEY_SECRET=b"}
	for name, c := range map[string]struct {
		place string
		env   []string
		want  blob.S3Config
	}{
		"the same place":  {"s3://bucket/pg/", nil, configured},
		"the same server": {"s3://bucket/pg", []string{"AWS_ENDPOINT_URL=https://store.test:9000/", "AWS_SESSION_TOKEN=other"}, configured},
		"another prefix":  {"s3://bucket/pg2", nil, blob.S3Config{}},
		"another server":  {"s3://bucket/pg", []string{"AWS_ENDPOINT_URL=http://other.test"}, blob.S3Config{Endpoint: "http://other.test"}},
		"variables":       {"s3://other", keys, blob.S3Config{AccessKey: "a", SecretKey: "b"}},
		"both variables":  {"s3://other", append(keys, "AWS_ACCESS_KEY_ID=c", "AWS_SECRET_ACCESS_KEY=d"), blob.S3Config{AccessKey: "c", SecretKey: "d"}},
	} {
		t.Run(name, func(t *testing.T) {
			machine(t, conf, c.env...)
			if got, err := S3Config(c.place, repo.Options{}); err != nil || !reflect.DeepEqual(got, c.want) {
				t.Errorf("got %#v, %v", got, err)
			}
		})
	}
}

// testPlaces finds the site's repository in every way, and explains each wrong one.
func (s *site) testPlaces(t *testing.T, label string) {
	root := s.stanza.Repo
	recognise := func(t *testing.T, place, stanza string) error {
		r, err := Recognise(t.Context(), folder(t, place), repo.Options{Stanza: stanza})
		if err == nil {
			_, err = r.Open(t.Context(), label)
		}
		return err
	}
	t.Run("a folder within", func(t *testing.T) {
		for _, within := range []string{"/backup/main", "/archive/main"} {
			wantError(t, recognise(t, root+within, ""), `--repo '`+strings.ReplaceAll(root, "'", `'\''`)+`/' --stanza main`)
		}
		wantError(t, recognise(t, root+"/backup/main/"+label, ""), "--stanza main --backup "+label)
	})
	t.Run("no repository", func(t *testing.T) {
		place := machine(t, files{"backup/base/x": "", "archive/x": "", "backup.info": ""})
		if r, err := Recognise(t.Context(), folder(t, place), repo.Options{Stanza: "main"}); r != nil || err != nil {
			t.Errorf("got %v, %v", r, err)
		}
	})
	t.Run("the passphrase of the same place", func(t *testing.T) {
		etc := machine(t, files{mainFile: "[global]\nrepo1-path=@\nrepo1-cipher-pass=other\n[main]\nrepo2-path=@/link\nrepo2-cipher-pass=" + passphrase})
		wantError(t, recognise(t, root, ""), "is encrypted")
		must(t, os.Symlink(root, etc+"/link"))
		must(t, recognise(t, root, ""))

		var warning string
		_, _, err := Configured(t.Context(), engine(t), repo.Options{Warn: func(message string) { warning = message }})
		if wantError(t, err, "holds no stanza"); !strings.Contains(warning, "PGBACKREST_REPO") {
			t.Errorf("warned %q", warning)
		}
		t.Setenv("PGBACKREST_REPO", "2")
		_, _, err = Configured(t.Context(), engine(t), repo.Options{})
		must(t, err)
	})
	t.Run("a configuration that cannot be read", func(t *testing.T) {
		machine(t, files{mainFile + "/x": ""})
		wantError(t, recognise(t, root, ""), "is encrypted", "is a directory")
		var warnings []string
		if _, err := openStore(t, folder(t, root), &warnings); err != nil || len(warnings) != 1 {
			t.Errorf("got %v, and the warnings %q", err, warnings)
		}
	})
	t.Run("several stanzas", func(t *testing.T) {
		t.Setenv("PGBACKREST_REPO1_CIPHER_PASS", passphrase)
		must(t, pgserver.CopyTree(t.Context(), root+"/archive/main", root+"/archive/second"))
		defer os.RemoveAll(root + "/archive/second")
		wantError(t, recognise(t, root, ""), "--stanza", `"main" "second"`)
		wantError(t, recognise(t, root, "../archive/main"), "no stanza", `"main" "second"`)
		wantDamage(t, recognise(t, root, "second"), root+"/backup/second/backup.info")
		must(t, recognise(t, root, "main"))
	})
}

func FuzzConfig(f *testing.F) {
	f.Add("[global]\nrepo1-type=s3\nrepo1-s3-endpoint=a:1\n# note\n[main:restore]\r\nrepo-path = /x\n")
	f.Fuzz(func(t *testing.T, text string) {
		c := config{sections: map[string]options{}}
		if c.parse("file", text) != nil {
			return
		}
		for _, stanza := range c.stanzas() {
			for _, s := range c.repositories(stanza) {
				if place := s.location(); s.check() == nil && place != "" && place[0] != '/' && !strings.HasPrefix(place, s3Scheme) {
					t.Errorf("the place %q", place)
				}
				s.endpoint()
			}
		}
	})
}
