package scan

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/copyfmt"
	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// loadFloats adds random bit patterns, every power of two with its neighbours,
// and short decimals, which are the ones that can lie half-way between floats.
func loadFloats(t testing.TB, c *pgtest.Cluster) {
	var rows strings.Builder
	add := func(r float32, d float64) { fmt.Fprintf(&rows, "%g\t%g\n", r, d) }
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		add(math.Float32frombits(random.Uint32()), math.Float64frombits(random.Uint64()))
		r, _ := strconv.ParseFloat(fmt.Sprintf("%de%d", random.Int64N(1e8)>>random.IntN(26), random.IntN(24)-12), 32)
		d, _ := strconv.ParseFloat(fmt.Sprintf("%de%d", random.Int64N(1e17)>>random.IntN(56), random.IntN(48)-24), 64)
		add(float32(r), d)
	}
	for exponent := range uint64(2047) {
		for step := range uint64(3) {
			add(math.Float32frombits(uint32(exponent%255<<23+step-1)), math.Float64frombits(exponent<<52+step-1))
		}
	}
	if _, err := c.Connect("postgres").PgConn().CopyFrom(t.Context(), strings.NewReader(rows.String()), "copy floats from stdin"); err != nil {
		t.Fatal(err)
	}
}

func TestEveryTypeEqualsCopy(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartFull(t, pg)
		load(c, "types.sql")
		loadFloats(t, c)
		// The catalogs' own files move, and the relation maps with them.
		c.Exec("vacuum full pg_class, pg_attribute, pg_type, pg_database, pg_enum")
		c.Stop()
		server, clusters := newOracle(t, c, "postgres"), openAll(t, c.Dir)
		databases, err := clusters[0].List(t.Context(), "postgres")
		if err != nil {
			t.Fatal(err)
		}
		tables := databases[0].Tables
		want := server.query(t, "select count(*) from pg_class where oid >= 16384 and relkind in ('r', 'm', 'S')")
		same(t, "tables listed", fmt.Sprintln(len(tables)), want)
		for _, table := range tables { // first, since on 19 a read may add a visibility map
			size := server.query(t, fmt.Sprintf("select pg_table_size($$%s$$)", table.Name))
			same(t, "size of "+table.Name, fmt.Sprintln(table.Bytes), size)
		}
		for i, table := range tables {
			what := table.Name
			if table.Kind != "table" {
				what = "(table " + what + ")"
			}
			got, _ := export(t, clusters[i%3], Request{Table: table.Name})
			same(t, table.Name, got, server.copy(t, what, ""))
			got, _ = export(t, clusters[(i+1)%3], Request{Table: table.Name, Header: true, Format: copyfmt.Format{CSV: true}})
			same(t, table.Name+" as CSV", got, server.copy(t, what, "(format csv, header)"))
		}
		// The catalogs have types that no other table can.
		for name := range strings.FieldsSeq(server.query(t, "select relname from pg_class where relnamespace = 11 and relkind = 'r'")) {
			got, _ := export(t, clusters[0], Request{Table: "pg_catalog." + name})
			same(t, name, got, server.copy(t, "pg_catalog."+name, ""))
		}
		for table, columns := range map[string]string{
			"generated": "twice, A", `"Odd schema"."T.x"`: `"A b"`, `postgres.PUBLIC."one, ""odd"" column"`: `"\."`,
			"pg_authid": "rolname,rolsuper", "pg_rewrite": "ev_action", "pg_catalog.pg_proc": "proname,proargtypes,proargnames,proargmodes,prosrc",
		} {
			got, _ := export(t, clusters[0], Request{Table: table, Columns: columns, Header: true})
			same(t, table, got, server.copy(t, fmt.Sprintf("(select %s from %s)", columns, table), "(header)"))
		}
	})
}

func TestExtensionsEqualCopy(t *testing.T) {
	t.Parallel()
	c := pgtest.StartFull(t, pgtest.Extended(t))
	load(c, "extensions.sql")
	c.Exec("create table boxes (b box2d); create type hstore as (a int); create table namesake as select row(1)::hstore h")
	c.Stop()
	server, cluster := newOracle(t, c, "postgres"), open(t, c.Dir, 0)
	for _, table := range []string{"vectors", "geometries", "namesake"} {
		got, _ := export(t, cluster, Request{Table: table})
		same(t, table, got, server.copy(t, table, ""))
	}
	refusal(t, cluster, Request{Table: "boxes"}, "box2d", "restore -d postgres --only public.boxes")

	random := rand.New(rand.NewPCG(pgtest.Seed(t), 0))
	for _, s := range specimensOf(t, cluster, 400, "vectors", "geometries") {
		s.eachValue(s.tuple, func(typ *datum.Type, value []byte) {
			for range 20 {
				printValue(t, typ, mutate(random, value))
			}
		})
	}
}

const bigValues = `
	create table big (id int primary key, plain bytea, pglz text compression pglz, other text compression %s, j jsonb, a int[]);
	alter table big alter plain set storage external;
	create function hashes(seed int, n int, times int) returns text language sql as
		$$ select string_agg(repeat(md5(seed || '/' || x), times) || E'\n', '') from generate_series(1, n) x $$;
	insert into big select id, left(hashes(id, n / 33 + 1, 1), n)::bytea, hashes(id, n / 129, 4), hashes(-id, n / 129, 4),
		to_jsonb(string_to_array(hashes(id, n / 330, 2), E'\n')), array(select generate_series(1, n / 40))
		from unnest(array[10, 1996, 2100, 3992, 3993, 8000, 300 * 1024, 300 * 1024, 2000000] || array_fill(5000, array[150])) with ordinality v (n, id0), cast(id0 as int) id;
	insert into big (id, pglz, other) values (1000, repeat('inline ', 5000), repeat('inline ', 5000)), (1001, repeat('a', 5000000), repeat('a', 5000000));
	update big set pglz = pglz || 'changed' where id %% 3 = 0;
	delete from big where id %% 10 = 0 and id < 1000`

func TestToastEqualsCopy(t *testing.T) {
	t.Parallel()
	pgtest.Compressing(t) // some install must have lz4
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c, method := pgtest.Start(t, pg), "pglz"
		if pg.LZ4 {
			method = "lz4"
		}
		// The second insert fills the holes, so its values' chunks are scattered.
		c.Exec(fmt.Sprintf(bigValues, method), "vacuum big", "insert into big (id, plain) select 2000 + id, plain || 'x' from big where id between 5 and 30")
		same(t, "compression", c.Value("select pg_column_compression(pglz) || pg_column_compression(other) from big where id = 7"), "pglz"+method)
		c.Stop()
		server := newOracle(t, c, "postgres")
		stored, backward := server.copy(t, "big", ""), server.query(t, "select * from big order by id desc")
		for _, cluster := range openAll(t, c.Dir) {
			got, result := export(t, cluster, Request{Table: "big"})
			same(t, "in stored order", got, stored)
			if cluster.options.Memory == mostMemory && result.Toast.MeanIOSize() < 2 {
				t.Errorf("TOAST pages were read %.1f at a time", result.Toast.MeanIOSize())
			}
			got, _ = export(t, cluster, Request{Table: "big", Index: "big_pkey", Backward: true})
			same(t, "backward", got, backward)
		}
	})
}

func TestOtherEncodingsAndTablespaces(t *testing.T) {
	t.Parallel()
	c := pgtest.StartFull(t, pgtest.Newest(t))
	c.Exec(fmt.Sprintf("create tablespace elsewhere location '%s'", pgtest.Dir(t)))
	words := map[string]string{"LATIN1": "größe", "WIN1251": "размер", "EUC_JP": "大きさ", "SQL_ASCII": "größe"}
	for encoding, word := range words {
		c.Exec(fmt.Sprintf(`create database "%s" encoding '%[1]s' locale 'C' template template0 tablespace elsewhere`, encoding))
		name := word
		if encoding == "EUC_JP" {
			name = "t"
		}
		script := `set client_encoding = UTF8; create table t%[1]s (c%[1]s text) tablespace pg_default; create index i on t%[1]s (c%[1]s);
			insert into t%[1]s values ('a'), ('%[2]s'), ('%[2]s, "%[2]s"')`
		conn := c.Connect(encoding)
		for statement := range strings.SplitSeq(fmt.Sprintf(script, name, word), ";") {
			if _, err := conn.PgConn().Exec(t.Context(), statement).ReadAll(); err != nil {
				t.Fatal(err)
			}
		}
	}
	c.Stop()
	cluster, copied := open(t, c.Dir, 0), c.Copy()
	copied.Start()
	for encoding, word := range words {
		server := oracle{copied.Connect(encoding)}
		if _, err := server.conn.PgConn().Exec(t.Context(), "set client_encoding = UTF8").ReadAll(); err != nil {
			t.Fatal(err)
		}
		r := Request{Database: encoding, Table: "t" + word, Columns: "c" + word, Index: "i", From: &word, Header: true, Format: copyfmt.Format{CSV: true}}
		what := fmt.Sprintf("(select * from t%s offset 1)", word)
		if encoding == "EUC_JP" {
			r.Table, r.Columns, what = "tt", "", "(select * from tt offset 1)"
			refusal(t, cluster, r, "cannot be converted", "EUC_JP")
			r.From = new("b")
		}
		got, _ := export(t, cluster, r)
		same(t, encoding, got, server.copy(t, what, fmt.Sprintf("(format csv, header, encoding '%s')", encoding)))
	}
}
