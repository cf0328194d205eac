package recoverybench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/shop"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A Workload is a way of leaving a cluster in need of recovery. The first four use
// pgbench's tables.
type Workload string

// The workloads.
const (
	Bulk    Workload = "bulk"    // load the tables; kill -9
	OLTP    Workload = "oltp"    // checkpoint; TPC-B transactions; kill -9
	Updates Workload = "updates" // checkpoint; scattered updates of single rows; kill -9
	Archive Workload = "archive" // base backup; rounds of updates and a checkpoint, archived
	Shop    Workload = "shop"    // the same with package shop's tables and transactions
	Standby Workload = "standby" // a stopped standby, whose idle primary has all of Shop's WAL

	Tables    Workload = "tables"    // base backup; many new tables, archived
	Databases Workload = "databases" // the same with copies of a database
	Segments  Workload = "segments"  // the same with one row for each WAL segment
)

// Workloads lists them all.
var Workloads = []Workload{Bulk, OLTP, Updates, Archive, Shop, Standby, Tables, Databases, Segments}

// archived reports whether the workload leaves a backup and an archive.
func (w Workload) archived() bool { return w == Archive || w == Shop || chores[w] != chore{} }

// trades reports whether the workload has the shop's tables.
func (w Workload) trades() bool { return w == Shop || w == Standby }

var defaultScale = map[Workload]int{
	Bulk: 100, OLTP: 100, Updates: 20, Archive: 32, Shop: shop.DefaultScale, Standby: shop.DefaultScale,
	Tables: 100, Databases: 100, Segments: 100,
}

// Transactions for each unit of scale; in Archive, for each round.
var transactions = map[Workload]int{OLTP: 6000, Updates: 3000, Archive: 4000}

const archiveRounds = 12

// A Variant changes how any workload is generated.
type Variant struct {
	WALCompression   string // of page images: pglz, lz4, zstd or ""
	FiveIndexes      bool   // on pgbench_accounts, in place of one
	NoFullPageWrites bool
	Repeat           int // times to make the workload's changes; at least 1
}

// A recipe says all about a pristine copy.
type recipe struct {
	Variant
	workload Workload
	scale    int
}

// traits describes the variant, in phrases.
func (v Variant) traits() (traits []string) {
	if v.WALCompression != "" {
		traits = append(traits, v.WALCompression+" images")
	}
	if v.FiveIndexes {
		traits = append(traits, "five indexes")
	}
	if v.NoFullPageWrites {
		traits = append(traits, "full_page_writes off")
	}
	if v.Repeat > 1 {
		traits = append(traits, fmt.Sprintf("%d times", v.Repeat))
	}
	return traits
}

func (r recipe) traits() []string {
	return append([]string{string(r.workload), fmt.Sprintf("scale %d", r.scale)}, r.Variant.traits()...)
}

// settings go into postgresql.conf, and so hold in recovery too.
func (v Variant) settings() []string {
	settings := bench.Steady()
	if v.WALCompression != "" {
		settings = append(settings, "wal_compression="+v.WALCompression)
	}
	if v.NoFullPageWrites {
		settings = append(settings, "full_page_writes=off")
	}
	return settings
}

// space returns generous estimates of the bytes of data and of WAL.
func (r recipe) space() (data, wal int64) {
	if r.workload.trades() {
		return shop.Space(r.scale, shop.Cycles*r.Repeat)
	}
	const mB = 1 << 20
	if c, ok := chores[r.workload]; ok {
		times := int64(c.times * r.scale * r.Repeat)
		return times*c.data + 48*mB, times*c.wal + 64*mB
	}
	data = int64(r.scale) * 17 * mB
	if r.FiveIndexes {
		data *= 2
	}
	wal = data * int64(r.Repeat)
	switch {
	case r.workload == Archive:
		wal *= archiveRounds
	case r.workload == OLTP, r.FiveIndexes:
		wal *= 2
	}
	return data + 48*mB, wal + 64*mB
}

// generate leaves the cluster to recover in p.
func (r recipe) generate(ctx context.Context, pg pgserver.Install, p pristine) (err error) {
	dir := p.data()
	if r.workload.archived() || r.workload == Standby {
		dir = p.primary()
	}
	c, err := pg.Init(ctx, dir, pgserver.InitOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if err := c.Configure(r.settings()...); err != nil {
		return err
	}
	if err := c.Start(ctx, bench.Haste()...); err != nil {
		return err
	}
	if err := r.load(ctx, c); err != nil {
		return err
	}
	if r.workload.archived() {
		return r.archive(ctx, c, p)
	}
	switch r.workload {
	case Standby:
		return r.leaveBehind(ctx, c, p)
	case OLTP:
		err = c.Exec(ctx, "checkpoint", "select setseed(0)", r.loop(r.Repeat, updateAccount+restOfTPCB))
	case Updates:
		err = c.Exec(ctx, "checkpoint", "select setseed(0)", r.loop(r.Repeat, updateAccount))
	}
	if err != nil {
		return err
	}
	// A synchronous commit that wrote WAL flushes all before it.
	if err := c.Exec(ctx, "set synchronous_commit = on", "create table finished ()"); err != nil {
		return err
	}
	return c.Crash()
}

// moreIndexes has keys that change, that repeat, that ascend and that scatter.
const moreIndexes = `
	create index on pgbench_accounts (abalance);
	create index on pgbench_accounts (bid);
	create index on pgbench_accounts (bid, aid);
	create index on pgbench_accounts (hashint4(aid))`

func (r recipe) load(ctx context.Context, c *pgserver.Cluster) error {
	if r.workload.trades() {
		return shop.Load(ctx, c, r.scale)
	} else if _, ok := chores[r.workload]; ok {
		return nil
	}
	// The steps of pgbench -i to run before and after adding indexes. Bulk
	// loads into its indexes, since building them logs only page images.
	before, after, times := "dtgvp", "", 1
	if r.workload == Bulk {
		times = r.Repeat
		if r.FiveIndexes {
			before, after = "dtp", "gv"
		}
	}
	pgbench := func(steps string) (err error) {
		if steps != "" {
			_, err = c.Run(ctx, "pgbench", "--initialize", "--quiet", "--init-steps", steps, "--scale", strconv.Itoa(r.scale))
		}
		return err
	}
	for range times {
		if err := pgbench(before); err != nil {
			return err
		}
		if r.FiveIndexes {
			if err := c.Exec(ctx, moreIndexes); err != nil {
				return err
			}
		}
		if err := pgbench(after); err != nil {
			return err
		}
	}
	return nil
}

const (
	updateAccount = `update pgbench_accounts set abalance = abalance + amount where aid = account;`
	restOfTPCB    = `
		perform abalance from pgbench_accounts where aid = account;
		teller := 1 + floor(random() * 10 * scale);
		branch := 1 + floor(random() * scale);
		update pgbench_tellers set tbalance = tbalance + amount where tid = teller;
		update pgbench_branches set bbalance = bbalance + amount where bid = branch;
		insert into pgbench_history values (teller, branch, account, amount, current_timestamp);`
)

// loop returns a statement that runs transactions inside the server, which is
// several times quicker than a client.
func (r recipe) loop(times int, body string) string {
	return fmt.Sprintf(`do $$
		declare scale constant int := %d; account int; teller int; branch int; amount int;
		begin
			for i in 1..%d loop
				account := 1 + floor(random() * 100000 * scale);
				amount := floor(random() * 10001) - 5000;
				%s
				commit;
			end loop;
		end $$`, r.scale, times*r.scale*transactions[r.workload], body)
}

// archive takes a backup of the loaded cluster, archives the rounds that follow
// and removes the cluster.
func (r recipe) archive(ctx context.Context, c *pgserver.Cluster, p pristine) error {
	if err := errors.Join(c.Exec(ctx, "select pg_switch_wal()"), c.Stop(ctx), pgserver.Mkdir(p.archive())); err != nil {
		return err
	}
	archiving := []string{"archive_mode=on", "archive_command=" + pgserver.ArchiveCommand(p.archive())}
	if err := c.Start(ctx, slices.Concat(bench.Haste(), archiving)...); err != nil {
		return err
	}
	if _, err := c.Run(ctx, "pg_basebackup", "-D", p.data(), "--checkpoint=fast", "--wal-method=none", "--no-sync", "--no-manifest"); err != nil {
		return err
	}
	if err := r.rounds(ctx, c); err != nil {
		return err
	}
	if err := c.SwitchWAL(ctx); err != nil {
		return err
	}
	return c.Remove()
}

func (r recipe) rounds(ctx context.Context, c *pgserver.Cluster) error {
	if r.workload.trades() {
		_, err := shop.Trade(ctx, c, r.scale, shop.Cycles*r.Repeat)
		return err
	} else if chore, ok := chores[r.workload]; ok {
		return chore.run(ctx, c, r.scale*r.Repeat)
	}
	statements := []string{"select setseed(0)"}
	for range archiveRounds * r.Repeat {
		statements = append(statements, r.loop(1, updateAccount), "checkpoint")
	}
	return c.Exec(ctx, statements...)
}
