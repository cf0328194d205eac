package basebackup

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

const (
	manifestFile = "backup_manifest"
	// maxValue bounds any one value in a manifest, such as a file's entry.
	maxValue = 1 << 20
)

// manifest is what backup_manifest says of the backup as a whole.
type manifest struct {
	systemID uint64 // from version 2 on
	end      wal.LSN
	bytes    int64
}

// listing is what backup_manifest says of a file.
type listing struct {
	size      int64
	algorithm func() hash.Hash // nil if there is no checksum
	checksum  []byte
}

// parseManifest streams a manifest. What it gives to each counts only if it succeeds.
func parseManifest(place string, r io.Reader, each func(path, modified string, l listing)) (manifest, error) {
	in := &manifestInput{r: r, hash: sha256.New()}
	p := manifestParser{Decoder: json.NewDecoder(in), place: place, each: each}
	in.parsed = p.InputOffset
	err := p.parse()
	switch {
	case err == io.EOF:
		err = io.ErrUnexpectedEOF
	case err != nil:
	case p.checksum != in.checksum():
		err = repo.Damaged(place, "does not match its own checksum")
	case p.version != 1 && p.version != 2:
		return manifest{}, failure.Unsupported.Errorf("%s has version %d, and pgahead reads versions 1 and 2: use a newer pgahead", place, p.version)
	}
	return p.manifest, repo.Blame(place, err)
}

type manifestParser struct {
	*json.Decoder
	manifest
	place    string
	each     func(path, modified string, l listing)
	version  int
	checksum string
}

func (p *manifestParser) expect(want json.Delim) error {
	got, err := p.Token()
	if err == nil && got != want {
		return fmt.Errorf("%.40q stands where %v should", fmt.Sprint(got), want)
	}
	return err
}

func (p *manifestParser) parse() error {
	if err := p.expect('{'); err != nil {
		return err
	}
	for p.More() {
		key, err := p.Token()
		if err == nil {
			err = p.field(key)
		}
		if err != nil {
			return err
		}
	}
	if err := p.expect('}'); err != nil {
		return err
	}
	_, err := p.Token()
	switch err {
	case io.EOF:
		return nil
	case nil:
		return errors.New("more follows its end")
	}
	return err
}

func (p *manifestParser) field(key json.Token) error {
	switch key {
	case "PostgreSQL-Backup-Manifest-Version":
		return p.Decode(&p.version)
	case "System-Identifier":
		return p.Decode(&p.systemID)
	case "Manifest-Checksum":
		return p.Decode(&p.checksum)
	case "Files":
		return p.files()
	case "WAL-Ranges":
		var ranges []struct {
			End wal.LSN `json:"End-LSN"`
		}
		err := p.Decode(&ranges)
		for _, r := range ranges {
			p.end = max(p.end, r.End)
		}
		return err
	}
	return p.Decode(new(json.RawMessage))
}

func (p *manifestParser) files() error {
	if err := p.expect('['); err != nil {
		return err
	}
	for count := 0; p.More(); count++ {
		if count == repo.MaxFiles {
			return repo.Damaged(p.place, "lists more than the limit of %d files", repo.MaxFiles)
		}
		if err := p.file(); err != nil {
			return err
		}
	}
	return p.expect(']')
}

func (p *manifestParser) file() error {
	var f struct {
		Path, Checksum string
		Size           int64
		EncodedPath    string `json:"Encoded-Path"`
		Modified       string `json:"Last-Modified"`
		Algorithm      string `json:"Checksum-Algorithm"`
	}
	if err := p.Decode(&f); err != nil {
		return err
	}
	if f.EncodedPath != "" {
		path, err := hex.DecodeString(f.EncodedPath)
		if err != nil {
			return err
		}
		f.Path = string(path)
	}
	if err := repo.CheckPath(p.place, f.Path); err != nil {
		return err
	}
	algorithm, known := algorithms[f.Algorithm]
	checksum, err := hex.DecodeString(f.Checksum)
	if !known || err != nil || f.Size < 0 || (algorithm == nil) != (len(checksum) == 0) {
		return repo.Damaged(p.place, "has no valid size and checksum for %q", f.Path)
	}
	p.bytes += f.Size
	p.each(f.Path, f.Modified, listing{f.Size, algorithm, checksum})
	return nil
}

// manifestInput holds a manifest to the limits, and hashes all of it but the last line,
// which has the checksum.
type manifestInput struct {
	r      io.Reader
	parsed func() int64
	read   int64
	hash   hash.Hash
	line   []byte // the last so far
}

func (in *manifestInput) Read(p []byte) (int, error) {
	if in.read > repo.MaxManifestSize || in.read-in.parsed() > maxValue || len(in.line) > maxValue {
		return 0, fmt.Errorf("it is past the limit of %d bytes, or of %d for a line or a value", int64(repo.MaxManifestSize), maxValue)
	}
	n, err := in.r.Read(p)
	in.read += int64(n)
	in.line = append(in.line, p[:n]...)
	start := bytes.LastIndexByte(in.line[:max(len(in.line)-1, 0)], '\n') + 1
	in.hash.Write(in.line[:start])
	in.line = append(in.line[:0], in.line[start:]...)
	return n, err
}

func (in *manifestInput) checksum() string { return hex.EncodeToString(in.hash.Sum(nil)) }
