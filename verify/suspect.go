package verify

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
)

type suspectKind uint8

const (
	badPage    suspectKind = iota // it failed a check, or could not be read
	unopenable                    // the file could not be opened
	missing                       // blocks are cut off or absent
	excess                        // the file is longer than a segment
	zeroed                        // a run of pages that are all zeros
)

// A suspect is a stretch of a fork that failed a check and has yet to be judged.
type suspect struct {
	file   *datadir.File // gives the fork
	kind   suspectKind
	first  page.Number
	blocks uint32 // that WAL would have to overwrite; 0 if that would not help
	reason string
	excuse string // why it is pending, if it is

	witnesses []witness // of a run of zeros
}

func (s *suspect) end() page.Number { return s.first + page.Number(s.blocks) }

func forkOf(f *datadir.File) effect.ForkID { return effect.ForkID{Relation: f.Relation, Fork: f.Fork} }

func compareSuspects(a, b suspect) int {
	return cmp.Or(forkOf(a.file).Compare(forkOf(b.file)), cmp.Compare(a.first, b.first), cmp.Compare(b.kind, a.kind))
}

// forks yields the files of each fork in a listing.
func forks(files []datadir.File) iter.Seq[[]datadir.File] {
	return func(yield func([]datadir.File) bool) {
		for len(files) > 0 {
			n := 1
			for n < len(files) && forkOf(&files[n]) == forkOf(&files[0]) {
				n++
			}
			if !yield(files[:n]) {
				return
			}
			files = files[n:]
		}
	}
}

// firstBlock is the number, within its fork, of a file's first block.
func (c *checker) firstBlock(f *datadir.File) page.Number {
	return page.Number(f.Segment * c.dir.Control.SegmentBlocks)
}

func (c *checker) segmentBytes() int64 { return int64(c.dir.Control.SegmentBlocks) * page.Size }

// checkPage returns what is wrong with block n, or nil.
func (c *checker) checkPage(p *page.Page, n page.Number) error {
	if err := p.Verify(n, c.result.Checksums); err != nil {
		return err
	}
	return p.VerifyLayout()
}

// checkLengths checks that a fork's files hold whole pages, and that each before
// the last is full: the server takes a short one for the fork's end. Empty files
// after the last are what truncation leaves.
func (c *checker) checkLengths(files []datadir.File) (found []suspect) {
	var end page.Number // of the blocks so far
	for i := range files {
		f := &files[i]
		if f.Size == 0 {
			continue
		}
		first := c.firstBlock(f)
		if first > end {
			reason := fmt.Sprintf("the file is short or missing: %d blocks are absent before %s", first-end, f.Path)
			found = append(found, suspect{file: f, kind: missing, first: end, blocks: uint32(first - end), reason: reason})
		}
		end = first + page.Number(min(f.Size, c.segmentBytes())/page.Size)
		if f.Size > c.segmentBytes() {
			reason := fmt.Sprintf("the file has %d bytes, and a segment at most %d", f.Size, c.segmentBytes())
			found = append(found, suspect{file: f, kind: excess, first: end, reason: reason})
		} else if rest := f.Size % page.Size; rest != 0 {
			reason := fmt.Sprintf("the file ends %d bytes into this page", rest)
			found = append(found, suspect{file: f, kind: missing, first: end, blocks: 1, reason: reason})
			end++
		}
	}
	return found
}
