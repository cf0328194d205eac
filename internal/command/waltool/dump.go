package waltool

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Filter chooses records. A nil field allows any, and all the others must hold.
// Relation, Fork and Block must hold for one and the same reference.
type Filter struct {
	Rmgrs    []wal.Rmgr
	Types    []rmgr.Type
	XID      *wal.XID // of the record, or of the prepared transaction that it ends
	Relation *wal.Relation
	Fork     *wal.Fork
	Block    *page.Number
}

// ParseRmgr reads a resource manager's name in any letter case.
func ParseRmgr(name string) (wal.Rmgr, error) {
	var names []string
	for id := range 256 {
		r := wal.Rmgr(id)
		if strings.EqualFold(r.String(), name) && (r <= wal.LogicalMessage || r >= wal.FirstCustomRmgr) {
			return r, nil
		} else if r <= wal.LogicalMessage {
			names = append(names, r.String())
		}
	}
	return 0, fmt.Errorf("it must be one of %s, or custom128 to custom255", strings.Join(names, ", "))
}

// ParseType returns the record types that a name such as DELETE or Heap/DELETE stands
// for, in any letter case. INSERT covers INSERT+INIT.
func ParseType(name string) (types []rmgr.Type, _ error) {
	for v := wal.OldestVersion; v <= wal.NewestVersion; v++ {
		for _, t := range rmgr.Types(v) {
			for _, spelling := range []string{t.Name, t.String()} {
				named := strings.EqualFold(spelling, name) || strings.EqualFold(spelling, name+"+INIT")
				if named && !slices.Contains(types, t) {
					types = append(types, t)
				}
			}
		}
	}
	if types == nil {
		return nil, fmt.Errorf("no record has the type %q: write one as wal stats does, such as Heap/DELETE or COMMIT", name)
	}
	return types, nil
}

// ParseRelation reads a relation as dump prints it.
func ParseRelation(text string) (wal.Relation, error) {
	var ids []wal.OID
	for field := range strings.SplitSeq(text, "/") {
		n, err := strconv.ParseUint(field, 10, 32)
		if ids = append(ids, wal.OID(n)); err != nil {
			ids = nil
			break
		}
	}
	if len(ids) != 3 {
		return wal.Relation{}, errors.New("it must be TABLESPACE/DATABASE/FILENODE in numbers, such as 1663/5/16384")
	}
	return wal.Relation{Tablespace: ids[0], Database: ids[1], File: ids[2]}, nil
}

func (f *Filter) allowsAll() bool {
	return f.Rmgrs == nil && f.Types == nil && f.XID == nil && f.Relation == nil && f.Fork == nil && f.Block == nil
}

func (f *Filter) allows(rec *wal.Record, d *details) bool {
	if f.Types != nil && !slices.ContainsFunc(f.Types, func(t rmgr.Type) bool { return t.Rmgr == rec.Rmgr && t.Name == rmgr.TypeName(rec) }) {
		return false
	}
	if f.Rmgrs != nil && !slices.Contains(f.Rmgrs, rec.Rmgr) || f.XID != nil && rec.XID != *f.XID && (d.prepared == 0 || d.prepared != *f.XID) {
		return false
	}
	for i := range rec.Blocks {
		b := &rec.Blocks[i]
		if (f.Relation == nil || b.Relation == *f.Relation) && (f.Fork == nil || b.Fork == *f.Fork) && (f.Block == nil || b.Number == *f.Block) {
			return true
		}
	}
	return f.Relation == nil && f.Fork == nil && f.Block == nil
}

// details are the parts of a record's data that choosing a recovery target takes.
type details struct {
	time         time.Time // of a commit or an abort
	prepared     wal.XID   // the prepared transaction that it ends
	dropped      []wal.Relation
	restorePoint string

	outcome xact.Outcome
}

// decode leaves out what it cannot read: the record is listed all the same.
func (d *details) decode(rec *wal.Record) {
	d.time, d.prepared, d.dropped, d.restorePoint = time.Time{}, 0, nil, ""
	switch {
	case xact.Ends(rec) && d.outcome.Decode(rec) == nil:
		if d.time, d.dropped = d.outcome.Time.UTC(), d.outcome.Dropped; d.outcome.Prepared {
			d.prepared = d.outcome.XID
		}
	case rec.Rmgr == wal.XLOG && xlog.Type(rec) == xlog.RestorePoint:
		d.restorePoint, _ = xlog.DecodeRestorePoint(rec)
	}
}

// DumpOptions say which records Dump prints, and how.
type DumpOptions struct {
	Filter
	// Since and Until, unless zero, keep what follows the last transaction to end before
	// Since, up to the first that ends after Until.
	Since, Until time.Time

	Limit int // 0 is none
	JSON  bool
}

// Dump prints one line for each record. If the WAL is damaged it prints those
// before the damage and returns an error for which IsDamage holds.
func (l *Log) Dump(ctx context.Context, w io.Writer, opt DumpOptions) error {
	h, start, err := l.route(ctx)
	if err == nil && !opt.Since.IsZero() {
		start, err = l.seekTime(ctx, h, start, opt.Since)
	}
	if err != nil {
		return err
	}
	out, format := bufio.NewWriterSize(w, 64<<10), appendText
	if opt.JSON {
		format = appendJSON
	}
	var (
		d       details
		line    []byte
		printed int
	)
	err = l.each(ctx, h, start, out.Flush, func(rec *wal.Record) error {
		if d.decode(rec); !opt.Until.IsZero() && d.time.After(opt.Until) {
			return errEnough
		} else if !opt.allows(rec, &d) {
			return nil
		}
		line = append(format(line[:0], rec, &d), '\n')
		if _, err := out.Write(line); err != nil {
			return err
		}
		if printed++; printed == opt.Limit {
			return errEnough
		}
		return nil
	})
	if flushErr := out.Flush(); err == nil {
		return flushErr
	}
	return err
}

// The lines are built by hand, since there are millions and fmt allocates.

func appendNumber[N ~int | ~uint8 | ~uint32](b []byte, before string, n N) []byte {
	return strconv.AppendUint(append(b, before...), uint64(n), 10)
}

func appendLSN(b []byte, before string, lsn wal.LSN) []byte {
	b = append(b, before...)
	from := len(b)
	b = strconv.AppendUint(append(strconv.AppendUint(b, uint64(lsn>>32), 16), '/'), uint64(uint32(lsn)), 16)
	for i := from; i < len(b); i++ {
		if b[i] >= 'a' {
			b[i] -= 'a' - 'A'
		}
	}
	return b
}

func appendRelation(b []byte, before string, r wal.Relation) []byte {
	return appendNumber(appendNumber(appendNumber(b, before, r.Tablespace), "/", r.Database), "/", r.File)
}

func appendString(b []byte, before, text string) []byte { return append(append(b, before...), text...) }

func appendText(b []byte, rec *wal.Record, d *details) []byte {
	b = appendLSN(b, "", rec.LSN)
	b = appendString(appendString(b, " ", rec.Rmgr.String()), "/", rmgr.TypeName(rec))
	b = appendNumber(appendNumber(b, " length ", len(rec.Raw)), " xid ", rec.XID)
	if d.prepared != 0 {
		b = appendNumber(b, " prepared ", d.prepared)
	}
	if !d.time.IsZero() {
		b = d.time.AppendFormat(append(b, " at "...), "2006-01-02 15:04:05.000000-07")
	}
	if d.restorePoint != "" {
		b = strconv.AppendQuote(append(b, " name "...), d.restorePoint)
	}
	for _, r := range d.dropped {
		b = appendRelation(b, ", drops ", r)
	}
	for i := range rec.Blocks {
		blk := &rec.Blocks[i]
		if b = appendRelation(b, ", ", blk.Relation); blk.Fork != wal.MainFork {
			b = appendString(b, " ", blk.Fork.String())
		}
		if b = appendNumber(b, " block ", blk.Number); blk.Image.Len() > 0 {
			b = append(b, " image"...)
		}
	}
	return b
}

func appendJSON(b []byte, rec *wal.Record, d *details) []byte {
	b = appendLSN(appendLSN(appendLSN(b, `{"lsn":"`, rec.LSN), `","end_lsn":"`, rec.End), `","prev_lsn":"`, rec.Prev)
	b = appendString(appendString(b, `","rmgr":"`, rec.Rmgr.String()), `","type":"`, rmgr.TypeName(rec))
	b = appendNumber(appendNumber(appendNumber(b, `","length":`, len(rec.Raw)), `,"xid":`, rec.XID), `,"timeline":`, rec.Timeline)
	if d.prepared != 0 {
		b = appendNumber(b, `,"prepared_xid":`, d.prepared)
	}
	if !d.time.IsZero() {
		b = append(d.time.AppendFormat(append(b, `,"time":"`...), "2006-01-02T15:04:05.000000Z"), '"')
	}
	if d.restorePoint != "" {
		name, _ := json.Marshal(d.restorePoint) // no string fails
		b = append(append(b, `,"name":`...), name...)
	}
	if before := `,"dropped":["`; len(d.dropped) > 0 {
		for _, r := range d.dropped {
			b, before = appendRelation(b, before, r), `","`
		}
		b = append(b, `"]`...)
	}
	b = append(b, `,"blocks":[`...)
	for i := range rec.Blocks {
		blk := &rec.Blocks[i]
		if i > 0 {
			b = append(b, ',')
		}
		b = appendRelation(appendNumber(b, `{"id":`, blk.ID), `,"relation":"`, blk.Relation)
		b = appendNumber(appendString(b, `","fork":"`, blk.Fork.String()), `","block":`, blk.Number)
		b = append(appendNumber(b, `,"image_bytes":`, blk.Image.Len()), '}')
	}
	return append(b, "]}"...)
}
