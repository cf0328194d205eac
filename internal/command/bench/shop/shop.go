// Package shop is a workload whose data compress as real data do, 5 or 6 to 1.
//
// [Load] makes orders and events. After a backup, [Trade] runs checkpoint cycles of
// small transactions, which between them change most pages, and drops a small table
// near the end. All sizes grow in proportion to the scale.
package shop

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// DefaultScale makes 1.5 GB of data and 4 GB of WAL.
const DefaultScale = 100

// Cycles is the usual number of checkpoint cycles.
const Cycles = 6

// DroppedTable is the table that Trade drops, in the database postgres.
const DroppedTable = "public.coupons"

// For each unit of scale.
const (
	orders       = 36_000
	events       = 24_000
	transactions = 1_600 // in a cycle
)

// Space returns generous estimates of the bytes of data and of WAL.
func Space(scale, cycles int) (data, wal int64) {
	const mB = 1 << 20
	return int64(scale*(16+cycles/3)+48) * mB, int64(scale*cycles*8+96) * mB
}

// event is the columns of the event n that concerns the order o.
const event = `
	n, o, timestamptz '2026-01-01' + n * interval '2 s' + random() * interval '2 s',
	(array['viewed', 'paid', 'packed', 'shipped', 'delivered'])[1 + floor(random() * 5)],
	'{"source": "' || (array['web', 'app', 'warehouse', 'carrier'])[1 + floor(random() * 4)] ||
		'", "terminal": ' || floor(random() * 400) || ', "retries": 0, "operator": "automatic", "result": "accepted"}'`

const schema = `
	create table orders (id bigint not null, customer int not null, placed timestamptz not null, status text not null,
		cents int not null, reference text not null, address text not null, items text not null) with (fillfactor = 90);
	create table events (id bigint not null, order_id bigint not null, at timestamptz not null, kind text not null, detail text not null);
	create table coupons (id int primary key, code text not null, percent int not null, uses int not null)`

const fillOrders = `
	insert into orders select n, floor(random() * %[1]d / 10), timestamptz '2026-01-01' + n * interval '1 s' + random() * interval '1 s',
		'open', 100 * floor(random() * 300) + 99, to_hex(floor(random() * 2^40)::bigint),
		floor(1 + random() * 200) || (array[' Mill Lane', ' Station Road', ' Harbour Street', ' Orchard Way'])[1 + floor(random() * 4)] ||
			(array[', Northfield', ', Easthaven', ', Southbridge', ', Westmoor'])[1 + floor(random() * 4)],
		'[{"article": ' || floor(random() * 5000) || ', "quantity": ' || floor(1 + random() * 3) ||
			', "gift_wrap": false, "warehouse": "central", "delivery": "standard", "returnable": true}]'
	from (select generate_series(1, %[1]d)) s (n)`

// Load fills the tables of a running cluster.
func Load(ctx context.Context, c *pgserver.Cluster, scale int) error {
	return c.Exec(ctx, "select setseed(0)", schema,
		fmt.Sprintf(fillOrders, scale*orders),
		fmt.Sprintf("insert into events select %s from (select n, n * %d::bigint / %d from (select generate_series(1, %d)) s (n)) s (n, o)", event, orders, events, scale*events),
		"insert into coupons select n, upper(left(md5(n::text), 10)), 5 + n % 4 * 5, 0 from generate_series(1, 1000) n",
		"alter table orders add primary key (id)", "create index on orders (customer)", "alter table events add primary key (id)",
		"vacuum (freeze, analyze)")
}

// loop runs transactions inside the server, which is several times quicker than a client.
const loop = `do $$
	declare o bigint; last bigint := (select max(id) from events);
	begin
		for n in last + 1 .. last + %d loop
			o := 1 + floor(random() * %d);
			update orders set status = (array['paid', 'packed', 'shipped', 'closed'])[1 + n %% 4] where id = o;
			insert into events values (%s);
			if %t and n %% 100 = 0 then
				update coupons set uses = uses + 1 where id = 1 + o %% 1000;
			end if;
			commit;
		end loop;
	end $$`

// Trade runs the cycles, and returns the transaction that dropped [DroppedTable].
func Trade(ctx context.Context, c *pgserver.Cluster, scale, cycles int) (dropXID uint32, err error) {
	each, afterDrop := scale*transactions, scale*transactions/100
	run := func(count int, coupons bool) string { return fmt.Sprintf(loop, count, scale*orders, event, coupons) }
	statements := []string{"select setseed(0.1)"}
	for range cycles - 1 {
		statements = append(statements, run(each, true), "checkpoint")
	}
	if err := c.Exec(ctx, append(statements, run(each-afterDrop, true))...); err != nil {
		return 0, err
	}
	if dropXID, err = drop(ctx, c); err != nil {
		return 0, err
	}
	return dropXID, c.Exec(ctx, "select setseed(0.2)", run(afterDrop, false), "checkpoint")
}

func drop(ctx context.Context, c *pgserver.Cluster) (xid uint32, err error) {
	conn, err := c.Connect(ctx, "postgres")
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "drop table "+DroppedTable); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "select pg_current_xact_id()::xid").Scan(&xid)
	})
	return xid, err
}
