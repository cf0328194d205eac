package basebackup

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/repo/overlay"
	"github.com/pgahead/pgahead/page"
)

const (
	incrementalPrefix = "INCREMENTAL."
	incrementalMagic  = 0xd3ae1f0d
	// maxBlocks is the length of a relation's full file, unless the server was built with --with-segsize.
	maxBlocks = 1 << 17
)

func role(f fileset.File) (string, overlay.Role) {
	dir, name := path.Split(f.Path)
	top, _, _ := strings.Cut(dir, "/")
	if name, ok := strings.CutPrefix(name, incrementalPrefix); ok && isRelationName(name) && (top == "base" || top == "global" || top == "pg_tblspc") {
		return dir + name, overlay.Patched
	}
	return f.Path, overlay.Whole
}

func isRelationName(name string) bool { return name != "" && name[0] >= '1' && name[0] <= '9' }

// readPatch reads the header of an INCREMENTAL file.
func readPatch(r io.Reader) (overlay.Patch, error) {
	var head struct{ Magic, Count, Truncation uint32 }
	switch err := binary.Read(r, binary.LittleEndian, &head); {
	case err != nil:
		return overlay.Patch{}, err
	case head.Magic != incrementalMagic:
		return overlay.Patch{}, errors.New("it does not begin as an incremental file does")
	case head.Count > maxBlocks || head.Truncation > maxBlocks:
		return overlay.Patch{}, fmt.Errorf("it claims more than the %d blocks that a file can have", maxBlocks)
	}
	length := int64(head.Truncation) * page.Size
	p := overlay.Patch{Size: length, Keep: length, Blocks: make([]uint32, head.Count)}
	if head.Count == 0 {
		return p, nil
	}
	if err := binary.Read(r, binary.LittleEndian, p.Blocks); err != nil {
		return overlay.Patch{}, err
	}
	last := p.Blocks[head.Count-1]
	if last >= maxBlocks {
		return overlay.Patch{}, fmt.Errorf("it claims block %d, and a file can have only %d", last, maxBlocks)
	}
	p.Size = max(length, (int64(last)+1)*page.Size)
	_, err := io.CopyN(io.Discard, r, -(12+4*int64(head.Count))&(page.Size-1))
	return p, err
}

// Overlay returns the files that pg_combinebackup would make of the stored files of a
// chain, which is given newest first. The place is that of the full backup, for messages.
func Overlay(chain []fileset.Source, place, tempDir string) *overlay.Chain {
	last := len(chain) - 1
	layered := &overlay.Chain{Full: chain[last], FullPlace: place, TempDir: tempDir}
	for i, files := range chain[:last] {
		if i == 0 {
			files = withFullLabel(files)
		}
		layered.Layers = append(layered.Layers, overlay.Layer{Files: files, Role: role, ReadPatch: func(r io.Reader, _ int64) (overlay.Patch, error) {
			p, err := readPatch(r)
			if i > 0 {
				p.Keep = overlay.KeepAll // pg_combinebackup heeds only the newest truncation
			}
			return p, err
		}})
	}
	return layered
}

// withFullLabel makes backup_label that of a full backup.
func withFullLabel(files fileset.Source) fileset.Source {
	return func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
		return files(ctx, jobs, func(f fileset.File) error {
			if f.Path != backup.LabelFile || f.Mode.IsDir() {
				return yield(f)
			} else if f.Size >= repo.MaxMetadataSize {
				return repo.Damaged(f.Object, "is far larger than any label")
			}
			stored, err := head(ctx, f, repo.MaxMetadataSize)
			if err != nil {
				return err
			}
			var label []byte
			for line := range bytes.Lines(stored) {
				if !bytes.HasPrefix(line, []byte("INCREMENTAL FROM LSN: ")) && !bytes.HasPrefix(line, []byte("INCREMENTAL FROM TLI: ")) {
					label = append(label, line...)
				}
			}
			f.Size = int64(len(label))
			return yield(fileset.File{Entry: f.Entry, Object: f.Object, StoredSize: f.Size, Stream: bytes.NewReader(label)})
		})
	}
}
