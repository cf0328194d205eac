package barman

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
)

// promise is a line of xlog.db: a name, the stored size, a time, and in later versions
// the compression and the encryption.
type promise struct {
	size                    int64
	compression, encryption string
}

// readIndex returns xlog.db by file name. Barman can do without it, and so can this.
func (a *archive) readIndex(ctx context.Context, from string) (map[string]promise, error) {
	name, err := a.indexName(ctx)
	if name == "" || err != nil {
		return nil, err
	}
	r, err := a.index.Open(ctx, name, 0, blob.ToEnd)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer r.Close()
	promised, err := parseIndex(r, from)
	if err == bufio.ErrTooLong || err == errLongIndex {
		err = repo.Damaged(a.index.Locate(name), "is past the limit for a line or for their number: run barman rebuild-xlogdb")
	}
	return promised, err
}

// indexName allows for a copy or a mount whose folder does not bear the server's name. A
// folder apart from the WAL may have the indexes of other servers.
func (a *archive) indexName(ctx context.Context) (string, error) {
	objects, err := a.index.List(ctx, "")
	objects = slices.DeleteFunc(objects, func(o blob.Object) bool { return !strings.HasSuffix(o.Name, "xlog.db") })
	for _, name := range []string{a.server + "-xlog.db", "xlog.db"} {
		if slices.ContainsFunc(objects, func(o blob.Object) bool { return o.Name == name }) {
			return name, nil
		}
	}
	if len(objects) == 1 && a.index.Locate("") == a.String() {
		return objects[0].Name, nil
	}
	return "", err
}

var errLongIndex = errors.New("too many lines")

// parseIndex passes over a line that it cannot read, such as one still being written.
func parseIndex(r io.Reader, from string) (map[string]promise, error) {
	promised := map[string]promise{}
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), 64<<10)
	for count := 0; lines.Scan(); count++ {
		if count == repo.MaxFiles {
			return nil, errLongIndex
		}
		words := strings.Fields(lines.Text())
		if len(words) < 3 || len(words[0]) == 24 && words[0][8:] < from {
			continue
		}
		m := walName.FindStringSubmatch(words[0])
		if size, err := strconv.ParseInt(words[1], 10, 64); err == nil && m != nil && m[3] == "" && isWanted(m[1], from) {
			words = append(words, "None", "None")
			promised[words[0]] = promise{size, words[3], words[4]}
		}
	}
	return promised, lines.Err()
}

// holdTo adds what the index knows, so that a lost segment is not taken for the end.
func (a *archive) holdTo(promised map[string]promise, files []repo.WALFile) []repo.WALFile {
	for i := range files {
		f := &files[i]
		name := f.Name
		if f.Partial {
			name += ".partial"
		}
		p, ok := promised[name]
		if !ok || !strings.HasPrefix(f.Object, wals+"/") || f.Problem != nil {
			continue
		}
		delete(promised, name)
		// A segment's own length shows a cut, even if someone has compressed it since.
		if path.Ext(name) == ".history" && f.StoredBytes < p.size {
			f.Problem = repo.Damaged(f.Place, "holds %d bytes, and xlog.db says %d", f.StoredBytes, p.size)
		} else if p.encryption == "gpg" {
			f.Problem = errEncrypted(f.Place, p.encryption)
		}
		if slices.Contains([]string{"gzip", "pigz", "pygzip", "bzip2", "pybzip2", "xz", "snappy"}, p.compression) {
			f.Unchecked = false
		} else if p.compression == "custom" {
			a.custom.Store(true)
		}
	}
	for name := range promised {
		f, _ := a.describe(wals, archived(name), blob.Object{Name: name})
		f.Problem = repo.Damaged(f.Place, "is missing, though xlog.db lists it")
		files = append(files, f)
	}
	return files
}
