package overlay

import (
	"context"
	"io"

	"github.com/pgahead/pgahead/page"
)

// merger reads a file's layers side by side, each once from its start to its end.
type merger struct {
	layers   []*layerReader // newest first
	base     layerReader
	at, size int64
}

// layerReader gives the pages that one layer has.
type layerReader struct {
	io.ReadCloser
	blocks []uint32 // those not yet passed
	passed int64    // how many have been
	read   int64    // bytes since the first page
	limit  int64
}

func (r *recipe) merge(ctx context.Context, base io.Reader, baseLimit int64) (io.ReadCloser, error) {
	m := &merger{base: layerReader{ReadCloser: io.NopCloser(base), limit: baseLimit}, size: r.Size}
	for _, p := range r.patches {
		content, patch, err := p.open(ctx)
		if err != nil {
			m.Close()
			return nil, err
		}
		m.layers = append(m.layers, &layerReader{ReadCloser: content, blocks: patch.Blocks, limit: p.limit})
	}
	return m, nil
}

func (m *merger) Read(p []byte) (n int, err error) {
	if m.at == m.size {
		return 0, m.finish()
	}
	from, offset, end := m.locate(min(m.at+int64(len(p)), m.size))
	if p = p[:end-m.at]; from == nil {
		clear(p)
	} else if err := from.readAt(p, offset); err != nil {
		return 0, err
	}
	m.at = end
	return len(p), nil
}

// locate finds the layer that has the next bytes, where they are in it, and where they
// stop coming from it, which is at end at the latest. No layer means zeros.
func (m *merger) locate(end int64) (_ *layerReader, offset, _ int64) {
	block := m.at / page.Size
	for _, l := range m.layers {
		for len(l.blocks) > 0 && int64(l.blocks[0]) < block {
			l.blocks, l.passed = l.blocks[1:], l.passed+1
		}
		if len(l.blocks) == 0 || m.at >= l.limit {
			continue
		}
		if next := int64(l.blocks[0]); next > block {
			end = min(end, next*page.Size)
			continue
		}
		run := int64(1)
		for run < int64(len(l.blocks)) && int64(l.blocks[run]) == block+run && (block+run)*page.Size < end {
			run++
		}
		return l, l.passed*page.Size + m.at%page.Size, min(end, (block+run)*page.Size, l.limit)
	}
	if m.at < m.base.limit {
		return &m.base, m.at, min(end, m.base.limit)
	}
	return nil, 0, end
}

// readAt never goes back.
func (l *layerReader) readAt(p []byte, offset int64) error {
	_, err := io.CopyN(io.Discard, l, offset-l.read)
	if err == nil {
		_, err = io.ReadFull(l, p)
	}
	if l.read = offset + int64(len(p)); err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// finish reads every layer to its end, which is what checks it.
func (m *merger) finish() error {
	for _, l := range append(m.layers, &m.base) {
		if _, err := io.Copy(io.Discard, l); err != nil {
			return err
		}
	}
	return io.EOF
}

func (m *merger) Close() error {
	for _, l := range m.layers {
		l.Close()
	}
	return nil
}
