package walcursor_test

import (
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// positions is a Changes that only lists the records.
type positions []wal.LSN

func (p *positions) Append(rec *wal.Record) bool { *p = append(*p, rec.LSN); return true }
func (p *positions) Len() int                    { return len(*p) }
func (p *positions) Reset()                      { *p = (*p)[:0] }

// passage is all that a replay learns from a cursor.
type passage struct {
	walcursor.Position
	Stop         walcursor.Stop
	ConsistentAt wal.LSN
	Newest       wal.XID
	Pages        []wal.LSN
	Ended        []xact.Plain
}

func walk(t *testing.T, path string, req walcursor.Request, skips bool) (p passage, skipped int64) {
	engine, err := aio.New(aio.Config{})
	must(t, err)
	defer engine.Close()
	start, err := walcursor.FindStart(t.Context(), engine, walsource.NewSet(engine, path, req.Control.SegmentSize), &req)
	must(t, err)
	var newChanges func() walcursor.Changes
	if skips {
		newChanges = func() walcursor.Changes { return new(positions) }
	}
	c, err := start.NewCursor(1<<20, newChanges)
	must(t, err)
	defer c.Close()
	for {
		before := c.Records
		if run := c.Skip(); run != nil {
			skipped, p.Newest = skipped+c.Records-before, max(p.Newest, run.XID)
			p.Pages, p.Ended = append(p.Pages, (*run.Changes.(*positions))[run.From:run.To]...), append(p.Ended, run.Ended...)
		}
		rec, err := c.Next(t.Context())
		if must(t, err); c.Consistent && p.ConsistentAt == 0 {
			p.ConsistentAt = c.End
		}
		if rec == nil {
			p.Position, p.Stop = c.Position, c.Stop
			return p, skipped
		}
		if p.Newest = max(p.Newest, rec.XID); effect.OnlyPages(rec) {
			p.Pages = append(p.Pages, rec.LSN)
		} else if plain, ok := c.Outcome.Plain(rec); xact.Ends(rec) && ok {
			p.Ended = append(p.Ended, plain)
		}
	}
}

// Passing over records changes neither where a cursor stops nor what it has seen by then.
func TestSkipIsLikeNext(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "synchronous_commit=off")
	work := `do $$ begin for i in 1..6000 loop
		insert into t values (i, repeat('x', 100));
		if i % 7 = 0 then rollback; else commit; end if;
	end loop; end $$`
	c.Exec("create table t (id int, note text)", "checkpoint", work)
	var early, late wal.LSN
	must(t, early.UnmarshalText([]byte(c.Value("select pg_current_wal_insert_lsn() - 300000"))))
	c.Exec(work)
	must(t, late.UnmarshalText([]byte(c.Value("select pg_current_wal_insert_lsn()"))))
	xid, err := strconv.Atoi(c.Value("select txid_current() - 1000"))
	must(t, err)
	now := time.Now()
	c.Exec(work, "set synchronous_commit = on", "insert into t values (0)")
	c.Crash()
	dir, err := datadir.Open(c.Dir)
	must(t, err)

	req := walcursor.Request{Control: *dir.Control, ArchiveRecovery: true, CheckAhead: true, Warn: func(s string) { t.Log(s) }}
	req.Control.MinRecoveryPoint, req.Control.MinRecoveryTimeline = early, 1
	for _, goal := range []target.Target{
		{}, {Kind: target.Immediate}, {Kind: target.LSN, LSN: late}, {Kind: target.LSN, LSN: late - 5000},
		{Kind: target.XID, XID: wal.XID(xid)}, {Kind: target.Time, Time: now},
	} {
		for _, goal.Inclusive = range []bool{false, true} {
			req.Target = goal
			want, _ := walk(t, dir.Join("pg_wal"), req, false)
			got, skipped := walk(t, dir.Join("pg_wal"), req, true)
			if !reflect.DeepEqual(got, want) || (want.Stop == walcursor.AtTarget) != (goal.Kind != target.None) {
				got.Pages, got.Ended, want.Pages, want.Ended = nil, nil, nil, nil
				t.Errorf("to %+v:\n got %+v\nwant %+v", goal, got, want)
			}
			if goal.Kind != target.Immediate && skipped < want.Records/4 {
				t.Errorf("to %+v: only %d of %d records were passed over", goal, skipped, want.Records)
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
