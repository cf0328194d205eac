package verify

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
)

const manifestFile = "backup_manifest"

// manifest is pg_basebackup's list of files, by path.
type manifest map[string]*manifestEntry

type manifestEntry struct {
	Path      string
	Algorithm string `json:"Checksum-Algorithm"`
	Checksum  string

	compared, differs bool
}

var algorithms = map[string]func() hash.Hash{
	"CRC32C": func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) },
	"SHA224": sha256.New224, "SHA256": sha256.New, "SHA384": sha512.New384, "SHA512": sha512.New,
}

// changedSinceBackup reports whether a file differs from what the backup took.
func (w *witnesses) changedSinceBackup(ctx context.Context, f *datadir.File) (bool, error) {
	if w.result.State != Backup {
		return false, nil
	}
	if w.manifest == nil {
		var err error
		if w.manifest, err = w.readManifest(ctx); err != nil {
			w.manifest = manifest{}
			if !errors.Is(err, fs.ErrNotExist) {
				w.warnf("zero pages are judged without %s, which cannot be read: %v", manifestFile, err)
			}
		}
	}
	differs, err := w.differs(ctx, w.manifest[f.Path])
	if err != nil && ctx.Err() == nil {
		w.warnf("%s cannot be compared with %s: %v", f.Path, manifestFile, err)
	}
	return differs, ctx.Err()
}

// readManifest returns no entries if the manifest no longer describes the
// directory: recovery has begun, or it was left by an earlier backup.
func (c *checker) readManifest(ctx context.Context) (manifest, error) {
	data, err := os.ReadFile(c.dir.Join(manifestFile))
	if err != nil {
		return nil, err
	}
	var parsed struct{ Files []*manifestEntry }
	if err := json.Unmarshal(data, &parsed); err != nil {
		return nil, err
	}
	m := manifest{}
	for _, entry := range parsed.Files {
		if entry != nil {
			m[entry.Path] = entry
		}
	}
	if moved, err := c.differs(ctx, m[control.Path]); moved || err != nil {
		return manifest{}, err
	}
	return m, nil
}

func (c *checker) differs(ctx context.Context, e *manifestEntry) (bool, error) {
	if e == nil || algorithms[e.Algorithm] == nil {
		return false, nil
	} else if e.compared {
		return e.differs, nil
	}
	e.compared = true
	sum, err := c.sum(ctx, e.Path, algorithms[e.Algorithm]())
	if e.Algorithm == "CRC32C" {
		slices.Reverse(sum) // it is stored in the machine's byte order
	}
	e.differs = err == nil && !strings.EqualFold(hex.EncodeToString(sum), e.Checksum)
	return e.differs, err
}

// sum reads through the engine, which keeps to the limits on I/O.
func (c *checker) sum(ctx context.Context, path string, h hash.Hash) ([]byte, error) {
	file, err := c.Engine.Open(c.dir.Join(path), os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	buffer := make([]byte, c.Engine.CombineLimit())
	for offset := int64(0); ; offset += int64(len(buffer)) {
		n, err := file.ReadAt(ctx, buffer, offset)
		if h.Write(buffer[:n]); err == io.EOF {
			return h.Sum(nil), nil
		} else if err != nil {
			return nil, err
		}
	}
}
