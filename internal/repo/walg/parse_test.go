package walg

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/overlay"
	"github.com/pgahead/pgahead/page"
)

func increment(pages uint64, blocks ...uint32) []byte {
	head := binary.LittleEndian.AppendUint64([]byte(incrementMagic), pages*page.Size)
	return must(binary.Append(binary.LittleEndian.AppendUint32(head, uint32(len(blocks))), binary.LittleEndian, blocks))
}

func TestIncrement(t *testing.T) {
	// The file grew while it was read.
	if p := must(readIncrement(bytes.NewReader(increment(2, 1, 4)), 0)); p.Size != 5*page.Size || p.Keep != 2*page.Size || !slices.Equal(p.Blocks, []uint32{1, 4}) {
		t.Errorf("got %+v", p)
	}
	for _, bad := range [][]byte{increment(maxBlocks + 1), increment(1, maxBlocks), increment(2, 1)[:19], append([]byte("wi2"), increment(1)[3:]...)} {
		if p, err := readIncrement(bytes.NewReader(bad), 0); err == nil {
			t.Errorf("%x gives %+v", bad, p)
		}
	}
}

func FuzzIncrement(f *testing.F) {
	f.Add(increment(2, 1, 4))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := readIncrement(bytes.NewReader(data), 0); err == nil && (p.Keep < 0 || p.Keep > p.Size || p.Size > maxBlocks*page.Size) {
			t.Errorf("got %+v", p)
		}
	})
}

func FuzzSentinel(f *testing.F) {
	for _, path := range must(filepath.Glob(fixture + "/*/*" + sentinelSuffix)) {
		f.Add(strings.TrimSuffix(filepath.Base(path), sentinelSuffix), must(os.ReadFile(path)))
	}
	f.Fuzz(func(t *testing.T, label string, data []byte) {
		if s, err := parseSentinel(label, data); err == nil && (s.End < s.Start || s.Parent != "" && (s.depth < 1 || s.list != listed && s.list != embedded)) {
			t.Errorf("got %+v", s)
		}
	})
}

func FuzzList(f *testing.F) {
	f.Add(`{"LSN":[1],"Files":{"/PG_VERSION":{"IsIncremented":false,"IsSkipped":false},"/base/1/2":{"IsIncremented":true,"IsSkipped":false}}}`, true)
	f.Fuzz(func(t *testing.T, text string, isDelta bool) {
		list, _ := parseList("", strings.NewReader(text), isDelta)
		for path, role := range list {
			if repo.CheckPath("", path) != nil || role != overlay.Whole && !isDelta {
				t.Errorf("got %q as %d", path, role)
			}
		}
	})
}

func FuzzConfig(f *testing.F) {
	f.Add(".json", `{"a": 1, "B": {"c": null}}`)
	f.Add(".yaml", "a: &x [1]\nb: *x")
	f.Add(".env", "export a=\"$b\"\nc='d' # e")
	f.Fuzz(func(t *testing.T, suffix, text string) {
		file, _ := parseConfig(suffix, []byte(text))
		for name := range file {
			if name != strings.ToUpper(name) {
				t.Errorf("got the name %q", name)
			}
		}
	})
}

// Nothing but the object that WAL-G wrote may be read to its end.
func FuzzSecretStream(f *testing.F) {
	sound := must(os.ReadFile(must(filepath.Glob("testdata/libsodium/*/*.history*"))[0]))
	decrypt := must(loadSodium(settings{}, sodiumKey))
	f.Add(sound)
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decrypt(bytes.NewReader(data))
		if err == nil {
			_, err = io.Copy(io.Discard, r)
		}
		if (err == nil) != bytes.Equal(data, sound) {
			t.Errorf("got %v", err)
		}
	})
}
