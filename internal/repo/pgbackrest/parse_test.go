package pgbackrest

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/sys/failure"
)

// sealed gives a list the checksum that it needs to get as far as its meaning.
func sealed(text string) io.Reader {
	l := list{sum: sha1.New(), visit: func(string, []byte, []byte) error { return nil }}
	for line := range strings.SplitSeq(text, "\n") {
		l.line([]byte(line))
	}
	io.WriteString(l.sum, "}}")
	return strings.NewReader(text + "\n[backrest]\nbackrest-checksum=\"" + hex.EncodeToString(l.sum.Sum(nil)) + "\"\n")
}

const (
	someSum      = `"checksum":"1111111111111111111111111111111111111111"`
	someManifest = `[backrest]
backrest-format=5
[backup]
backup-label="20260101-000000F"
backup-timestamp-stop=1
[backup:target]
pg_data={"path":"/srv/data"}
pg_tblspc/7={"path":"../../space"}
[target:file]
pg_tblspc/7/a={"bi":1,"bim":9,"repo-size":99,"size":1,` + someSum + `}
`
	someInfo = `[backrest]
backrest-format=5
[db:history]
1={"db-system-id":18446744073709551615,"db-version":"18"}
[backup:current]
20260101-000000F={"backup-lsn-start":"0/28","db-id":1}
`
)

func TestManifestRefused(t *testing.T) {
	m, err := parseManifest("manifest", sealed(someManifest))
	if must(t, err); m.tablespaces[0].Path != "/srv/space" {
		t.Errorf("a relative tablespace is at %s", m.tablespaces[0].Path)
	}
	for lines, words := range map[string]string{
		`pg_data/../x={"size":0}`:                                "not a plain path",
		`pg_data//etc/x={"size":0}`:                              "not a plain path",
		`pg_tblspc/7/../../../x={"size":0}`:                      "not a plain path",
		"[target:path]\npg_tblspc/../x={}":                       "not a plain path",
		`/etc/x={"size":0}`:                                      "neither",
		`pg_tblspc/8/a={"size":0}`:                               "list of tablespaces",
		`pg_tblspc/7={"size":0}`:                                 "list of tablespaces",
		`pg_data/pg_tblspc/7/b={"size":0}`:                       "list of tablespaces",
		`pg_tblspc/7/a={"size":0}`:                               "twice",
		`pg_data/a={"size":0,"reference":"../../x"}`:             "not a backup's label",
		"[backup]\nbackup-reference=\"20260101-000000F/..\"":     "not a backup's label",
		"[backup]\nbackup-timestamp-stop=0":                      "before the backup ended",
		"[backup:target]\npg_tblspc/..={\"path\":\"/x\"}":        "not a tablespace",
		`pg_data/a={}`:                                           "impossible size",
		`pg_data/a={"size":9223372036854775807}`:                 "impossible size",
		`pg_data/a={"size":1}`:                                   "no checksum",
		`pg_data/a={"size":9,"bim":1,` + someSum + `}`:           "impossible blocks",
		`pg_data/a={"size":9,"bi":9999,"bim":1,` + someSum + `}`: "limit",
	} {
		_, err := parseManifest("manifest", sealed(someManifest+lines))
		wantError(t, err, words)
	}
}

func TestInfoRefused(t *testing.T) {
	for lines, words := range map[string]string{
		`../x={}`: "not a backup's label",
		`20260101-000000F_20260101-000001I={"backup-prior":"/x"}`: "not a backup's label",
		"[db:history]\n2={\"db-version\":\"../..\"}":              "not a version",
		"[cipher]\ncipher-pass={\"0\":{\"key\":\"sesame\"}}":      "unknown digest",
	} {
		_, err := parseInfo(sealed(someInfo + lines))
		wantError(t, err, words)
	}
	for _, format := range []string{"4", "7"} {
		_, err := parseInfo(sealed(strings.Replace(someInfo, "=5", "="+format, 1)))
		if wantError(t, explain("backup.info", err), "format "+format); failure.KindOf(explain("", err)) != failure.Unsupported {
			t.Errorf("%v is of the wrong kind", err)
		}
	}
	altered, _ := io.ReadAll(sealed(someInfo))
	_, err := parseInfo(bytes.NewReader(bytes.Replace(altered, []byte("0/28"), []byte("0/29"), 1)))
	wantError(t, err, "checksum")
	if _, err := scanList(sealed(someManifest), 100, func(string, []byte, []byte) error { return nil }); !errors.Is(err, errPastLimit) {
		t.Errorf("past the limit: %v", err)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(someManifest)
	f.Add(someManifest + "pg_data/\xff={\"size\":0}")
	within := func(name string) bool { return filepath.IsLocal(name) && filepath.Clean(name) == name }
	f.Fuzz(func(t *testing.T, text string) {
		m, err := parseManifest("manifest", sealed(text))
		if err != nil {
			return
		}
		b := &backupSet{manifest: m}
		for _, e := range m.entries {
			if x := b.extent(&e); !within(e.path) || !within(x.object) || x.offset < 0 || e.size < 0 || e.mode&^(fs.ModePerm|fs.ModeDir) != 0 {
				t.Errorf("%+v is at %+v", e, x)
			}
		}
	})
}

func FuzzInfo(f *testing.F) {
	f.Add(someInfo)
	f.Fuzz(func(t *testing.T, text string) {
		i, err := parseInfo(sealed(text))
		if err != nil {
			return
		}
		for _, b := range i.backups {
			if label := (&repository{backupInfo: i}).describe(b).Label; strings.ContainsAny(label, "./") {
				t.Errorf("the label %q", label)
			}
		}
	})
}

func FuzzBlockMap(f *testing.F) {
	// Three blocks, of which a newer backup has the second.
	seed := []byte{0, 0, 10<<3 | 7, 3 << 1, 0, 'a', 1 << 3, 1, 'b', 7, 1, 1, 'c'}
	file := func(size uint16) *entry { return &entry{size: int64(size), blockSize: 4, blockSumSize: 1} }
	if m, err := parseBlockMap(seed, file(12), 2); err != nil || len(m.supers) != 2 || m.runs[2].from != 8 {
		f.Fatalf("got %+v, %v", m, err)
	}
	f.Add(seed, uint16(12))
	f.Fuzz(func(t *testing.T, data []byte, size uint16) {
		m, err := parseBlockMap(data, file(size), 2)
		if err != nil {
			return
		}
		var total int64
		for i, r := range m.runs {
			s := m.supers[r.super]
			if total += r.bytes; r.bytes <= 0 || r.from < 0 || r.from+r.bytes > s.plain || i > s.lastRun || s.reference > 1 || int64(len(r.sums)) != (r.bytes+3)/4 {
				t.Errorf("the run %+v of %+v", r, s)
			}
		}
		if total != int64(size) {
			t.Errorf("%d bytes, want %d", total, size)
		}
	})
}

func FuzzDecrypt(f *testing.F) {
	for _, header := range []string{"Salted__", "PGBR006_", "PGBR006K\x011"} {
		f.Add([]byte(header+strings.Repeat("x", 40)), false)
	}
	keys := keyring{"0": {pass: "a"}, "1": {"b", sha1.New}}
	f.Fuzz(func(t *testing.T, stored []byte, raw bool) {
		r, err := keys.decrypt(bytes.NewReader(stored), raw)
		if err != nil {
			return
		}
		defer r.Close()
		if plain, _ := io.ReadAll(r); len(plain) >= len(stored)-saltSize && len(plain) > 0 {
			t.Errorf("%d bytes from %d", len(plain), len(stored))
		}
	})
}

func FuzzWALName(f *testing.F) {
	f.Add("000000010000000000000002.partial-" + strings.Repeat("a", 40) + ".gz")
	f.Fuzz(func(t *testing.T, name string) {
		if w, ok := parseWALName(name); ok && (strings.Contains(name, "/") || isHistory(name) != (w.sum == digest{})) {
			t.Errorf("%q is %+v", name, w)
		}
	})
}
