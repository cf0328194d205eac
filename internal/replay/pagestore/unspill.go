package pagestore

import (
	"context"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/sys/stage"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var errSpillDamaged = errors.New("a temporary file did not give back what was written to it: check the disk, and run the command again")

// writeSpilled writes the spilled pages that a Base has not taken. The arena must be empty.
func (o *Overlay) writeSpilled(ctx context.Context, forks []*fork) error {
	s := o.store
	free := s.arena.split(int(s.spills.stretchPages+1)*page.Size, cap(s.flushers.buffers))
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(cap(free))
	for _, f := range forks {
		for _, number := range slices.Sorted(maps.Keys(f.stretches)) {
			writers.Go(func() error {
				stage.Write.Enter()
				buffer := <-free
				defer func() { free <- buffer }()
				return o.writeStretch(ctx, f, number, buffer)
			})
		}
	}
	return writers.Wait()
}

func (o *Overlay) writeStretch(ctx context.Context, f *fork, number page.Number, buffer []byte) error {
	s := o.store
	first, pages := number*s.spills.stretchPages, buffer[page.Size:]
	r := Run{ForkID: f.key, Spare: pageAt(buffer, 0), WithoutImages: s.tearable}
	for i, m := range f.stretches[number].marks {
		if m != 0 && m&markImage == 0 {
			r.add(first+page.Number(i), pageAt(pages, i))
		}
	}
	if len(r.Blocks) > 0 {
		if err := s.cfg.Source.Read(ctx, &r); err != nil {
			return err
		}
	}
	var changed [maxStretchPages]bool
	if err := o.applySpilled(ctx, f, first, pages, changed[:]); err != nil {
		return err
	}
	r.reset(f.key)
	for i := range changed {
		if changed[i] {
			r.add(first+page.Number(i), pageAt(pages, i))
		}
	}
	if len(r.Blocks) == 0 {
		return nil
	}
	return s.cfg.Sink.Write(ctx, &r)
}

// applySpilled is Apply for pages of one stretch. It takes them out of the spills.
func (o *Overlay) applySpilled(ctx context.Context, f *fork, first page.Number, pages []byte, changed []bool) error {
	s := o.store
	st := f.stretches[first/s.spills.stretchPages]
	if st == nil {
		return nil
	}
	u := unspiller{Store: s, applier: o.applier(), skipped: int(first % s.spills.stretchPages), pages: pages}
	defer o.appliers.Put(u.applier)
	u.marks, u.missing = st.marks[u.skipped:][:len(pages)/page.Size], make([]wal.LSN, len(pages)/page.Size)
	defer clear(u.marks)
	for i, m := range u.marks {
		if m == 0 || m&markImage != 0 {
			continue
		} else if err := s.cfg.verify(f.key, first+page.Number(i), pageAt(pages, i)); s.cfg.tolerates(err) {
			u.marks[i] = 0
		} else if err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(u.marks, func(m mark) bool { return m != 0 }) {
		return nil
	}
	if err := u.replay(ctx, st.extents); err != nil {
		return err
	}
	var done []jobPage
	for i, m := range u.marks {
		if m == 0 {
			continue
		}
		p := jobPage{block: first + page.Number(i), tracked: m&markTracked != 0, missing: u.missing[i]}
		if changed[i] = p.missing == 0 || m&markImage != 0; changed[i] {
			if s.cfg.seal(p.block, pageAt(pages, i)); p.tracked {
				p.category = fsm.Category(pageAt(pages, i))
			}
		}
		done = append(done, p)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range done {
		s.noteWritten(f, &done[i])
	}
	return nil
}

// An unspiller replays the spills of some consecutive pages of a stretch.
type unspiller struct {
	*Store
	applier *applier
	skipped int // pages of the stretch before these
	pages   []byte
	marks   []mark
	missing []wal.LSN
	plain   []byte
}

// expanded is memory for an extent's units, kept from one stretch to the next.
var expanded = sync.Pool{New: func() any { return new([2 * extentBytes]byte) }}

func (u *unspiller) replay(ctx context.Context, extents []extent) error {
	buffer := <-u.flushers.buffers
	defer func() { u.flushers.buffers <- buffer }()
	room := expanded.Get().(*[2 * extentBytes]byte)
	defer expanded.Put(room)
	for _, x := range extents {
		if !slices.ContainsFunc(u.marks, func(m mark) bool { return m != 0 && m&markSpill <= x.spill }) {
			continue // every page has a later image
		}
		lead := int(x.offset % aio.Alignment)
		length := (lead + int(x.length) + aio.Alignment - 1) &^ (aio.Alignment - 1)
		read := slices.Grow(buffer[:0], length)[:length]
		if err := u.cfg.Spill.ReadAt(ctx, read, x.offset-int64(lead)); err != nil {
			return err
		}
		packed := read[lead:][:x.length]
		if crc32.Checksum(packed, castagnoli) != x.sum {
			return errSpillDamaged
		}
		units, err := u.spills.ofExtents.expand(room[:], packed)
		if err != nil {
			return errSpillDamaged
		}
		for len(units) > 0 {
			end := unitHeader + int(le.Uint32(units[4:]))
			if err := u.applyUnit(units[:end], x.spill); err != nil {
				return err
			}
			units = units[end:]
		}
	}
	return nil
}

func (u *unspiller) applyUnit(unit []byte, spill mark) (err error) {
	i := int(le.Uint16(unit)) - u.skipped
	if i < 0 || i >= len(u.marks) || u.marks[i] == 0 || spill < u.marks[i]&markSpill || u.missing[i] != 0 {
		return nil
	}
	if u.plain, err = u.spills.ofUnits.expand(u.plain, unit[unitHeader:]); err != nil {
		return errSpillDamaged
	}
	p, image := pageAt(u.pages, i), int(le.Uint16(unit[2:]))*page.Size
	copy(p[:], u.plain[:image])
	u.missing[i], err = u.applier.catchUp(u.plain[image:], p)
	return err
}
