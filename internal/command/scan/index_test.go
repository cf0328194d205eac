package scan

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// rangeCase is a scan of an index, and how to ask the server for the same.
type rangeCase struct {
	table, index string
	key          string // the first column, as a condition names it
	order        string // the index's, each column with its direction and nulls spelt out; key if empty
	from, to     string
	where        string
}

func (r rangeCase) sql(columns string, from, to *string, backward bool) string {
	sql := fmt.Sprintf("select %s from %s where %s", cmp.Or(columns, "*"), r.table, cmp.Or(r.where, "true"))
	if from != nil {
		sql += fmt.Sprintf(" and %s >= '%s'", r.key, *from)
	}
	if to != nil {
		sql += fmt.Sprintf(" and %s <= '%s'", r.key, *to)
	}
	order := cmp.Or(r.order, r.key+" asc nulls last")
	if backward {
		order = strings.NewReplacer(" asc", " desc", " desc", " asc", " first", " last", " last", " first").Replace(order)
	}
	return sql + " order by " + order
}

var rangeCases = []rangeCase{
	{table: "t", index: "t_id", key: "id", from: "1234", to: "4321"},
	{table: "t", index: "t_i", key: "i", from: "20", to: "230"},
	{table: "t", index: "t_i_plain", key: "i", from: "210", to: "280"},
	{table: "t", index: "t_i_desc", key: "i", order: "i desc nulls first, id asc nulls last", from: "20", to: "100"},
	{table: "t", index: "t_i_nulls_first", key: "i", order: "i asc nulls first, id desc nulls first", from: "20", to: "100"},
	{table: "t", index: "t_i_desc_nulls_last", key: "i", order: "i desc nulls last, id asc nulls last", from: "100", to: "20"},
	{table: "t", index: "t_l", key: "l", from: "-500000000001", to: "+500000000000"},
	{table: "t", index: "t_s", key: "s", from: "-3", to: " 3 "},
	{table: "t", index: "t_d", key: "d", from: "2020-02-29", to: "2020-3-9"},
	{table: "t", index: "t_d", key: "d", from: "0044-03-15 BC", to: "infinity"},
	{table: "t", index: "t_ts", key: "ts", from: "2020-01-02", to: "2020-01-04T01:29:59.999999"},
	{table: "t", index: "t_tz", key: "tz", from: "2020-01-02 05:30+05:30", to: "2020-01-04 01:30:00-03"},
	{table: "t", index: "t_u", key: "u", from: "40000000-0000-0000-0000-000000000000", to: "C4CA4238A0B923820DCC509A6F75849B"},
	{table: "t", index: "t_n", key: "n", from: "-1.25e4", to: "00.750"},
	{table: "t", index: "t_n", key: "n", from: "-Infinity", to: "-.0001"},
	{table: "t", index: "t_f", key: "f", from: "-0", to: "NaN"},
	{table: "t", index: "t_b", key: "b", from: "t", to: "false"},
	{table: "t", index: "t_y", key: "y", from: `\x40`, to: `\xC4CA`},
	{table: "t", index: "t_c", key: "c", from: "", to: "k17"},
	{table: "t", index: "t_v", key: "v", from: "é15", to: "é2"},
	{table: "t", index: "t_p", key: "p", from: "p15  ", to: "p17"},
	{table: "t", index: "t_nm", key: "nm", from: "n15", to: "n17"},
	{table: "t", index: "t_long", key: "long", from: "050", to: "120zzz"},
	{table: "t", index: "T expression", key: "(i % 17)", order: "(i % 17) asc nulls last, id asc nulls last", from: "3", to: "3"},
	{table: "t", index: "t_partial", key: "i", from: "20", to: "100", where: "b"},
	{table: "tiny", index: "tiny_pkey", key: "a", from: "1", to: "2"},
	{table: "emptied", index: "emptied_pkey", key: "a", from: "1000", to: "2000"},
	{table: "growing", index: "growing_a", key: "a", from: "100", to: "3500"},
	{table: "parted", index: "parted_k", key: "k", from: "-400", to: "2100"},
	{table: "parted", index: "parted_region", key: "region", order: "region desc nulls first, k asc nulls first", from: "b", to: "c"},
	{table: "unparted", index: "unparted_k", key: "k", from: "1", to: "2"},
}

// through is what the server gives when index is the only one of t that it can
// use. Equal keys must come in the same order too.
func (o oracle) through(t *testing.T, index, sql string) string {
	t.Helper()
	setup := `begin; set local enable_seqscan = off; set local enable_sort = off; set local enable_incremental_sort = off;
		update pg_index set indisvalid = false where indrelid = 't'::regclass and indexrelid <> '"%s"'::regclass`
	if _, err := o.conn.Exec(t.Context(), fmt.Sprintf(setup, index)); err != nil {
		t.Fatal(err)
	}
	defer o.conn.Exec(t.Context(), "rollback")
	return o.query(t, sql)
}

func TestIndexScans(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg)
		load(c, "indexes.sql")
		if c.Cluster.Exec(t.Context(), "create unique index concurrently t_failed on t (i)") == nil {
			t.Fatal("the keys are unique")
		}
		c.Stop()
		server, clusters := newOracle(t, c, "postgres"), openAll(t, c.Dir)
		t.Run("ranges", func(t *testing.T) { testRanges(t, server, clusters, pg == pgtest.Newest(t)) })
		t.Run("random", func(t *testing.T) { testRandomRanges(t, server, clusters) })
		t.Run("index-only", func(t *testing.T) { testIndexOnly(t, server, clusters[0]) })
		t.Run("families", func(t *testing.T) { testFamilies(t, server, clusters) })
		t.Run("limit", func(t *testing.T) { testLimitReadsLittle(t, open(t, c.Dir, 0)) })
		t.Run("refusals", func(t *testing.T) { testIndexRefusals(t, clusters[0]) })
	})
}

func testRanges(t *testing.T, server oracle, clusters []*Cluster, everyBound bool) {
	for i, r := range rangeCases {
		columns := ""
		if r.table == "t" {
			columns = "id, i, note"
		}
		for j, bounds := range [][2]*string{{&r.from, &r.to}, {nil, nil}, {&r.from, nil}, {nil, &r.to}} {
			if !everyBound && j != i%4 {
				continue
			}
			plan := prepare(t, clusters[(i+j)%len(clusters)], Request{Table: r.table, Index: r.index, Columns: columns, From: bounds[0], To: bounds[1]})
			for _, plan.request.Backward = range []bool{false, true} {
				var got strings.Builder
				if _, err := plan.Run(t.Context(), &got); err != nil {
					t.Fatal(err)
				}
				sql := r.sql(columns, bounds[0], bounds[1], plan.request.Backward)
				same(t, r.index+": "+sql, got.String(), server.through(t, r.index, sql))
			}
		}
	}
	for index, order := range map[string]string{"t_words": "words", "t_arr": "arr"} {
		got, _ := export(t, clusters[0], Request{Table: "t", Index: index})
		same(t, index, got, server.through(t, index, "select * from t order by "+order))
	}
	got, _ := export(t, clusters[0], Request{Table: "t", Index: "t_words_pattern", From: new("B2"), To: new("a1")})
	same(t, "text_pattern_ops", got, server.through(t, "t_words_pattern", "select * from t where words ~>=~ 'B2' and words ~<=~ 'a1' order by words using ~<~"))
}

func testRandomRanges(t *testing.T, server oracle, clusters []*Cluster) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 30 {
		r, first := rangeCase{table: "t", index: "t_i", key: "i"}, random.IntN(310)
		if i%2 == 0 {
			r.index, r.key = "t_long", "long"
		}
		from, to := fmt.Sprintf("%03d", first), fmt.Sprintf("%03d", first+random.IntN(80))
		request := Request{Table: "t", Index: r.index, From: &from, To: &to, Backward: random.IntN(2) == 0, Limit: new(random.Int64N(600))}
		sql := fmt.Sprint(r.sql("", &from, &to, request.Backward), " limit ", *request.Limit)
		got, _ := export(t, clusters[i%len(clusters)], request)
		same(t, sql, got, server.through(t, r.index, sql))
	}
}

func testIndexOnly(t *testing.T, server oracle, c *Cluster) {
	for _, r := range []struct{ index, columns, order string }{{"t_id", "n, nm, id", "id"}, {"t_nm", "nm", "nm"}, {"t_long", "long", "long"}, {"t_i", "i", "i"}} {
		got, result := export(t, c, Request{Table: "t", Index: r.index, Columns: r.columns})
		same(t, r.index, got, server.through(t, r.index, fmt.Sprintf("select %s from t order by %s", r.columns, r.order)))
		if result.FromIndex == 0 || result.FromIndex == result.Rows {
			t.Errorf("%s: %d of %d rows came from the index, though part of the table is all visible", r.index, result.FromIndex, result.Rows)
		}
	}
	got, result := export(t, c, Request{Table: "parted", Index: "parted_k", From: new("0"), Count: true})
	same(t, "count", fmt.Sprintln(result.Rows), server.query(t, "select count(*) from parted where k >= 0"))
	if got != "" || result.Table.Blocks != 0 {
		t.Errorf("a count of an all-visible table wrote %q and read %d of its pages", got, result.Table.Blocks)
	}
	if _, result = export(t, c, Request{Table: "t", Index: "t_long", Count: true, Backward: true}); result.Index.MeanIOSize() < 4 {
		t.Errorf("leaves were read %.1f at a time", result.Index.MeanIOSize())
	}
}

func testFamilies(t *testing.T, server oracle, clusters []*Cluster) {
	for _, c := range clusters {
		for sql, r := range map[string]Request{
			"table parted": {Table: "parted"}, "table parted_high": {Table: "parted_high"}, "table parted_mid": {Table: "parted_mid"},
			"table unparted": {Table: "unparted"}, "table only parent": {Table: "parent"}, "table parent": {Table: "parent", Inherited: true},
			"table parted limit 2000": {Table: "parted", Limit: new(int64(2000))},
		} {
			got, _ := export(t, c, r)
			same(t, sql, got, server.query(t, sql))
		}
	}
}

func testLimitReadsLittle(t *testing.T, c *Cluster) {
	for _, backward := range []bool{false, true} {
		for _, key := range []int{3001, 3500, 4999} {
			r := Request{Table: "growing", Index: "growing_a", From: new(strconv.Itoa(key - 1000)), To: new(strconv.Itoa(key)), Backward: backward, Limit: new(int64(1))}
			// The metapage, the root, a leaf and a page of the table.
			if _, result := export(t, c, r); result.Rows != 1 || result.Index.Reads+result.Table.Reads > 4+1 {
				t.Errorf("%d rows took %d index and %d table pages", result.Rows, result.Index.Reads, result.Table.Reads)
			}
		}
	}
	if _, result := export(t, c, Request{Table: "growing", Limit: new(int64(1))}); result.Table.Reads != 1 {
		t.Errorf("the first row took %d pages", result.Table.Reads)
	}
}

func testIndexRefusals(t *testing.T, c *Cluster) {
	refusal(t, c, Request{Table: "t", Index: "t_words", From: new("a")}, `collation "from_libc"`, "leave out --from")
	refusal(t, c, Request{Table: "t", Index: "t_arr", To: new("{1}")}, "type _int4")
	refusal(t, c, Request{Table: "t", Index: "t_hash"}, "not a B-tree")
	refusal(t, c, Request{Table: "t", Index: "t_failed"}, "invalid")
	refusal(t, c, Request{Table: "parted", Index: "parted_unfinished"}, "invalid")
	refusal(t, c, Request{Table: "parted", Index: "parted_words"}, "cannot be merged", "from_libc")
	refusal(t, c, Request{Table: "parent", Index: "parent_pkey", Inherited: true}, "does not cover public.heir")
	refusal(t, c, Request{Table: "tiny", Index: "t_i"}, `no index "t_i"`, "tiny_pkey")
	refusal(t, c, Request{Table: "t", From: new("1")}, "need --index")
	refusal(t, c, Request{Table: "t", Index: "t_s", From: new("40000")}, "--from", "out of range")
	refusal(t, c, Request{Table: "t", Index: "t_d", To: new("2021-02-29")}, "--to", "out of range")
	refusal(t, c, Request{Table: "t", Index: "t_n", To: new("1; drop")}, "not a valid numeric")

	var warnings []string
	c.options.Warn = func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	prepare(t, c, Request{Table: "t", Index: "t_partial"})
	prepare(t, c, Request{Table: "parent"})
	for _, word := range []string{"t_partial is partial", "--inherited"} {
		if !slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, word) }) {
			t.Errorf("no warning has %q: %q", word, warnings)
		}
	}
}
