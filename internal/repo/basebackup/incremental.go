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
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/repo/overlay"
	"github.com/pgahead/pgahead/page"
)

const (
	incrementalPrefix = "INCREMENTAL."
	incrementalMagic  = 0xd3ae1f0d
	// segmentBlocks is the length of a relation's full file, in the usual build.
	segmentBlocks = 1 << 17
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
func readPatch(r io.Reader, maxBlocks uint32) (overlay.Patch, error) {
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

// layer returns an incremental backup as the newest of a chain, or as one below that.
func (d *Dir) layer(newest bool) overlay.Layer {
	files := d.files()
	if newest {
		files = files.Map(d.withFullLabel)
	}
	return overlay.Layer{Files: files, Role: role, ReadPatch: func(r io.Reader, _ int64) (overlay.Patch, error) {
		p, err := readPatch(r, d.segmentBlocks)
		if !newest {
			p.Keep = overlay.KeepAll // pg_combinebackup heeds only the newest truncation
		}
		return p, err
	}}
}

// withFullLabel makes backup_label that of a full backup. Describe has checked it.
func (d *Dir) withFullLabel(f fileset.File) (fileset.File, bool) {
	if f.Path != backup.LabelFile {
		return f, true
	}
	var label []byte
	for line := range bytes.Lines(d.label) {
		if !bytes.HasPrefix(line, []byte("INCREMENTAL FROM LSN: ")) && !bytes.HasPrefix(line, []byte("INCREMENTAL FROM TLI: ")) {
			label = append(label, line...)
		}
	}
	f.Size = int64(len(label))
	return fileset.File{Entry: f.Entry, Object: f.Object, StoredSize: f.Size, Open: func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(label)), nil
	}}, true
}
