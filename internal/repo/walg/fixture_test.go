package walg

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// fixture is a full backup, three deltas and their WAL, which WAL-G has written in TestTool.
const fixture = "testdata/repository"

var pgpSettings = []string{"WALG_PGP_KEY_PATH=testdata/key.asc", "WALG_PGP_KEY_PASSPHRASE=" + passphrase}

// restoredByTheTool returns the digests of a backup's files, or of those in walFolder.
func restoredByTheTool(label string) repotest.Files {
	var all map[string]repotest.Files
	must(0, json.Unmarshal(must(os.ReadFile("testdata/restored.json")), &all))
	return all[label]
}

// copied is a copy of the fixture that a test may change.
type copied struct {
	dir    string
	labels []string
}

func copyFixture(t *testing.T) copied {
	c := copied{dir: pgtest.Dir(t) + "/walg"}
	must(0, os.CopyFS(c.dir, os.DirFS(fixture)))
	for _, info := range must(open(t, c.dir).Backups(t.Context())) {
		c.labels = append(c.labels, info.Label)
	}
	return c
}

// object returns the first file that matches a backup's label and a pattern.
func (c copied) object(backup int, pattern string) string {
	return must(filepath.Glob(filepath.Join(c.dir, backupsFolder, c.labels[backup]+pattern)))[0]
}

func (c copied) read(t *testing.T, backup int) (repotest.Files, error) {
	return repotest.ReadBackup(t.Context(), open(t, c.dir), c.labels[backup])
}

func (c copied) wantSound(t *testing.T, backup int) {
	t.Helper()
	repotest.Same(t, digests(must(c.read(t, backup))), restoredByTheTool(c.labels[backup]))
}

func replace(t *testing.T, file, old, new string) {
	repotest.Alter(t, file, func(data []byte) []byte {
		if !bytes.Contains(data, []byte(old)) {
			t.Fatalf("%s lacks %s", file, old)
		}
		return bytes.Replace(data, []byte(old), []byte(new), 1)
	})
}

func wantKind(t *testing.T, err error, kind failure.Kind, words string) {
	t.Helper()
	if failure.KindOf(err) != kind || !strings.Contains(err.Error(), words) {
		t.Errorf("got %q %v, want %q with %q", failure.KindOf(err), err, kind, words)
	}
}

func TestSameFilesAsTheTool(t *testing.T) {
	c := copyFixture(t)
	if len(c.labels) != 4 {
		t.Fatalf("got the backups %q", c.labels)
	}
	for i := range c.labels {
		c.wantSound(t, i)
	}
	repotest.Same(t, digests(must(repotest.ReadWAL(t.Context(), open(t, c.dir)))), restoredByTheTool(walFolder))
}

// The third backup is the last before the timeline switch.
func TestSameRecoveryFromS3(t *testing.T) {
	pg, c := pgtest.Major(t, 18), copyFixture(t)
	s3 := must(pgserver.StartS3(t.Context(), pgtest.Tool(t, "minio"), pgtest.Dir(t)))
	t.Cleanup(s3.Close)
	upload(t, s3, c.dir, "pg")
	config := pgtest.Dir(t) + "/walg.env"
	must(0, os.WriteFile(config, []byte(strings.Join(append(s3.Env(), "AWS_ENDPOINT="+s3.Endpoint, "AWS_S3_FORCE_PATH_STYLE=true",
		"WALG_S3_CA_CERT_FILE="+s3.CAFile, "WALG_S3_PREFIX="+s3.URL("pg")), "\n")), 0o644))

	r := open(t, c.dir)
	info := must(r.Backups(t.Context()))[2]
	theirs, archive := pgtest.Dir(t)+"/data", pgtest.Dir(t)
	write(theirs, must(c.read(t, 2)))
	write(archive, must(repotest.ReadWAL(t.Context(), r)))
	t.Setenv("WALG_CONFIG_PATH", config)
	sameRecovery(t, pg, theirs, pgserver.RestoreCommand(archive), info, must(r.Open(t.Context(), info.Label)).Tablespaces()[0], "--repo", s3.URL("pg"))
}

func write(dir string, files repotest.Files) {
	for name, content := range files {
		path := filepath.Join(dir, name)
		if content == repotest.Directory {
			must(0, os.MkdirAll(path, 0o700))
		} else {
			must(0, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o644)))
		}
	}
}

func TestDamagedObjects(t *testing.T) {
	c := copyFixture(t)
	objects := []string{c.object(0, "/tar*/part_002*"), c.object(0, "/tar*/pg_control*"), c.object(1, "/tar*/part*"), c.object(1, "/tar*/backup_label*"), c.object(1, "/files*"), c.object(0, "_backup*")}
	for _, object := range objects {
		for harm, change := range repotest.Harms {
			t.Run(harm+" "+filepath.Base(object), func(t *testing.T) {
				repotest.Alter(t, object, change)
				if _, err := c.read(t, 1); err == nil && harm == "flip" { // in a value that nothing uses
					c.wantSound(t, 1)
				} else {
					repotest.WantDamage(t, err, "base_")
				}
			})
		}
	}
	// These have no checksum, but a cut shows.
	for _, backup := range []int{2, 3} {
		t.Run("cut "+filepath.Base(c.object(backup, "/tar*/part*")), func(t *testing.T) {
			repotest.Alter(t, c.object(backup, "/tar*/part*"), repotest.Harms["cut"])
			_, err := c.read(t, backup)
			repotest.WantDamage(t, err, "")
		})
	}
}

// The JSON has no checksum.
func TestAlteredLists(t *testing.T) {
	c := copyFixture(t)
	for _, test := range []struct {
		backup                  int
		object, old, new, words string
	}{
		{1, "/files*", `"IsIncremented":true`, `"IsIncrementex":true`, "does not say how"},
		{1, "/files*", `"/global/pg_filenode.map"`, `"/global/pg_filenode.mop"`, "lacks global/pg_filenode.mop"},
		{1, "/files*", `"/global/pg_filenode.map"`, `"/../1262"`, "not a plain path"},
		{1, "/files*", `"Files"`, `"Filez"`, "no list of files"},
		{1, "_backup*", `"DeltaFrom"`, `"DeltaFrum"`, "whether the backup is a delta"},
		{1, "_backup*", `"DeltaLSN":`, `"DeltaLSN":1`, "was not made from"},
		{1, "_backup*", `"DeltaFrom":"` + c.labels[0], `"DeltaFrom":"` + c.labels[1], "was not made from"},
		{1, "_backup*", `/far é"`, `/fur é"`, "tablespace_map in"},
		{0, "_backup*", `{"LSN":`, `{"LSN":1,"x":`, "backup_label in"},
		{0, "/files*", `"IsSkipped":false,"MTime"`, `"IsSkipped":false,"MTime"}`, "cannot be decoded"},
	} {
		t.Run(test.words, func(t *testing.T) {
			replace(t, c.object(test.backup, test.object), test.old, test.new)
			_, err := c.read(t, test.backup)
			repotest.WantDamage(t, err, test.words)
		})
	}
}

func TestMissingParent(t *testing.T) {
	c := copyFixture(t)
	must(0, os.Remove(c.object(1, "_backup*")))
	infos := must(open(t, c.dir).Backups(t.Context()))
	if len(infos) != 3 || infos[0].Problem != nil {
		t.Fatalf("got %+v", infos)
	}
	for _, info := range infos[1:] {
		repotest.WantDamage(t, info.Problem, c.labels[1]+", which is missing")
	}
	_, err := c.read(t, 1)
	wantKind(t, err, failure.NoBackup, "no finished backup")
}

func TestWithoutAList(t *testing.T) {
	c := copyFixture(t)
	replace(t, c.object(0, "_backup*"), `{"LSN"`, `{"FilesMetadataDisabled":true,"LSN"`)
	must(0, os.Remove(c.object(0, "/files*")))
	c.wantSound(t, 0)
	must(0, os.Remove(c.object(0, "/tar*/part_002*")))
	_, err := c.read(t, 0)
	repotest.WantDamage(t, err, "a tar is missing")
}

func TestOldSentinel(t *testing.T) {
	c := copyFixture(t)
	want := must(open(t, c.dir).Backups(t.Context()))[1]
	var old map[string]json.RawMessage
	for _, object := range []string{"_backup*", "/files*"} {
		must(0, json.Unmarshal(must(os.ReadFile(c.object(1, object))), &old))
	}
	old["DeltaFromLSN"] = old["DeltaLSN"]
	for _, key := range []string{"DeltaLSN", "Version", "StartTime", "FinishTime"} {
		delete(old, key)
	}
	must(0, errors.Join(os.WriteFile(c.object(1, "_backup*"), must(json.Marshal(old)), 0o644), os.Remove(c.object(1, "/files*"))))
	if got := must(open(t, c.dir).Backups(t.Context()))[1]; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	c.wantSound(t, 1)
}

func TestOtherForms(t *testing.T) {
	c := copyFixture(t)
	part := c.object(3, "/tar*/part*")
	must(0, os.Rename(part, strings.TrimSuffix(part, "lzma")+"lzo"))
	must(0, os.WriteFile(c.dir+"/"+backupsFolder+"/base_000000010000000000000002_00000040"+sentinelSuffix, []byte("{}"), 0o644))
	const segment = "000000020000000000000099"
	for _, suffix := range []string{".lzo", ".json", "_delta.lz4", ".00000028.backup.lz4", ".partial.zst", ".br"} {
		must(0, os.WriteFile(c.dir+"/"+walFolder+"/"+segment+suffix, nil, 0o644))
	}
	r := open(t, c.dir)
	infos := must(r.Backups(t.Context()))
	wantKind(t, infos[3].Problem, failure.Unsupported, "lzo")
	wantKind(t, infos[4].Problem, failure.Unsupported, "WAL-E")

	files := must(must(r.Archive(t.Context(), 0)).List(t.Context(), segment[8:]))
	var got []string
	for _, f := range files[1:] {
		got = append(got, f.Object[len(segment):])
	}
	if files[0].Name != "00000002.history" || !slices.Equal(got, []string{".br", ".partial.zst", ".lzo"}) || !files[1].Unchecked || !files[2].Partial {
		t.Fatalf("got %+v", files)
	}
	wantKind(t, files[3].Problem, failure.Unsupported, "--restore-command")
}

func readObject(t *testing.T, path string) (string, error) {
	o := object{store: repotest.Folder(t, filepath.Dir(path)), name: filepath.Base(path), codec: must(codecFor("", filepath.Ext(path), ""))}
	in, err := o.open(t.Context(), newKeys(settings{}))
	if err != nil {
		return "", err
	}
	defer in.Close()
	data, err := io.ReadAll(in)
	return string(data), err
}

func TestCiphers(t *testing.T) {
	for name, settings := range map[string][]string{"openpgp": pgpSettings, "libsodium": {"WALG_LIBSODIUM_KEY=" + sodiumKey}} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(0, os.CopyFS(dir, os.DirFS("testdata/"+name)))
			_, err := repotest.ReadWAL(t.Context(), open(t, dir))
			wantKind(t, err, failure.Configuration, "are encrypted")
			t.Setenv("WALG_LIBSODIUM_KEY", strings.ToUpper(sodiumKey))
			_, err = repotest.ReadWAL(t.Context(), open(t, dir))
			wantKind(t, err, failure.Configuration, "does not open")

			setenv(t, settings...)
			r := open(t, dir)
			got, want := digests(must(repotest.ReadWAL(t.Context(), r))), restoredByTheTool(walFolder)
			for name, digest := range got {
				if digest != want[name] || len(got) != 2 {
					t.Errorf("%s, one of %d, differs", name, len(got))
				}
			}
			harms := map[string]func([]byte) []byte{
				"flip":                func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
				"flip the last byte":  func(data []byte) []byte { data[len(data)-1] ^= 1; return data },
				"cut the last byte":   func(data []byte) []byte { return data[:len(data)-1] },
				"cut at a chunk":      func(data []byte) []byte { return data[:min(len(data)/2, sodiumHeader+sodiumData+sodiumOverhead)] },
				"cut after the start": func(data []byte) []byte { return data[:sodiumHeader] },
				"empty":               func([]byte) []byte { return []byte{} },
			}
			for _, object := range must(filepath.Glob(dir + "/" + walFolder + "/*")) {
				for harm, change := range harms {
					t.Run(harm+" "+filepath.Base(object), func(t *testing.T) {
						repotest.Alter(t, object, change)
						_, err := repotest.ReadWAL(t.Context(), r)
						repotest.WantDamage(t, err, object)
					})
				}
			}
		})
	}
}

// The cipher's checksum, at the very end, has to be reached through every codec.
func TestEncryptedBackup(t *testing.T) {
	c := copyFixture(t)
	ring := must(openpgp.ReadArmoredKeyRing(bytes.NewReader(must(os.ReadFile("testdata/key.asc")))))
	for _, tar := range must(filepath.Glob(c.dir + "/*/*/tar*/*")) {
		var out bytes.Buffer
		w := must(openpgp.Encrypt(&out, ring, nil, nil, nil))
		must(w.Write(must(os.ReadFile(tar))))
		must(0, errors.Join(w.Close(), os.WriteFile(tar, out.Bytes(), 0o644)))
	}
	_, err := c.read(t, 3)
	wantKind(t, err, failure.Configuration, "are encrypted")
	setenv(t, pgpSettings...)
	c.wantSound(t, 3)
	for backup := range c.labels {
		t.Run(c.labels[backup], func(t *testing.T) {
			repotest.Alter(t, c.object(backup, "/tar*/pg_control*"), func(data []byte) []byte { data[len(data)-1] ^= 1; return data })
			_, err := c.read(t, backup)
			repotest.WantDamage(t, err, "pg_control.tar")
		})
	}
}

type failingReader struct{ err error }

func (f failingReader) Read([]byte) (int, error) { return 0, f.err }

// A connection that breaks under a cipher or a codec is neither damage nor the end.
func TestUnreachableIsNotDamage(t *testing.T) {
	broken := &blob.AccessError{Place: "there", Err: errors.New("the connection broke")}
	try := func(t *testing.T, path string) {
		data, k := must(os.ReadFile(path)), newKeys(settings{})
		for _, length := range []int{0, 3, len(data) / 2, len(data) - 1} {
			in, err := io.MultiReader(bytes.NewReader(data[:length]), failingReader{broken}), error(nil)
			if k.inUse() {
				in, err = k.decrypt(in)
			}
			if err == nil {
				in, err = must(codecFor("", filepath.Ext(path), "")).OpenWhole(in)
			}
			if err == nil {
				_, err = io.Copy(io.Discard, in)
			}
			if repo.Blame(path, err) != error(broken) {
				t.Errorf("%s after %d bytes: got %v", path, length, err)
			}
		}
	}
	for _, path := range must(filepath.Glob(fixture + "/*/*/tar*/pg_control*")) {
		try(t, path)
	}
	t.Setenv("WALG_LIBSODIUM_KEY", sodiumKey)
	try(t, must(filepath.Glob("testdata/libsodium/*/*"))[1])
	setenv(t, pgpSettings...)
	try(t, must(filepath.Glob("testdata/openpgp/*/*"))[1])
}

// A history file has no length or checksum of its own to show a cut.
func TestEveryCutShows(t *testing.T) {
	for _, path := range must(filepath.Glob(fixture + "/*/*/tar*/backup_label*")) {
		data, cut := must(os.ReadFile(path)), filepath.Join(t.TempDir(), filepath.Base(path))
		want := must(readObject(t, path))
		for _, length := range []int{0, 1, 4, 7, 11, 13, 18, len(data) / 2, len(data) - 8, len(data) - 4, len(data) - 1} {
			must(0, os.WriteFile(cut, data[:length], 0o644))
			if got, err := readObject(t, cut); err == nil && got != want {
				t.Errorf("%d bytes of %s give %d of %d, and no error", length, filepath.Base(path), len(got), len(want))
			}
		}
	}
}
