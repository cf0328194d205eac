package barman

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

func lay(t *testing.T, files repotest.Files) string {
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		must(0, os.MkdirAll(filepath.Dir(path), 0o700))
		must(0, os.WriteFile(path, []byte(strings.ReplaceAll(content, "ROOT", root)), 0o600))
	}
	return root
}

func segment(n int) string { return fmt.Sprintf("00000001%016X", n) }

func wantKind(t *testing.T, err error, kind failure.Kind, words string) {
	t.Helper()
	if failure.KindOf(err) != kind || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %s with %q", err, kind, words)
	}
}

func TestNewestWAL(t *testing.T) {
	root := lay(t, repotest.Files{
		"wals/00000002.history":                              "1\t0/3\n",
		"wals/" + archived(segment(1)):                       "one",
		"wals/" + archived(segment(1)) + ".00000028.backup":  "",
		"wals/" + archived(segment(2)) + ".partial":          "tw",
		"wals/" + archived(segment(5)) + ".tmp":              "",
		"incoming/" + segment(2):                             "two",
		"incoming/." + segment(5) + ".rsyncs-temporary-name": "",
		"streaming/" + segment(3):                            "three",
		"streaming/" + segment(4) + ".partial":               "fo",
	})
	r := open(t, root)
	repotest.Same(t, must(repotest.ReadWAL(t.Context(), r)), repotest.Files{"00000002.history": "1\t0/3\n", segment(1): "one", segment(2): "two", segment(3): "three", segment(4): "fo"})

	a := must(r.Archive(t.Context(), 0))
	files := must(a.List(t.Context(), segment(4)[8:]))
	if len(files) != 2 || !files[0].Partial || files[1].Name != "00000002.history" {
		t.Fatalf("got %+v", files)
	}
	must(0, os.Rename(files[0].Place, root+"/wals/"+archived(segment(4))))
	moved := must(a.Open(t.Context(), files[0]))
	defer moved.Close()
	if got := string(must(io.ReadAll(moved))); got != "fo" {
		t.Errorf("a segment that Barman has moved holds %q", got)
	}
}

func TestNewestWALOnAVolumeThatIsNotMounted(t *testing.T) {
	root := lay(t, repotest.Files{"wals/" + archived(segment(1)): "one"})
	must(0, os.Symlink(root+"/volume/streaming", root+"/streaming"))
	if _, err := repotest.ReadWAL(t.Context(), open(t, root)); err == nil || !strings.Contains(err.Error(), "mount that") {
		t.Errorf("got %v", err)
	}
}

func TestSettingsForS3(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "key")
	c := &config{sections: map[string]map[string]string{}}
	must(0, c.parse("it", []byte("[barman]\naws_region = far\naws_profile = all\n[a]\n[b]\naws_profile = None\n[c]\naws_sse_customer_key = file:///k")))
	for server, want := range map[string][3]string{"a": {"far", "all", ""}, "b": {"far", "", "key"}} {
		if s3 := must(c.s3Config(server)); [3]string{s3.Region, s3.Profile, s3.AccessKey} != want {
			t.Errorf("%s has %q, %q and %q, want %q", server, s3.Region, s3.Profile, s3.AccessKey, want)
		}
	}
	_, err := c.s3Config("c")
	wantKind(t, err, failure.Unsupported, "aws_sse_customer_key")
}

func TestWALThatCannotBeRead(t *testing.T) {
	first := "wals/" + archived(segment(1))
	for words, files := range map[string]repotest.Files{
		"xlog.db lists it":     {"wals/xlog.db": segment(1) + "\t9\t1.0\n"},
		"though xlog.db lists": {"wals/renamed-xlog.db": segment(1) + "\t9\t1.0\n"},
		"xlog.db says 9":       {"wals/xlog.db": "00000002.history\t9\t1.0\tNone\n", "wals/00000002.history": "1\t0/3"},
		"as its name says":     {first + ".gz": ""},
		"is cut short":         {first: "\x1f\x8b"},
		"encrypted with GPG":   {first: "\x85\x01\x0c\x03"},
		"with GPG, which":      {first: "", "wals/xlog.db": segment(1) + "\t9\t1.0\tNone\tgpg\n"},
		"custom_compression":   {first: "LZIP", "wals/xlog.db": segment(1) + "\t9\t1.0\tcustom\n"},
		"not as Barman names ": {first + ".7z": ""},
	} {
		if _, err := repotest.ReadWAL(t.Context(), open(t, lay(t, files))); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestBackupsWithProblems(t *testing.T) {
	files := repotest.Files{}
	cases := []struct{ from, to, objects, problem string }{
		{"DONE", "FAILED", "", "(not listed)"},
		{"DONE", "WAITING_FOR_WALS", "data/x", "<nil>"},
		{"size=", "snapshots_info={'provider': 'aws'}\nsize=", "", "is a snapshot of disks"},
		{"size=", "encryption=gpg\nsize=", "data/base.tar.gpg", "is encrypted with GPG"},
		{"id=None", "id=20200101T000000", "data/x", "builds on 20200101T000000, which is missing"},
		{"id=None", "id=20260301T120003", "data/x", "it builds on 20260301T120003: "},
		{"", "", "data.tar 16384.tar", "lacks 16385"},
		{"", "", "data.tar data_0002.tar 16384.tar 16385.tar", "where part 1 of data should be"},
		{"", "", "data.tar 16384.tar 16385.tar 9.tar", "does not list"},
		{"", "", "data.tar 16384.tar 16385.tar", "says 100"},
		{"version=", "", "data/x", "cannot be decoded"},
	}
	id := func(i int) string { return fmt.Sprintf("20260301T12%04d", i) }
	for i, c := range cases {
		files["meta/"+id(i)+"-backup.info"] = strings.Replace(sampleInfo, c.from, c.to, 1)
		for name := range strings.FieldsSeq(c.objects) {
			files["base/"+id(i)+"/"+name] = ""
		}
	}
	r := open(t, lay(t, files))
	problems := map[string]string{id(0): "(not listed)"}
	for _, info := range must(r.Backups(t.Context())) {
		problems[info.Label] = fmt.Sprint(info.Problem)
	}
	for i, c := range cases {
		if !strings.Contains(problems[id(i)], c.problem) {
			t.Errorf("got %s, want %q", problems[id(i)], c.problem)
		}
	}
	_, err := r.Open(t.Context(), id(0))
	wantKind(t, err, failure.NoBackup, "FAILED")
	_, err = r.Open(t.Context(), "../x")
	wantKind(t, err, failure.NoBackup, "has no backup")
}

func TestChoiceOfServer(t *testing.T) {
	root := lay(t, repotest.Files{
		"barman.conf":                          "[barman]\nbarman_home = ROOT/home\nconfiguration_files_directory = ROOT/barman.d\n",
		"barman.d/a.conf":                      "[a]\nbackup_directory = ROOT/home/first\nwals_directory = ROOT/fast\n[azure]\nbackup_directory = ROOT\nwals_directory = https://host/x\n",
		"barman.d/c.conf-template":             "[c]\n",
		"home/first/meta/" + sampleID:          "",
		"fast/" + archived(segment(1)):         "of a",
		"home/b/wals/" + archived(segment(1)):  "of b",
		"data/base/5/1259":                     "",
		"data/wals/" + segment(1) + ".partial": "",
	})
	recognise := func(dir, stanza string) (repo.Repository, error) {
		return Recognise(t.Context(), repotest.Folder(t, root+dir), repo.Options{Stanza: stanza})
	}
	holds := func(r repo.Repository, want string) {
		t.Helper()
		repotest.Same(t, must(repotest.ReadWAL(t.Context(), r)), repotest.Files{segment(1): want})
	}
	if r := must(recognise("/data", "")); r != nil {
		t.Errorf("got %s", r)
	}
	t.Setenv("BARMAN_CONFIG_FILE", root+"/barman.conf")
	_, err := recognise("/home", "")
	wantKind(t, err, failure.Usage, `one of ["a" "azure" "b"]`)
	_, err = recognise("/home/b", "a")
	wantKind(t, err, failure.Usage, `has no Barman server "a"`)
	holds(must(recognise("/home", "b")), "of b")
	holds(must(recognise("/home", "a")), "of a")
	holds(must(recognise("/home/first", "")), "of a")

	e := must(aio.New(aio.Config{Method: aio.Sync}))
	defer e.Close()
	r, _, err := Configured(t.Context(), e, repo.Options{Stanza: "a"})
	if holds(must(r, err), "of a"); !strings.Contains(r.RestoreCommand(), " get-wal ") {
		t.Errorf("got the command %q", r.RestoreCommand())
	}
	_, _, err = Configured(t.Context(), e, repo.Options{Stanza: "azure"})
	wantKind(t, err, failure.Unsupported, "only folders and S3")
}
