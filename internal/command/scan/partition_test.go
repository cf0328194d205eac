package scan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// adopted makes partitions whose indexes exist before their parents', which take them as they are.
const adopted = `
create table p (g int, id int, n int, s text collate "C") partition by list (g);
create table p0 partition of p for values in (0);
create table p1 partition of p for values in (1);
create table p2 (gone int, s text collate "C", n int, id int, g int);
alter table p2 drop gone;
alter table p attach partition p2 for values in (2);
create table sub partition of p for values in (3, 4) partition by list (g);
create table p3 partition of sub for values in (3);
create table p4 partition of sub for values in (4);
insert into p select x % 5, case when x % 7 > 0 then x / 3 end, x, x from generate_series(1, 9000) x;
create index on p1 (id desc); create index on p2 (id nulls first); create index on p3 (id desc nulls last);
create index sub_id on sub (id desc); create index p_id on p (id);
create index on p1 (id desc, n desc); create index on p2 (id nulls first, n); create index on p3 (id desc nulls last, n desc);
create index p_two on p (id, n);
create index on p1 (n, id desc); create index p_mixed on p (n, id);
create index on p1 (s varchar_ops desc); create index p_s on p (s);
create index on p1 (n) where g < 4; create index p_partial on p (n desc) where g < 4;

create table one (id int, s text) partition by range (s);
create table one1 partition of one default;
insert into one select nullif(x, 5), x from generate_series(1, 900) x;
create index on one1 (id desc nulls last); create index one_id on one (id);

create table classes (n int, s text collate "C");
insert into classes select x, x / 9 || repeat(' ', x & 3) from generate_series(-900, 900) x;
create index as_oid on classes (n oid_ops); create index as_padded on classes (s bpchar_ops, n);

create operator class backward_ops for type int4 using btree as
	operator 1 >, operator 2 >=, operator 3 =, operator 4 <=, operator 5 <, function 1 btint4cmp(int4, int4);
create table custom (n int); create index custom_n on custom (n backward_ops);

create index p_bad on p (g);
update pg_index set indisvalid = false where indexrelid = 'p4_g_idx'::regclass`

func TestEachIndexHasItsOwnOrder(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, ends(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg)
		c.Exec(adopted, "vacuum p2")
		c.Stop()
		server, clusters := newOracle(t, c, "postgres"), openAll(t, c.Dir)
		for i, r := range []struct {
			rangeCase
			columns string
		}{
			{rangeCase{table: "p", index: "p_id", key: "id", from: "100", to: "1999"}, "id"},
			{rangeCase{table: "sub", index: "sub_id", key: "id", order: "id desc nulls first", from: "100", to: "1999"}, "id"},
			{rangeCase{table: "p", index: "p_two", key: "id", order: "id asc nulls last, n asc nulls last", from: "100", to: "199"}, ""},
			{rangeCase{table: "p", index: "p_s", key: "s", from: "2", to: "31"}, ""},
			{rangeCase{table: "p", index: "p_partial", key: "n", order: "n desc nulls first", from: "7", to: "5000", where: "g < 4"}, ""},
			{rangeCase{table: "one", index: "one_id", key: "id", from: "3", to: "800"}, ""},
			{rangeCase{table: "classes", index: "as_oid", key: "n::oid", from: "500", to: "4294967000"}, ""},
			{rangeCase{table: "classes", index: "as_padded", key: "s::bpchar", order: "s::bpchar asc, n asc", from: "12 ", to: "40"}, ""},
		} {
			for j, bounds := range [][2]*string{{&r.from, &r.to}, {nil, nil}, {&r.from, nil}, {nil, &r.to}} {
				plan := prepare(t, clusters[(i+j)%len(clusters)], Request{Table: r.table, Index: r.index, Columns: r.columns, From: bounds[0], To: bounds[1]})
				for _, plan.request.Backward = range []bool{false, true} {
					var got strings.Builder
					if _, err := plan.Run(t.Context(), &got); err != nil {
						t.Fatal(err)
					}
					sql := r.sql(r.columns, bounds[0], bounds[1], plan.request.Backward)
					same(t, sql, got.String(), server.query(t, sql))
				}
			}
		}
		refusal(t, clusters[0], Request{Table: "p", Index: "p_mixed"}, "p1_n_id_idx", "column id has another direction")
		refusal(t, clusters[0], Request{Table: "p", Index: "p_bad"}, "p4_g_idx", "invalid")
		refusal(t, clusters[0], Request{Table: "custom", Index: "custom_n", From: new("1")}, "backward_ops")
	})
}

func TestFewDescriptors(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, ends(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg)
		c.Exec(`create table p (id int primary key, s text) partition by hash (id);
			alter table p alter s set storage external;
			do $$ begin for i in 0..99 loop
				execute format('create table p%s partition of p for values with (modulus 100, remainder %1$s)', i);
			end loop; end $$;
			insert into p select x, case when x % 100 = 0 then repeat(md5(x::text), 80) end from generate_series(1, 50000) x`)
		c.Exec("vacuum p")
		c.Stop()
		server, other := newOracle(t, c, "postgres"), c.Copy()
		run := func(limit int, args ...string) string {
			cmd := pgtest.Command(t, append(args, "--jobs=300", "--io-concurrency=1000", "--direct=on")...)
			cmd.Path, cmd.Args = "/bin/sh", slices.Concat([]string{"sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit), "sh", cmd.Path}, cmd.Args[1:])
			return expectRun(t, pgtest.Capture(t, cmd), 0)
		}
		for _, limit := range []int{256, 64} {
			for args, sql := range map[string]string{
				"p": "table p", "p --index p_pkey": "table p order by id", "p --index p_pkey --desc --columns id": "select id from p order by id desc",
			} {
				same(t, args, run(limit, append([]string{"scan", "-D", c.Dir, "-d", "postgres"}, strings.Fields(args)...)...), server.query(t, sql))
			}
			run(limit, "verify", "-D", c.Dir)
			run(limit, "diff", c.Dir, other.Dir)
		}
	})
}
