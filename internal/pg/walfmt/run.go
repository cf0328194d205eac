package walfmt

import "hash/crc32"

// SoundRun checks the CRCs of the records in data, which is consecutive pages of
// one segment, the first with a header of headerSize bytes. It returns offsets:
// from is where the record before the run ends, or 0, and to is where the last
// record ends that is whole and has no unsound one before it. It trusts the first
// page's header and looks at no other, so it vouches for a record only to a reader
// that has itself arrived at from, and followed the same lengths since.
func SoundRun(data []byte, headerSize int) (from, to int) {
	if len(data) < headerSize {
		return 0, 0
	}
	c := cursor{data: data, at: headerSize}
	if h := Header(data); h.Info()&Continues != 0 {
		if !c.pass(int(h.Remaining()), func([]byte) {}) {
			return 0, 0
		}
		from = Align(c.at)
		c.at = from
	}
	for to = from; c.passSoundRecord(); to = c.at {
		c.at = Align(c.at)
	}
	return from, to
}

// cursor moves through the bytes of records, over the page headers between them.
type cursor struct {
	data    []byte
	at      int
	touched byte
}

// restOfPage returns the bytes from the cursor to the end of their page.
func (c *cursor) restOfPage() []byte {
	if c.at%PageSize == 0 {
		c.touched = Touch(c.data[min(c.at, len(c.data)):min(c.at+PageSize, len(c.data))])
		c.at += ShortHeaderSize
	}
	if c.at >= len(c.data) {
		return nil
	}
	return c.data[c.at:min(len(c.data), c.at-c.at%PageSize+PageSize)]
}

// pass shows see the next n bytes, piece by piece, if there are that many.
func (c *cursor) pass(n int, see func([]byte)) bool {
	for n > 0 {
		piece := c.restOfPage()
		if piece = piece[:min(n, len(piece))]; len(piece) == 0 {
			return false
		}
		see(piece)
		c.at, n = c.at+len(piece), n-len(piece)
	}
	return true
}

func (c *cursor) passSoundRecord() bool {
	rest := c.restOfPage()
	if len(rest) < 4 {
		return false
	}
	length := int(le.Uint32(rest))
	switch {
	case length < RecordHeaderSize:
		return false
	case length <= len(rest):
		c.at += length
		return CRCMatches(rest[:length])
	}
	var crc uint32
	add := func(piece []byte) { crc = crc32.Update(crc, castagnoli, piece) }
	header := *c
	if !c.pass(RecordHeaderSize, func([]byte) {}) || !c.pass(length-RecordHeaderSize, add) {
		return false
	}
	header.pass(crcOffset, add)
	return crc == le.Uint32(header.restOfPage())
}

// Touch brings bytes into the processor's cache, and returns a sum of no meaning.
// The device leaves them in memory, from where CRC, which reads three places at
// once, would fetch them more slowly.
func Touch(data []byte) (sum byte) {
	for ; len(data) >= 256; data = data[256:] {
		sum += data[0] + data[64] + data[128] + data[192]
	}
	return sum
}
