package undo

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// In these tables an id is never used again, and every update raises the version. So
// COPY before and after a transaction shows which rows it deleted and which it overwrote.
const historySchema = `
	create sequence ids;
	create type mood as enum ('glad', 'sad');
	create table plain (id int primary key default nextval('ids'), version int default 0, region int, note text, mood mood default 'glad') with (fillfactor = 70);
	create table parted (like plain including defaults) partition by list (region);
	create table parted_0 partition of parted for values in (0);
	create table parted_1 partition of parted for values in (1);
	create table parted_2 partition of parted for values in (2);
	create index parted_id on parted (id);
	create index plain_id on plain (id);
	create table noise (like plain including all)`

// In a script, $t is the table, $n a number of the step's own, and each $some a new choice of rows.
const (
	insert = `insert into $t (region, note) select n % 3, case when n % 20 = 0 then (select string_agg(md5(n * i || ''), '') from generate_series(1, 200) i)
		when n % 20 = 1 then repeat('long ', 2000) else 'row ' || n end from generate_series(1, 100) n`
	update = "update $t set version = version + 1 where $some"
	remove = "delete from $t where $some"
	move   = "update $t set version = version + 1, region = (region + 1) % 3 where $some"
)

// accidents are transactions whose losses are asked for.
var accidents = map[string][]string{
	"delete":      {remove},
	"update":      {update, "update $t set version = version + 1, note = 'new' where $some"},
	"mixture":     {insert, update, remove, update, "select from $t for update", remove},
	"savepoints":  {"savepoint a", remove, update, "rollback to a", update, "savepoint b", remove, "release b", "savepoint c", "delete from $t", "rollback to c"},
	"moves":       {move, move, remove, update},
	"truncate":    {update, "truncate $t", insert},
	"no truncate": {"savepoint a", "truncate $t", "rollback to a", remove},
	"new column":  {"alter table $t add column c$n int default $n", remove, update},
	"rewrite":     {remove, "alter table $t add column c$n float8 default random()"},
	"recreate": {"drop table $t cascade", "create table $t (like noise including defaults) partition by list (region)",
		"create table $t_$n partition of $t default", "create index $t_id on $t (id)", insert},
}

// chores come between accidents, outside any transaction.
var chores = [][]string{
	{"vacuum (freeze) $t"},
	{"checkpoint"},
	{"vacuum full $t"},
	{"vacuum full pg_class", "vacuum full pg_attribute", "vacuum full pg_type"},
	{"reindex table $t"},
	{"alter table $t add column d$n text default 'added'", update},
	{"alter table $t add column d$n int", "alter table $t drop column d$n"},
	{"alter table $t alter version type numeric using version + 0"},
	{"alter table $t rename to away", "vacuum full away", "alter table away rename to $t"},
	{"alter type mood add value 'mood $n'", "update $t set version = version + 1, mood = 'mood $n' where $some"},
	{"create tablespace s$n location ''", "alter table $t set tablespace s$n"},
	{"begin", "truncate $t", insert, "rollback"},
}

// moment is an accident, with the table's rows before and after it.
type moment struct {
	name, table, xid     string
	before, after, byKey string
	flags                []string // a target just after it
}

type history struct {
	*site
	random      *rand.Rand
	main, other session
	steps       int
}

func (h *history) expand(table string, script ...string) (statements []string) {
	h.steps++
	for _, sql := range script {
		some := fmt.Sprintf("id %% %d = %d", 2+h.random.IntN(4), h.random.IntN(2))
		statements = append(statements, strings.NewReplacer("$t", table, "$n", strconv.Itoa(h.steps), "$some", some).Replace(sql))
	}
	return statements
}

func (h *history) table() string { return []string{"plain", "parted"}[h.random.IntN(2)] }

// play commits an accident, in one phase or two, while other transactions come and go.
func (h *history) play(name string) moment {
	m := moment{name: name, table: h.table()}
	if name == "moves" {
		m.table = "parted"
	}
	all := "select * from " + m.table
	h.main.exec(h.expand(m.table, insert, update)...)
	m.before, m.byKey = h.main.copy(all), h.main.copy(all+" order by id")
	// A lock that the update leaves in place makes it a member of a multixact.
	if name == "update" {
		h.other.begin(all + " for key share")
	} else {
		h.other.begin(h.expand("noise", insert)...)
	}
	m.xid = h.main.begin(h.expand(m.table, accidents[name]...)...)
	h.other.exec("commit")
	if h.random.IntN(3) == 0 {
		h.main.exec("prepare transaction 'p'", "checkpoint", "vacuum (skip_locked) "+m.table, "commit prepared 'p'")
	} else {
		h.main.exec("commit")
	}
	h.other.begin(h.expand(m.table, insert, remove)...) // still open at the target
	m.after = h.main.copy(all)
	switch h.random.IntN(4) {
	case 0:
		m.flags = []string{"--target-xid", m.xid}
	case 1:
		m.flags = []string{"--target-time", h.main.value("clock_timestamp()")}
	case 2:
		m.flags = []string{"--target-lsn", h.main.value("pg_create_restore_point('lsn')"), "--target-inclusive=false"}
	default:
		h.main.value("pg_create_restore_point('" + name + "')")
		m.flags = []string{"--target-name", name}
	}
	h.other.exec("rollback")
	h.main.exec(h.expand(m.table, "vacuum $t", insert)...)
	return m
}

// lost divides rows from before the accident by what has become of them.
func (m *moment) lost(rows string) (deleted, updated string) {
	versions := map[string]string{}
	for row := range strings.Lines(m.after) {
		fields := strings.SplitN(row, "\t", 3)
		versions[fields[0]] = fields[1]
	}
	for row := range strings.Lines(rows) {
		fields := strings.SplitN(row, "\t", 3)
		if version, there := versions[fields[0]]; !there {
			deleted += row
		} else if version != fields[1] {
			updated += row
		}
	}
	return deleted, updated
}

func (m *moment) check(t *testing.T, from source, byIndex bool) {
	from = append(source{"-d", "postgres", m.table}, from...)
	from.prints(t, m.after, m.flags...)
	rows := m.before
	if byIndex {
		rows, from = m.byKey, append(from, "--index", m.table+"_id")
	}
	deleted, updated := m.lost(rows)
	if deleted+updated == "" {
		t.Fatal("the accident took no row")
	}
	out := from.prints(t, deleted, "--lost-by", m.xid)
	if updated == "" {
		says(t, out, "updated none")
	} else {
		says(t, out, "updated "+units.Count(strings.Count(updated, "\n"), "row"))
		from.prints(t, updated, "--lost-by", m.xid, "--lost", "updated")
	}
}

func TestSeededHistories(t *testing.T) {
	t.Parallel()
	first := pgtest.Seed(t)
	for seed := first; seed < first+pgtest.Number(t, "PGAHEAD_SEEDS", 1); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			all := pgtest.Majors(t)
			testHistory(t, all[seed%uint64(len(all))], rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func testHistory(t *testing.T, pg pgtest.Install, random *rand.Rand) {
	t.Log("PostgreSQL", pg)
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	h := &history{random: random, site: newSite(t, pg, pgtest.Options{Settings: []string{
		"wal_level=" + pick("replica", "logical"), "wal_compression=" + pick("off", "pglz"),
	}})}
	h.main, h.other = connect(t, h.Cluster, "postgres"), connect(t, h.Cluster, "postgres")
	backUp := func(label string) {
		h.backUp(label, strings.Fields(pick("", "", "--format=tar", "--format=tar --compress=1"))...)
	}
	// The tables may be younger than the first backup.
	early := random.IntN(3) == 0
	if early {
		backUp("first")
	}
	h.main.exec(historySchema)
	h.main.exec(append(h.expand("plain", insert), h.expand("parted", insert)...)...)
	if !early {
		backUp("first")
	}

	names, order := slices.Sorted(maps.Keys(accidents)), random.Perm(len(chores))
	random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	var moments []moment
	second := random.IntN(2 * len(names))
	for i, name := range names {
		h.main.exec(h.expand(h.table(), chores[order[i]]...)...)
		moments = append(moments, h.play(name))
		// Some releases leave an in-place tablespace out of a backup.
		if i == second && h.main.value("count(*) from pg_tablespace") == "2" {
			backUp("second")
		}
	}
	last := map[string]string{"plain": h.main.copy("table plain"), "parted": h.main.copy("table parted")}
	from := h.finish()

	for _, m := range moments {
		byIndex := random.IntN(3) == 0
		parallel(t, m.name, func(t *testing.T) { m.check(t, from, byIndex) })
	}
	table, m := h.table(), moments[random.IntN(len(moments))]
	parallel(t, "the end of WAL", func(t *testing.T) { from.prints(t, last[table], "-d", "postgres", table) })
	parallel(t, "a server with one table", func(t *testing.T) {
		c := from.restores(t, pg, append([]string{"-d", "postgres", "--only", m.table}, m.flags...)...)
		sameRows(t, m.table+" after "+m.name, connect(t, c, "postgres").copy("table "+m.table), m.after)
	})
}
