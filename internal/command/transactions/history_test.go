package transactions_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// change and transaction are what the command prints as JSON.
type change struct {
	Database, Table            string
	Inserted, Updated, Deleted int
	Truncated, Dropped         bool
	Unnamed                    bool

	oid    uint32
	parent string // the partitioned table above it
}

type transaction struct {
	XID        uint32
	Time, LSN  string
	Incomplete bool
	Changes    []change
}

func (x transaction) String() string {
	var parts []string
	for _, c := range x.Changes {
		parts = append(parts, fmt.Sprintf("%s %s +%d ~%d -%d truncated=%t dropped=%t", c.Database, c.Table, c.Inserted, c.Updated, c.Deleted, c.Truncated, c.Dropped))
	}
	slices.Sort(parts)
	return fmt.Sprintf("xid %d incomplete=%t: %s", x.XID, x.Incomplete, strings.Join(parts, "; "))
}

// history is what several sessions have done, as the server itself counted and named it.
type history struct {
	t         *testing.T
	c         *pgtest.Cluster
	random    *rand.Rand
	sessions  []*session
	committed []transaction
	serial    int
}

// session has a schema to itself, so that it never waits for another.
type session struct {
	*history
	conn     *pgx.Conn
	database string
	// schema and tables are as the open transaction sees them, and marks has its savepoints.
	state
	marks    []state
	xid      uint32
	prepared bool
}

type state struct {
	schema string
	tables []string
	events []change
}

func (s state) clone() state { return state{s.schema, slices.Clone(s.tables), slices.Clone(s.events)} }

const columns = "(id int primary key, k int not null default 0, body text)"

// long is stored in the TOAST table.
const long = "(select string_agg(md5(n::text), '') from generate_series(1, 300) n)"

func (h *history) next() int { h.serial++; return h.serial }

func (h *history) addSession(database string) *session {
	s := &session{history: h, conn: h.c.Connect(database), database: database, state: state{schema: fmt.Sprint("s", h.next())}}
	h.sessions = append(h.sessions, s)
	s.begin()
	s.exec("create schema %s", s.schema)
	s.exec("create table %s.parts (id int, k int not null, body text) partition by list (k)", s.schema)
	s.exec("create table %[1]s.part0 partition of %[1]s.parts for values in (0)", s.schema)
	s.exec("create table %[1]s.part1 partition of %[1]s.parts for values in (1, 2) partition by list (k)", s.schema)
	s.exec("create table %[1]s.part11 partition of %[1]s.part1 for values in (1)", s.schema)
	s.exec("create table %[1]s.part12 partition of %[1]s.part1 default", s.schema)
	s.create()
	s.create()
	s.commit("commit")
	return s
}

func (s *session) exec(format string, args ...any) int {
	s.t.Helper()
	sql := fmt.Sprintf(format, args...)
	tag, err := s.conn.Exec(s.t.Context(), sql)
	if err != nil {
		s.t.Fatalf("%s: %v", sql, err)
	}
	return int(tag.RowsAffected())
}

// note records a change for each row of a query, which gives a table's OID and a number.
func (s *session) note(set func(c *change, n int), with, query string) {
	s.t.Helper()
	sql := with + ` select o, n::int, format('%s.%I', relnamespace::regnamespace, relname),
		coalesce(pg_partition_root(o)::text, '') from (` + query + `) q (o, n) join pg_class on oid = o`
	rows, _ := s.conn.Query(s.t.Context(), sql, pgx.QueryExecModeSimpleProtocol)
	found, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (change, error) {
		c, n := change{Database: s.database}, 0
		err := row.Scan(&c.oid, &n, &c.Table, &c.parent)
		set(&c, n)
		return c, err
	})
	if err != nil {
		s.t.Fatalf("%s: %v", sql, err)
	}
	s.events = append(s.events, found...)
}

func inserted(c *change, n int)  { c.Inserted = n }
func updated(c *change, n int)   { c.Updated = n }
func deleted(c *change, n int)   { c.Deleted = n }
func truncated(c *change, _ int) { c.Truncated = true }
func dropped(c *change, _ int)   { c.Dropped = true }

func oidOf(table string, n int) string {
	return fmt.Sprintf("select '%s'::regclass::oid, %d", table, n)
}

func (s *session) begin() {
	s.exec("begin")
	must(s.t, s.conn.QueryRow(s.t.Context(), "select pg_current_xact_id()::xid").Scan(&s.xid))
	s.exec("select pg_logical_emit_message(true, '', '')") // so that even an idle one waits for its commit's flush
	s.marks = []state{s.clone()}
}

func (s *session) commit(sql string) {
	s.exec("%s", sql)
	x := transaction{XID: s.xid}
	for _, e := range s.events {
		i := slices.IndexFunc(x.Changes, func(c change) bool { return c.oid == e.oid })
		if i < 0 && (e.Inserted+e.Updated+e.Deleted > 0 || e.Truncated || e.Dropped) {
			x.Changes = append(x.Changes, e)
		} else if i >= 0 {
			c := &x.Changes[i]
			c.Inserted, c.Updated, c.Deleted = c.Inserted+e.Inserted, c.Updated+e.Updated, c.Deleted+e.Deleted
			c.Truncated, c.Dropped = c.Truncated || e.Truncated, c.Dropped || e.Dropped
		}
	}
	s.committed = append(s.committed, x)
	s.events, s.marks, s.prepared = nil, nil, false
}

func (s *session) end() {
	verb := "commit"
	if s.random.IntN(6) == 0 {
		verb = "rollback"
	}
	sql := verb
	if s.prepared {
		sql = fmt.Sprintf("%s prepared '%d'", verb, s.xid)
	}
	if verb == "commit" {
		s.commit(sql)
		return
	}
	s.exec("%s", sql)
	s.state, s.marks, s.prepared = s.marks[0], nil, false
}

func (s *session) create() {
	name := fmt.Sprintf(`"Table %d"`, s.next())
	s.exec("create table %s.%s %s", s.schema, name, columns)
	s.tables = append(s.tables, name)
	s.insert(s.schema + "." + name)
}

func (s *session) insert(table string) {
	first := s.serial
	s.serial += 1 + s.random.IntN(40)
	s.note(inserted, fmt.Sprintf(`with r as (insert into %s (id, k, body) select n, n %% 3, case when n %% 16 = 0 then %s end
		from generate_series(%d, %d) n returning tableoid)`, table, long, first+1, s.serial), "select tableoid, count(*) from r group by 1")
}

// How many kinds of step act and tidy have.
const acts, chores = 21, 8

// act takes one step in the open transaction.
func (s *session) act(kind int) {
	i := s.random.IntN(len(s.tables))
	table, parts := s.schema+"."+s.tables[i], s.schema+".parts"
	either, some := []string{table, parts}[s.random.IntN(2)], fmt.Sprintf("id %% 4 = %d", s.random.IntN(4))
	matching := func(table string) string {
		return fmt.Sprintf("select tableoid, count(*) from %s where %s group by 1", table, some)
	}
	switch kind {
	case 0:
		s.insert(table)
	case 1:
		s.insert(parts)
	case 2:
		s.note(updated, "", matching(either))
		s.exec("update %s set body = case when id %% 3 = 0 then %s end where %s", either, long, some)
	case 3: // to other partitions
		s.insert(parts)
		s.note(updated, "", matching(parts))
		s.exec("update %s set k = (k + id) %% 3 where %s", parts, some)
	case 4:
		s.note(deleted, "", matching(either))
		s.exec("delete from %s where %s", either, some)
	case 5:
		s.note(updated, "", matching(table))
		s.note(inserted, "", oidOf(table, 1))
		s.exec("insert into %[1]s (id) select id from %[1]s where %s union select %d on conflict (id) do update set k = 7", table, some, s.next())
		s.exec("insert into %[1]s (id) select id from %[1]s on conflict do nothing", table)
	case 6:
		var lines strings.Builder
		for range 1 + s.random.IntN(500) {
			fmt.Fprintln(&lines, s.next())
		}
		tag, err := s.conn.PgConn().CopyFrom(s.t.Context(), strings.NewReader(lines.String()), "copy "+table+" (id) from stdin")
		must(s.t, err)
		s.note(inserted, "", oidOf(table, int(tag.RowsAffected())))
	case 7:
		s.exec("select from %s for update", either)
	case 8:
		s.note(truncated, "", oidOf(table, 0))
		s.exec("truncate %s", table)
		s.insert(table)
	case 9:
		s.note(truncated, "", fmt.Sprintf("select relid::oid, 0 from pg_partition_tree('%s.part1') where isleaf", s.schema))
		s.exec("truncate %s.part1", s.schema)
	case 10:
		s.create()
	case 11:
		s.note(dropped, "", oidOf(table, 0))
		s.exec("drop table %s", table)
		s.tables = slices.Delete(s.tables, i, i+1)
		s.create()
	case 12:
		s.tables[i] = fmt.Sprint("t", s.next())
		s.exec("alter table %s rename to %s", table, s.tables[i])
		s.insert(s.schema + "." + s.tables[i])
	case 13:
		name := fmt.Sprint("s", s.next())
		s.exec("alter schema %s rename to %s", s.schema, name)
		s.schema = name
	case 14: // a rewrite
		s.exec("alter table %s add column c%d float default random()", either, s.next())
		s.insert(either)
	case 15:
		s.exec("alter table %s set tablespace %s", table, []string{"pg_default", "elsewhere"}[s.random.IntN(2)])
		s.exec("reindex table %s", table) // or a rollback leaves the server's index with entries for the discarded file
		s.insert(table)
	case 16, 17:
		s.exec("savepoint p%d", len(s.marks))
		s.marks = append(s.marks, s.clone())
	case 18:
		if n := len(s.marks) - 1; n > 0 {
			s.exec("rollback to p%d", n)
			s.state = s.marks[n].clone()
		}
	case 19:
		if n := len(s.marks) - 1; n > 0 {
			s.exec("release p%d", n)
			s.marks = s.marks[:n]
		}
	case 20:
		part := s.schema + ".part0"
		s.note(dropped, "", oidOf(part, 0))
		s.exec("drop table %s", part)
		s.exec("create table %s partition of %s for values in (0)", part, parts)
	}
}

// tidy does what changes no rows, while no transaction is open.
func (s *session) tidy(kind int) {
	table := s.schema + "." + s.tables[s.random.IntN(len(s.tables))]
	s.exec("%s", [chores]string{
		"vacuum full " + table, "vacuum freeze pg_class, pg_namespace, pg_inherits, " + table, "vacuum full pg_class", "vacuum full pg_namespace, pg_inherits",
		"vacuum full pg_database", "reindex table " + table, "checkpoint", "create temp table passing as select 1 n; drop table passing",
	}[kind])
}

// play takes each kind of step once, in sessions that take turns. It may leave transactions open.
func (h *history) play() {
	for _, kind := range h.random.Perm(acts) {
		s := h.sessions[h.random.IntN(len(h.sessions))]
		if s.prepared {
			s.end()
		}
		if s.marks == nil {
			s.begin()
		}
		s.act(kind)
		s.act(h.random.IntN(acts))
		switch h.random.IntN(6) {
		case 0, 1:
			s.end()
		case 2:
			s.exec("prepare transaction '%d'", s.xid)
			s.prepared = true
		}
	}
}

func (h *history) endAll() {
	for _, s := range h.sessions {
		if s.marks != nil {
			s.end()
		}
	}
}

func (h *history) tidy() {
	h.endAll()
	for _, kind := range h.random.Perm(chores)[:chores/2] {
		h.sessions[h.random.IntN(len(h.sessions))].tidy(kind)
	}
}
