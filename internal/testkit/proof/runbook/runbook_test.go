package runbook

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/manual"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

const (
	digest    = "select count(*), sum(hashtext(o::text)) from orders o"
	newOrders = "insert into orders (customer, total) select n % 977, n % 5000 / 100.0 from generate_series(1, 10000) n"
	start     = `pg_ctl -D "$PGDATA" start`
	crash     = `pg_ctl -D "$PGDATA" stop -m immediate`
)

// A shop is a site with a table of orders and a backup.
type shop struct {
	*site
	atMoment, atEnd string // digests
}

// openShop fills the site's running server. The moment lies between two commits after the backup.
func openShop(s *site) shop {
	s.sh("createdb shop")
	s.sql("create table orders (id serial primary key, customer int, total numeric(8, 2));" + newOrders)
	s.sh("pgbackrest --stanza=main stanza-create; pgbackrest --stanza=main backup")
	s.sql(newOrders)
	atMoment := s.sql(digest)
	s.moment = s.sql("select clock_timestamp() from pg_sleep(1)") // pgBackRest wants a later second than its backup's
	s.sql(newOrders)
	s.archive()
	return shop{s, atMoment, s.sql(digest)}
}

func (s *site) holds(want string) {
	s.t.Helper()
	if got := s.sql(digest); got != want {
		s.t.Fatalf("the orders give %s, want %s", got, want)
	}
}

// crashed follows a recipe after a crash. If that starts no server, thenStart does,
// once the directory is seen to be recovered.
func (r *reader) crashed(heading, thenStart string) {
	r.t.Helper()
	r.sql(newOrders)
	want, end := r.sql(digest), r.sql("select pg_current_wal_flush_lsn()")
	r.sh(crash)
	r.follow(heading)
	if thenStart != "" {
		redo := r.sh(`pg_controldata | sed -n 's/.*REDO location: *//p'`)
		r.sh(thenStart)
		if r.sql("select '"+redo+"'::pg_lsn >= '"+end+"'") != "t" {
			r.t.Errorf("%q left the server to replay from %s to %s", heading, redo, end)
		}
	}
	r.holds(want)
}

// loseMachine leaves nothing but the repository.
func (r *reader) loseMachine() {
	r.stopServers()
	r.sh(`rm -rf "$PGDATA"`)
}

// errs makes a likely mistake, and wants it answered with advice.
func (r *reader) errs(line string, status int, advice string) {
	r.t.Helper()
	if out, got := r.run(r.root+"/work", r.localise(line)); got != status || !strings.Contains(out, advice) {
		r.t.Errorf("%q ended with status %d, want %d and %q:\n%s", line, got, status, advice, out)
	}
}

// stories has, for each page, what befalls the shop and what must come of following the page.
var stories = map[string]func(*reader, shop){
	"README.md": func(r *reader, s shop) {
		r.loseMachine()
		r.follow("pgahead")
		r.holds(s.atEnd)
	},
	"docs/runbook/server-crashed.md": func(r *reader, s shop) {
		r.sh(start)
		r.crashed("The server crashed", "")
		r.crashed("Kubernetes", start)
	},
	"docs/runbook/machine-gone.md": func(r *reader, s shop) {
		r.loseMachine()
		r.follow("See what there is")
		r.follow("Restore")
		r.holds(s.atEnd)
		r.loseMachine()
		r.follow("To an earlier moment")
		r.holds(s.atMoment)
	},
	"docs/runbook/data-deleted.md": func(r *reader, s shop) {
		r.sh(start)
		r.sql(`do $$ begin while txid_current() < 4666 loop commit; end loop; end $$; delete from orders where customer < 100; vacuum orders`)
		r.errs("pgahead wal transactions --repo /backups --min-rows 20000", 0, "pg_switch_wal")
		r.archive()
		r.errs("pgahead scan --repo /backups -d shop orders --lost-by 46670", 2, "If it is recent")
		r.errs("pgahead scan --repo /backups -d shop orders --target-xid 46670", 2, "leave the target out")
		r.follow("Find the transaction")
		r.follow("Bring the rows back")
		r.holds(s.atEnd)
		r.follow("A whole table as of a moment")
		r.sql(`truncate orders;` + "\n" + `\copy orders from work/orders.csv csv`)
		r.holds(s.atMoment)
		r.sql("drop table orders")
		r.archive()
		r.errs("pgahead scan --repo /backups -d shop orders", 2, "If it has been dropped")
		r.errs("pgahead restore -D small --repo /backups -d shop --only orders", 2, "If it has been dropped")
		r.errs("pgahead restore -D small --repo /backups -d shop --only orders,items", 2, "its own --only")
		r.follow("A dropped table, with its definition")
		r.holds(s.atEnd)
	},
	"docs/runbook/page-damaged.md": func(r *reader, s shop) {
		r.sh(start)
		file := r.sql("select pg_relation_filepath('orders')")
		r.sh(`printf damage | dd of="$PGDATA/$FILE" bs=1 seek=30000 conv=notrunc`, "FILE="+file)
		r.errs("pgahead repair --repo /backups --dry-run --page "+file+":30000", 2, "has no block 30000")
		r.follow("Find the damage")
		r.follow("Repair it")
		r.holds(s.atEnd)
		r.sh("pg_amcheck --install-missing --heapallindexed --table orders shop")
	},
	"docs/runbook/standby-behind.md": func(r *reader, s shop) {
		r.sh(`mv "$PGDATA" work/primary; pg_ctl -D work/primary -o '-p 5434 -c archive_mode=off' start
			pg_basebackup -p 5434 -D "$PGDATA" -R -C -S standby -c fast --no-sync;` + start)
		r.sql("select pg_wal_replay_pause()")
		onPrimary := func(sql string) string { return r.sql("\\c - - - 5434\n" + sql) }
		checkpoint := onPrimary(newOrders + "; checkpoint; select redo_lsn from pg_control_checkpoint()")
		r.holds(s.atEnd)
		r.follow("A standby is behind")
		if r.sql("select redo_lsn = '"+checkpoint+"' from pg_control_checkpoint()") != "t" {
			r.t.Errorf("the standby did not start from the primary's checkpoint at %s", checkpoint)
		}
		r.await("select pg_is_in_recovery() and pg_last_wal_replay_lsn() >= '" + onPrimary(newOrders+"; select pg_current_wal_flush_lsn()") + "'")
		r.holds(onPrimary(digest))
	},
	"docs/runbook/prove-backups.md": func(r *reader, s shop) {
		r.follow("Prove the backups")
		r.follow("Every night")
		r.follow("Kubernetes")
		metrics := "\n" + r.sh("cat var/lib/prometheus/node-exporter/pgahead.prom") + "\n"
		gauges := regexp.MustCompile(`pgahead_\w+`).FindAllString(r.page.Under(r.t, "The alert")[0].Text, -1)
		for _, want := range append(gauges, "pgahead_check_success 1") {
			if !strings.Contains(metrics, "\n"+want) {
				r.t.Errorf("no %s in%s", want, metrics)
			}
		}
	},
}

// elsewhere lists the headings whose blocks TestPages does not run.
var elsewhere = []string{
	"Debian and Ubuntu", "systemd", // TestDebianRecipes
	"Patroni",   // TestCrashedPatroniLeaderRejoins, in the package managers
	"Install",   // the package packaging
	"The alert", // it needs Prometheus
}

func TestPages(t *testing.T) {
	t.Parallel()
	pg := pgtest.Newest(t)
	s := newSite(t, pg, "/var/lib/postgresql/data")
	must(t, os.Rename(pgtest.New(t, pg, pgtest.Options{Full: true, Settings: s.settings()}).Dir, s.root+"/var/lib/postgresql/data"))
	pgtest.Give(t, s.root)
	s.sh(start)
	shop := openShop(s)
	s.sh(`pg_ctl -D "$PGDATA" stop; mkdir pristine; mv var backups work pristine`)

	pages, err := filepath.Glob(manual.Root(t) + "/docs/runbook/*.md")
	if err != nil || len(pages)+1 != len(stories) {
		t.Errorf("each of %v needs a story: %v", pages, err)
	}
	for name, story := range stories {
		t.Run(filepath.Base(name), func(t *testing.T) {
			site := *s
			site.t = t
			r := &reader{site: &site, page: manual.Read(t, name)}
			defer r.stopServers()
			r.sh("rm -rf var backups work; cp -a pristine/* .")
			story(r, shop)
			for _, b := range r.page.Blocks {
				if !slices.Contains(r.followed, b.Heading) && !slices.Contains(elsewhere, b.Heading) {
					t.Errorf("nothing runs the block under %q", b.Heading)
				}
			}
			if *update {
				r.page.Save(t)
			}
		})
	}
}

func TestDebianRecipes(t *testing.T) {
	t.Parallel()
	pgtest.Program(t, "pg_createcluster")
	s := newSite(t, pgtest.Find(t, "15 from Debian", func(i pgtest.Install) bool { return i.Bin == "/usr/lib/postgresql/15/bin" }), "/var/lib/postgresql/15/main")
	// install does what the package does. Only the lost machine has archived.
	install := func(settings []string) {
		s.sh(`pg_createcluster 15 main --createclusterconf=/dev/null -p 5432 -d "$PGDATA" -s "$PGHOST" -l "$ROOT/log" -o "external_pid_file=$ROOT/pid" -o '` +
			strings.Join(settings, "' -o '") + `' -- -U postgres --wal-segsize=1 --no-sync -A trust; pg_ctlcluster 15 main start`)
	}
	install(s.settings())
	shop := openShop(s)

	r := &reader{site: s, page: manual.Read(t, "docs/runbook/machine-gone.md")}
	r.loseMachine()
	r.sh("rm -r etc/postgresql/15")
	install(slices.DeleteFunc(s.settings(), func(setting string) bool { return strings.HasPrefix(setting, "archive_") }))
	r.follow("Debian and Ubuntu")
	r.holds(shop.atEnd)

	r.page = manual.Read(t, "docs/runbook/server-crashed.md")
	r.crashed("Debian and Ubuntu", "")
	r.crashed("systemd", "pg_ctlcluster 15 main start")

	r.page = manual.Read(t, "docs/archives.md")
	r.loseMachine()
	r.follow("pgBackRest")
	r.sh("pg_ctlcluster 15 main start")
	r.holds(shop.atMoment)
}
