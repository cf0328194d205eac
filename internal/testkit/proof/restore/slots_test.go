package restore

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/standby"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// decodingReleases have logical slots on standbys.
func decodingReleases(t *testing.T) (installs []pgtest.Install) {
	for _, pg := range pgtest.Majors(t) {
		if pg.Major >= 16 {
			installs = append(installs, pg)
		}
	}
	return pgtest.Sample(t, installs)
}

func execIn(t *testing.T, c *cluster, database string, statements ...string) {
	t.Helper()
	conn := c.Connect(database)
	defer conn.Close(t.Context())
	for _, sql := range statements {
		_, err := conn.Exec(t.Context(), sql)
		must(t, err)
	}
}

// addSlot makes a logical slot on a running standby, which waits for a record from the primary.
func addSlot(t *testing.T, standby, primary *cluster, database, name string) {
	t.Helper()
	primary.Exec("checkpoint")
	caughtUp(standby, primary)
	conn, made := standby.Connect(database), make(chan error, 1)
	defer conn.Close(t.Context())
	go func() {
		_, err := conn.Exec(t.Context(), "select pg_create_logical_replication_slot($1, 'test_decoding')", name)
		made <- err
	}()
	eventually(t, "the slot "+name, func() bool {
		primary.Exec("select pg_log_standby_snapshot()")
		return len(made) > 0
	})
	must(t, <-made)
}

// slotsAfter lets a standby catch up by itself, and describes its slots and what they decode.
func slotsAfter(standby, primary *cluster) string {
	standby.Start()
	defer standby.Crash()
	caughtUp(standby, primary)
	standby.Exec("checkpoint")
	return standby.Value(`select string_agg(concat_ws(' ', slot_name, case when conflicting or wal_status = 'lost' then 'invalid' else 'valid' end,
			to_jsonb(s)->>'invalidation_reason', to_jsonb(s)->>'synced', restart_lsn, confirmed_flush_lsn, catalog_xmin,
			case when not conflicting and wal_status <> 'lost' and database = 'postgres' and to_jsonb(s)->>'synced' is distinct from 'true' then
				(select count(*) || ' changes ' || md5(string_agg(lsn || data, '')) from pg_logical_slot_peek_changes(slot_name, null, null)) end),
		E'\n' order by slot_name) from pg_replication_slots s`)
}

func TestLogicalSlots(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, decodingReleases(t), func(t *testing.T, pg pgtest.Install) {
		primary, archive := startArchiving(pgtest.New(t, pg, pgtest.Options{Full: true, Settings: []string{"wal_level=logical", "wal_keep_size=1GB"}}))
		primary.Exec("create table lookup (n int) with (user_catalog_table)", "insert into lookup values (1)", "create database other", "create database doomed")
		execIn(t, primary, "other", "create table lookup (n int) with (user_catalog_table)", "insert into lookup values (1)")
		primary.Exec("select pg_create_physical_replication_slot('held', true)")
		behind := backUp(primary, "--write-recovery-conf", "--dbname=dbname=postgres")
		behind.Configure("wal_keep_size=0")
		if pg.Major >= 17 {
			primary.Exec("select pg_create_logical_replication_slot('synced', 'test_decoding', failover => true)")
			behind.Start(useSlot, "hot_standby_feedback=on")
			eventually(t, "the synced slot", func() bool {
				primary.Exec("select pg_log_standby_snapshot()", "select pg_replication_slot_advance('synced', pg_current_wal_flush_lsn())")
				caughtUp(behind, primary)
				behind.Exec("select pg_sync_replication_slots()")
				return behind.Value("select exists (select from pg_replication_slots where synced and not temporary)") == "t"
			})
			behind.Stop()
			primary.Exec("select pg_drop_replication_slot('synced')")
			primary.WaitUntil("select not active from pg_replication_slots")
		}
		primary.Exec("select pg_drop_replication_slot('held')")
		behind.Start()
		addSlot(t, behind, primary, "postgres", "before")
		addSlot(t, behind, primary, "other", "elsewhere")
		addSlot(t, behind, primary, "doomed", "doomed")
		deleted := primary.Value("delete from lookup returning xmax")
		addSlot(t, behind, primary, "postgres", "after")
		eventually(t, "a slot that is past the deletion", func() bool {
			primary.Exec("select pg_log_standby_snapshot()")
			caughtUp(behind, primary)
			behind.Exec("select pg_logical_slot_get_changes('after', null, null)")
			return behind.Value("select catalog_xmin::text::int > "+deleted+" from pg_replication_slots where slot_name = 'after'") == "t"
		})
		behind.Stop()

		// agree checks that pgahead leaves what the server does, and that this is as expected.
		agree := func(want string, settings []string, args ...string) {
			t.Helper()
			churn(primary)
			churn(primary) // so that the restartpoint has passed it all
			primary.SwitchWAL()
			ours := standbyOf(t, behind, settings...)
			if got := recoverIt(t, ours, args...); got.Ending != "restartpoint" {
				t.Fatalf("%+v", got)
			}
			got, theirs := slotsAfter(ours, primary), slotsAfter(standbyOf(t, behind, settings...), primary)
			var states []string
			for line := range strings.Lines(theirs) {
				if fields := strings.Fields(line); fields[0] != "synced" {
					states = append(states, fields[0]+":"+fields[1])
				}
			}
			if got != theirs || strings.Join(states, " ") != want || strings.Contains(got, "synced ") != (pg.Major >= 17) {
				t.Errorf("want %s. After pgahead:\n%s\nAfter the server:\n%s", want, got, theirs)
			}
		}
		primary.Exec("alter table marks add column more int", "insert into marks values ('decoded', 1)")
		agree("after:valid before:valid doomed:valid elsewhere:valid", nil, "--stream", "--memory=4MB")
		agree("after:invalid before:invalid doomed:invalid elsewhere:invalid", []string{"max_slot_wal_keep_size=1MB"}, "--stream")
		primary.Exec("vacuum lookup", "drop database doomed")
		agree("after:valid before:invalid elsewhere:valid", nil, "--archive", archive)
		primary.Stop()
		primary.Start("wal_level=replica")
		agree("after:invalid before:invalid elsewhere:invalid", nil, "--stream")

		state := behind.Path("pg_replslot", "after", "state")
		must(t, os.WriteFile(state, []byte(strings.Replace(readFile(t, state), "after", "aftor", 1)), 0o600))
		says(t, refuses(t, behind, "--stream"), `slot "after" is damaged`)
	})
}

// Each kind of record that can invalidate a slot is read as pg_waldump reads it.
func TestRemovals(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, decodingReleases(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.New(t, pg, pgtest.Options{Settings: []string{"wal_level=logical", "wal_keep_size=1GB", "enable_seqscan=off", "enable_bitmapscan=off"}})
		c.Start()
		from := position(t, c, "select pg_current_wal_insert_lsn()")
		for _, table := range []string{"listed", "plain"} {
			fill := "insert into " + table + " select n % 50, n, point(n % 50, n), point(n, n) from generate_series(1, 3000) n"
			c.Exec(fmt.Sprintf("create table %s (h int, b int, g point, s point) with (fillfactor = 50, user_catalog_table = %t)", table, table == "listed"),
				fmt.Sprintf("create index on %s using hash (h); create index on %[1]s (b); create index on %[1]s using gist (g); create index on %[1]s using spgist (s)", table),
				fill, "alter table "+table+" reset (fillfactor)", "delete from "+table, // with room to spare, no page is pruned
				fmt.Sprintf("select (select count(s) from %s where h = n) from generate_series(0, 49) n", table), // which marks index entries as dead
				"select count(s) from "+table+" where b > 0", "select count(s) from "+table+" where g <@ box '(-1,-1),(99,9999)'",
				fill, fill, "vacuum freeze "+table, "delete from "+table, "vacuum (truncate off) "+table,
				"select txid_current()", "select txid_current()", "vacuum (truncate off) "+table, fill)
		}
		c.Stop()
		file, err := control.Read(c.Dir)
		must(t, err)
		dump := c.Run("pg_waldump", "--path", c.Path("pg_wal"), "--start", from.String(), "--end", file.Checkpoint.String())
		engine, err := aio.New(aio.Config{})
		must(t, err)
		defer engine.Close()
		reader, err := wal.NewReader(engine, wal.Dir(c.Path("pg_wal"), file.SegmentSize), wal.Options{Start: from, Seek: true, History: wal.History{{Timeline: 1}}, SegmentSize: file.SegmentSize})
		must(t, err)
		defer reader.Close()

		horizon, relation := regexp.MustCompile(`snapshotConflictHorizon:? (?:0:)?(\d+)`), regexp.MustCompile(`rel:? \d+/(\d+)/`)
		kinds := map[string]int{}
		for line := range strings.Lines(dump) {
			rec, err := reader.Next(t.Context())
			must(t, err)
			got, removes := standby.RemovalOf(rec)
			m := horizon.FindStringSubmatch(line)
			if want := m != nil && m[1] != "0"; removes != want || want && (m[1] != strconv.Itoa(int(got.Horizon)) || relation.FindStringSubmatch(line)[1] != fmt.Sprint(got.Database)) {
				t.Fatalf("%+v, %t for %s", got, removes, line)
			}
			if removes && strings.Contains(line, "isCatalogRel") && got.Catalog != regexp.MustCompile(`isCatalogRel:? T`).MatchString(line) {
				t.Fatalf("%+v for %s", got, line)
			}
			if removes && got.Catalog {
				kinds[rec.Rmgr.String()+"/"+rec.TypeName()] |= 1
			} else if removes {
				kinds[rec.Rmgr.String()+"/"+rec.TypeName()] |= 2
			}
		}
		for _, kind := range []string{"Btree/DELETE", "Btree/REUSE_PAGE", "Gist/DELETE", "Gist/PAGE_REUSE", "Hash/VACUUM_ONE_PAGE", "SPGist/VACUUM_REDIRECT"} {
			if kinds[kind] != 3 {
				t.Errorf("%s was not seen for both tables: %v", kind, kinds)
			}
		}
	})
}
