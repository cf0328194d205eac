package scan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

const crowd = `
create type mood as enum ('good', 'bad'); create domain feeling as mood; create type pair as (m feeling[], n int);
create table t (id int primary key, p pair, s text); insert into t values (1, ('{bad}', 2), 'x');
create table top (id int primary key, s text) partition by range (id);
create table middle partition of top for values from (0) to (10) partition by range (id);
create table leaf partition of middle for values from (0) to (10);
create table other partition of top default; insert into top values (1, 'a'), (11, 'b');
create table parent (id int); create table heir () inherits (parent); insert into heir values (3);
create schema s; create table s.t as select 'elsewhere' w`

// addTables adds tables that each have an index and a TOAST table.
func addTables(c *pgtest.Cluster, count int) {
	c.Exec(fmt.Sprintf(`do $$ begin for i in 1..%d loop
		execute format('create table crowd%%s (id int primary key, s text)', i);
		if i %% 100 = 0 then commit; end if;
	end loop; end $$`, count))
}

func TestOnlyTheTablesOwnCatalogRowsAreKept(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	c.Start()
	c.Exec(crowd)
	addTables(c, 3)
	c.Stop()
	cluster := open(t, c.Dir, 0)
	for _, want := range []struct {
		request      Request
		rows, tables string
	}{
		{Request{Table: "t", Index: "t_pkey"}, "1\t({bad},2)\tx\n", "pair t t_pkey"},
		{Request{Table: "s.t"}, "elsewhere\n", "t"},
		{Request{Table: "top", Index: "top_pkey", Backward: true}, "11\tb\n1\ta\n", "leaf leaf_pkey middle middle_pkey other other_pkey top top_pkey"},
		{Request{Table: "leaf"}, "1\ta\n", "leaf leaf_pkey middle middle_pkey top top_pkey"},
		{Request{Table: "parent", Inherited: true}, "3\n", "heir parent"},
	} {
		rows, _ := export(t, cluster, want.request)
		var kept []string
		for _, rel := range prepare(t, cluster, want.request).catalog.Relations {
			if !rel.IsSystem() && rel.Schema != "pg_toast" {
				kept = append(kept, rel.Name)
			}
		}
		slices.Sort(kept)
		same(t, want.request.Table, rows, want.rows)
		same(t, "kept for "+want.request.Table, strings.Join(kept, " "), want.tables)
	}
}

// BenchmarkOneRow runs "pgahead scan" and psql in turns, each as a process that fetches one
// row by its key. PGAHEAD_TABLES adds that many tables to the database.
func BenchmarkOneRow(b *testing.B) {
	stopped := pgtest.StartFull(b, pgtest.Newest(b))
	stopped.Exec("create table t (id int primary key, s text); insert into t select n, md5(n::text) from generate_series(1, 100000) n")
	addTables(stopped, int(pgtest.Number(b, "PGAHEAD_TABLES", 0)))
	stopped.Exec("vacuum analyze t")
	stopped.Stop()
	running := stopped.Copy()
	running.Start()
	contenders := []func() string{
		func() string {
			return pgtest.Pgahead(b, "scan", "-D", stopped.Dir, "-d", "postgres", "t", "--index", "t_pkey", "--from", "5000", "--to", "5000").Stdout
		},
		func() string { return running.Run("psql", "-XAt", "-F", "\t", "-c", "select * from t where id = 5000") },
	}
	same(b, "the row", strings.TrimSpace(contenders[0]()), strings.TrimSpace(contenders[1]()))
	var spent [2]time.Duration
	for b.Loop() {
		for i, run := range contenders {
			start := time.Now()
			run()
			spent[i] += time.Since(start)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(spent[0].Seconds()*1000/float64(b.N), "pgahead-ms")
	b.ReportMetric(spent[1].Seconds()*1000/float64(b.N), "psql-ms")
	b.ReportMetric(float64(spent[0])/float64(spent[1]), "times-as-long")
}
