package rebuild

import (
	"cmp"
	"fmt"
	"os"

	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// slot is a page in the spill file, with what is known of it. The zero value is a page of zeros.
type slot struct {
	place uint32 // from 1
	// image is the record that last made the page from nothing, or 0.
	image wal.LSN
	// lost says why the page's content is not known.
	lost error
}

// spill keeps pages in a temporary file that has no name, since a missing table may not
// fit in memory. After an error it does nothing.
type spill struct {
	file *os.File
	used uint32
	err  error
}

func (s *spill) read(at slot, p *page.Page) {
	if clear(p[:]); at.place != 0 && s.err == nil {
		_, s.err = s.file.ReadAt(p[:], int64(at.place-1)*page.Size)
	}
}

// write gives the slot a place if it needs one, and takes it away from a page of zeros.
func (s *spill) write(at *slot, p *page.Page) {
	if p.IsZero() {
		at.place = 0
		return
	}
	var err error
	if s.file == nil && s.err == nil {
		if s.file, err = os.CreateTemp("", "pgahead-"); err == nil {
			err = os.Remove(s.file.Name())
		}
	}
	if at.place == 0 {
		s.used++
		at.place = s.used
	}
	if err == nil && s.err == nil {
		_, err = s.file.WriteAt(p[:], int64(at.place-1)*page.Size)
	}
	if err != nil {
		s.err = cmp.Or(s.err, fmt.Errorf("%w: set TMPDIR to a directory with room for the rebuilt pages", err))
	}
}

func (s *spill) close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
