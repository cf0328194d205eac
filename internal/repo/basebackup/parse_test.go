package basebackup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
)

func sealed(version int, files string) string {
	body := fmt.Sprintf(`{ "PostgreSQL-Backup-Manifest-Version": %d,
"System-Identifier": 18446744073709551615,
"Files": [
%s
],
"WAL-Ranges": [ { "Timeline": 2, "Start-LSN": "0/30", "End-LSN": "1/40" }, { "Timeline": 1, "Start-LSN": "0/20", "End-LSN": "0/30" } ],
`, version, files)
	return fmt.Sprintf("%s\"Manifest-Checksum\": \"%x\"}\n", body, sha256.Sum256([]byte(body)))
}

const twoFiles = `{ "Path": "a/b", "Size": 3, "Checksum-Algorithm": "CRC32C", "Checksum": "b73f4b36" },
{ "Encoded-Path": "ff41", "Size": 4 }`

func parse(r io.Reader) (manifest, map[string]listing, error) {
	files := map[string]listing{}
	m, err := parseManifest("it", r, func(path, _ string, l listing) { files[path] = l })
	return m, files, err
}

func TestManifest(t *testing.T) {
	m, files, err := parse(iotest.OneByteReader(strings.NewReader(sealed(2, twoFiles))))
	if err != nil || m != (manifest{1<<64 - 1, 1<<32 | 0x40, 7}) || files["\xffA"].size != 4 {
		t.Fatalf("got %+v, %v and %v", m, files, err)
	}
	must(io.ReadAll(files["a/b"].verified("a/b", strings.NewReader("abc"))))
	if _, _, err := parse(strings.NewReader(sealed(3, ""))); failure.KindOf(err) != failure.Unsupported {
		t.Errorf("version 3 gives %v", err)
	}
}

func TestBadManifests(t *testing.T) {
	for files, words := range map[string]string{
		`{ "Path": "../a" }`:                                              "not a plain path",
		`{ "Path": "/a" }`:                                                "not a plain path",
		`{ "Encoded-Path": "2e2e2f61" }`:                                  "not a plain path",
		`{ "Encoded-Path": "6100" }`:                                      "not a plain path",
		`{ "Path": "a", "Size": -1 }`:                                     "no valid size",
		`{ "Path": "a", "Checksum": "00" }`:                               "no valid size",
		`{ "Path": "a", "Checksum-Algorithm": "MD5" }`:                    "no valid size",
		`{ "Path": "` + strings.Repeat("a", 4*maxValue) + `", "Size": 1}`: "past the limit",
	} {
		_, _, err := parse(strings.NewReader(sealed(2, files)))
		repotest.WantDamage(t, err, words)
	}
	good := sealed(2, twoFiles)
	for i := range len(good) - 1 {
		flipped := []byte(good)
		flipped[i] ^= 1
		for _, text := range []string{good[:i], string(flipped)} {
			_, _, err := parse(strings.NewReader(text))
			repotest.WantDamage(t, err, "it ")
		}
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(twoFiles)
	f.Fuzz(func(t *testing.T, text string) {
		for _, text := range []string{text, sealed(2, text)} {
			_, files, _ := parse(strings.NewReader(text))
			for path, l := range files {
				if !filepath.IsLocal(path) || l.size < 0 {
					t.Errorf("got %q of %d bytes", path, l.size)
				}
			}
		}
	})
}

func FuzzIncrementalHeader(f *testing.F) {
	for _, words := range [][]uint32{{0, 5}, {2, 1, 3, 9}, {1, 0, maxBlocks}, {1 << 31, 0}, {0, maxBlocks + 1}} {
		f.Add(must(binary.Append(nil, binary.LittleEndian, append([]uint32{incrementalMagic}, words...))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = append(data, make([]byte, page.Size)...)
		r := bytes.NewReader(data)
		p, err := readPatch(r)
		if length := len(data) - r.Len(); err == nil && (p.Size > maxBlocks*page.Size || p.Keep > p.Size || length != 12 && length%page.Size != 0) {
			t.Errorf("got %+v from %d bytes", p, length)
		}
	})
}

func FuzzLabel(f *testing.F) {
	f.Add("START WAL LOCATION: 0/2000028 (file 000000010000000000000002)\nCHECKPOINT LOCATION: 0/2000080\nSTART TIME: 2025-03-01 12:00:00 +0530\n" +
		"INCREMENTAL FROM LSN: 0/1000028\nINCREMENTAL FROM TLI: 1\n")
	f.Fuzz(func(t *testing.T, label string) {
		d := &Dir{store: repotest.Folder(t, "."), Label: []byte(label)}
		if err := d.parseLabel(t.Context()); err != nil {
			repotest.WantDamage(t, err, "backup_label")
		} else if d.Info.Timeline == 0 {
			t.Errorf("got %+v", d.Info)
		}
	})
}

func TestStartTimes(t *testing.T) {
	for zone, want := range map[string]string{"UTC": "12:00", "-03": "15:00", "+0530": "06:30", "CST": "00:00", "CET": "00:00"} {
		if got := unambiguousTime("2026-03-01 12:00:00", zone); got.Format("15:04") != want || got.Location() != time.UTC {
			t.Errorf("noon in %s is %v", zone, got)
		}
	}
}
