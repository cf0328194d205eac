package walg

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/pgahead/pgahead/internal/repo/overlay"
	"github.com/pgahead/pgahead/page"
)

const (
	incrementMagic = "wi1\x55"
	// maxBlocks is the length of a relation's full file, unless the server was built with --with-segsize.
	maxBlocks = 1 << 17
)

// readIncrement reads the header of a file's changed pages, which is little-endian:
//
//	magic (4) | the file's size (8) | count (4) | block numbers (4 each) | pages
func readIncrement(r io.Reader, _ int64) (overlay.Patch, error) {
	var head struct {
		Magic [4]byte
		Size  uint64
		Count uint32
	}
	switch err := binary.Read(r, binary.LittleEndian, &head); {
	case err != nil:
		return overlay.Patch{}, err
	case string(head.Magic[:]) != incrementMagic:
		return overlay.Patch{}, errors.New("it does not begin as an increment does")
	case head.Count > maxBlocks || head.Size > maxBlocks*page.Size:
		return overlay.Patch{}, fmt.Errorf("it claims more than the %d blocks that a file can have", maxBlocks)
	case head.Size%page.Size != 0:
		return overlay.Patch{}, fmt.Errorf("it claims a file of %d bytes, which are not whole pages", head.Size)
	}
	p := overlay.Patch{Size: int64(head.Size), Keep: int64(head.Size), Blocks: make([]uint32, head.Count)}
	if err := binary.Read(r, binary.LittleEndian, p.Blocks); err != nil {
		return overlay.Patch{}, err
	}
	for _, block := range p.Blocks {
		if block >= maxBlocks {
			return overlay.Patch{}, fmt.Errorf("it claims block %d, and a file can have only %d", block, maxBlocks)
		}
		// The file may have grown after WAL-G took its size.
		p.Size = max(p.Size, (int64(block)+1)*page.Size)
	}
	return p, nil
}
