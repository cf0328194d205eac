package restore

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
	"github.com/pgahead/pgahead/wal"
)

func position(t *testing.T, c *cluster, sql string) (lsn wal.LSN) {
	t.Helper()
	must(t, lsn.UnmarshalText([]byte(c.Value(sql))))
	return lsn
}

const (
	flushed   = "select pg_current_wal_flush_lsn()"
	slotStart = "select restart_lsn from pg_replication_slots where slot_name = 'held'"
	useSlot   = "primary_slot_name=held"
)

// leftBehind returns a primary with the slot "held", its archive, and a stopped standby
// that does not use the slot.
func leftBehind(t *testing.T, pg pgtest.Install, settings ...string) (primary *cluster, archive string, standby *cluster) {
	primary, archive = archiving(t, pg, settings...)
	primary.Exec("select pg_create_physical_replication_slot('held', true)")
	standby = backUp(primary, "--write-recovery-conf")
	standby.Start()
	mark(primary, "before")
	caughtUp(standby, primary)
	standby.Stop()
	return primary, archive, standby
}

// catchUp runs recover --stream, which must get to the end of an idle primary's WAL.
func catchUp(t *testing.T, standby, primary *cluster, args ...string) summary {
	t.Helper()
	end := position(t, primary, flushed)
	if end%8192 == 0 && end%(1<<20) != 0 { // short of a switch, the WAL writer has stopped within a record
		primary.Exec("begin; set local synchronous_commit = local; select pg_logical_emit_message(true, '', ''); commit")
		end = position(t, primary, flushed)
	}
	got := recoverIt(t, standby, append(args, "--stream")...)
	if got.End < end {
		t.Fatalf("the run ended at %s, and the primary was at %s", got.End, end)
	}
	if got.BeforeStart != nil {
		t.Errorf("the server is said to need %s", got.BeforeStart)
	}
	if left, _ := filepath.Glob(standby.Path("pg_wal", "xlogtemp*")); len(left) > 0 {
		t.Errorf("the run left %v", left)
	}
	return got
}

// alone returns a copy of a standby that ends recovery with what it has in pg_wal.
func alone(t *testing.T, standby *cluster, settings ...string) *cluster {
	c := restored(t, standby, append([]string{"restore_command=false"}, settings...)...)
	must(t, os.Remove(c.Path("standby.signal")))
	return c
}

func TestStream(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.NewestAndSample(t), func(t *testing.T, pg pgtest.Install) {
		primary, archive, behind := leftBehind(t, pg)
		for range 5 {
			churn(primary)
		}
		mark(primary, "last")
		held := primary.Value(slotStart)

		planned := behind.CopyFor(t)
		same := unchanged(t, planned.Dir)
		plan := catchUp(t, planned, primary, "--dry-run", "--memory=2MB")
		if same(); plan.Ending != "restartpoint" || plan.Plan.Pages == 0 {
			t.Errorf("%+v", plan)
		}

		var all []*cluster
		for _, way := range [][2]string{{useSlot, "--memory=200MB"}, {useSlot, "--memory=2MB"}, {"primary_slot_name=", "--memory=2MB"}, {"archive_mode=always", "--memory=8MB"}} {
			ours := behind.CopyFor(t)
			ours.Configure(useSlot, way[0])
			before := readFile(t, ours.Path("postgresql.auto.conf"))
			if got := catchUp(t, ours, primary, way[1]); got.Ending != "restartpoint" || got.PagesWritten == 0 {
				t.Errorf("%v: %+v", way, got)
			}
			if after := readFile(t, ours.Path("postgresql.auto.conf")); after != before {
				t.Errorf("%v: the settings became:\n%s", way, after)
			}
			queued, _ := filepath.Glob(ours.Path("pg_wal", "archive_status", "*.ready"))
			if always := way[0] == "archive_mode=always"; always != (len(queued) >= 5) || !always && len(segments(t, ours.Path("pg_wal"), 1)) > 4 {
				t.Errorf("%v: pg_wal has %v, and queues %v", way, segments(t, ours.Path("pg_wal"), 1), queued)
			}
			all = append(all, ours)
		}
		catchUp(t, all[0], primary) // with nothing to add
		answers(t, primary, slotStart, held)

		primary.SwitchWAL()
		theirs := alone(t, behind, from(archive))
		theirs.Open()
		for _, ours := range all {
			opensAs(t, alone(t, ours), theirs)
		}
		catchUp(t, all[0], primary) // to the end of a segment

		// A target holds, and a primary that is never idle is caught too.
		xid := mark(primary, "target")
		busy := make(chan error)
		go func() {
			busy <- primary.Cluster.Exec(t.Context(), `do $$ begin while not exists (select from marks where name = 'enough') loop
				insert into churn (t) select repeat(md5(n::text), 25) from generate_series(1, 20) n; commit; perform pg_sleep(0.02); end loop; end $$`)
		}()
		churn(primary)
		if got := recoverIt(t, all[1], "--stream", "--target-xid", xid); !got.Reached {
			t.Errorf("%+v", got)
		}
		catchUp(t, all[0], primary)
		mark(primary, "enough")
		must(t, <-busy)
		serves(t, alone(t, all[1]), "before last target")
		all[0].Start()
		streams(t, all[0], primary)
	})
}

// WAL is written only if the standby needs it, or the primary might not send it again.
func TestStreamFaults(t *testing.T) {
	t.Parallel()
	primary, archive, behind := leftBehind(t, pgtest.Newest(t))
	for range 6 {
		churn(primary)
	}
	primary.SwitchWAL()
	theirs := alone(t, behind, from(archive))
	theirs.Open()

	// run fails the nth change, and counts the changes and the bytes that go to pg_wal.
	run := func(c *cluster, nth int64, memory int64) (changes, walBytes int64, err error) {
		var count, written atomic.Int64
		intercept := func(call aio.Call, do func(aio.Call) (int, error)) (int, error) {
			if (call.Kind == aio.Write || call.Kind == aio.Fsync || call.Kind == durable.RenameCall) && count.Add(1) == nth {
				return 0, syscall.EIO
			}
			n, err := do(call)
			if call.Kind == aio.Write && strings.Contains(call.Path, "/pg_wal/") {
				written.Add(int64(n))
			}
			return n, err
		}
		_, err = recovery.Run(context.Background(), recovery.Options{DataDir: c.Dir, Stream: true, Memory: memory, IO: aio.Config{Intercept: intercept}})
		c.Give()
		return count.Load(), written.Load(), err
	}
	written := map[string]int64{}
	for _, slot := range []string{useSlot, "primary_slot_name="} {
		standby := standbyOf(t, behind, slot)
		_, bytes, err := run(standby.CopyFor(t), 0, 200<<20)
		must(t, err)
		written[slot] = bytes
		changes, _, err := run(standby.CopyFor(t), 0, 2<<20)
		must(t, err)
		step := changes / 3
		if pgtest.Soak() {
			step = 1
		}
		for nth := 1 + int64(pgtest.Seed(t))%step; nth <= changes; nth += step {
			t.Run(fmt.Sprint(slot, nth), func(t *testing.T) {
				ours := standby.CopyFor(t)
				if done, _, err := run(ours, nth, 2<<20); err == nil && done >= nth {
					t.Fatal("the fault went unnoticed")
				}
				if slot != useSlot {
					alone(t, ours).Open() // it is consistent without the primary
				}
				server := standbyOf(t, ours, "primary_slot_name=")
				server.Start()
				caughtUp(server, primary)
				answers(t, server, "select count(*) from churn", primary.Value("select count(*) from churn"))
				server.Crash()
				catchUp(t, ours, primary)
				opensAs(t, alone(t, ours), theirs)
			})
		}
	}
	if with, without := written[useSlot], written["primary_slot_name="]; with > 4<<20 || without < 6<<20 {
		t.Errorf("%d bytes of WAL were written with a slot, and %d without", with, without)
	}
}

func TestStreamRemovedWAL(t *testing.T) {
	t.Parallel()
	primary, archive, behind := leftBehind(t, pgtest.Newest(t))
	base := backUp(primary, "--write-recovery-conf")
	primary.Exec("select pg_drop_replication_slot('held')")
	for range 3 {
		churn(primary)
		primary.SwitchWAL()
	}
	primary.Exec("checkpoint", "alter system set wal_keep_size='1GB'", "select pg_reload_conf()")
	churn(primary)
	mark(primary, "not archived")

	file, err := control.Read(behind.Dir)
	must(t, err)
	says(t, fails(t, behind, "inconsistent", "--stream"), "the primary has removed "+file.SegmentSize.Name(1, file.MinRecoveryPoint))
	standby := standbyOf(t, behind, useSlot)
	says(t, refuses(t, standby, "--stream"), `no replication slot "held"`)

	for _, source := range [][]string{{"--archive", archive}, {"--restore-command", "cat " + archive + "/%f > %p"}} {
		ours := behind.CopyFor(t)
		if source[0] == "--archive" {
			// A killed run has kept the segment after the standby's unfinished one.
			next := file.SegmentSize.Name(1, file.MinRecoveryPoint+wal.LSN(file.SegmentSize))
			ours.WriteFile("pg_wal/"+next, readFile(t, filepath.Join(archive, next)))
		}
		catchUp(t, ours, primary, source...)
		serves(t, alone(t, ours), "before not archived")
	}

	to := filepath.Join(pgtest.Dir(t), "new")
	if out := pgtest.Pgahead(t, "restore", "-D", to, "--repo", base.Dir, "--archive", archive, "--standby", "--stream"); out.Status != 0 {
		t.Fatal(out.Stderr)
	}
	fresh := pgtest.At(t, primary.Install, to)
	serves(t, alone(t, fresh), "before not archived")
	fresh.Start()
	streams(t, fresh, primary)
}

func TestStreamRefusals(t *testing.T) {
	t.Parallel()
	primary, _, behind := leftBehind(t, pgtest.Newest(t))
	says(t, refuses(t, behind, "--stream", "--promote"), "promote in a second run")
	says(t, refuses(t, alone(t, behind), "--stream"), "standby.signal")
	promoted := alone(t, behind)
	promoted.Open()
	recoverIt(t, promoted, "--stream", "--unattended") // a start-up script outlives the role
	stranger := pgtest.New(t, primary.Install, pgtest.Options{NoChecksums: true})
	stranger.Start()
	for conninfo, phrase := range map[string]string{
		"":                       "no primary_conninfo",
		stranger.DSN("postgres"): "another cluster",
		"host=" + behind.Socket + " password=hunter2":                     "cannot stream from the primary",
		"host=" + primary.Socket + " password=hunter2 port=x":             "invalid port",
		"host=" + primary.Socket + " password=my hunter2 user=me":         "not a connection string",
		"host=" + primary.Socket + " gssencmode=require":                  "cannot honour gssencmode",
		primary.DSN("postgres") + "&target_session_attrs=standby":         "target_session_attrs=standby",
		"host=" + primary.Socket + " user=nobody_at_all password=hunter2": "nobody_at_all",
	} {
		behind.WriteFile("postgresql.auto.conf", "primary_conninfo = '"+conninfo+"'\n")
		out := refuses(t, behind, "--stream")
		says(t, out, phrase)
		omits(t, out, "hunter2")
	}

	// The primary is put back to a copy that the standby has passed.
	older, ahead := behind.CopyFor(t), behind.CopyFor(t)
	must(t, os.Remove(older.Path("standby.signal")))
	older.Start()
	churn(primary)
	streamFrom(ahead, primary.DSN("postgres"))
	catchUp(t, ahead, primary)
	streamFrom(ahead, older.DSN("postgres"))
	says(t, refuses(t, ahead, "--stream"), "has already replayed to")
}

func streamFrom(standby *cluster, conninfo string) {
	standby.WriteFile("postgresql.auto.conf", "primary_conninfo = '"+conninfo+"'\n")
}

// The first host is down, the second is a standby, and the third has failed over twice.
func TestStreamHostsAndTimelines(t *testing.T) {
	t.Parallel()
	primary, _, ours := leftBehind(t, pgtest.Newest(t), "wal_keep_size=1GB")
	primary.Exec("create role copier login replication password 'third'")
	sibling := ours.CopyFor(t)
	sibling.Start()
	caughtUp(sibling, primary)
	sibling.Exec("alter system reset primary_conninfo", "select pg_reload_conf()")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	port := listener.Addr().(*net.TCPAddr).Port
	must(t, listener.Close())
	for range 2 {
		primary.Stop()
		primary.WriteFile("standby.signal", "")
		primary.WriteFile("pg_hba.conf", "local replication copier password\nlocal all all trust\n")
		primary.Port = port
		primary.Start()
		primary.Exec("select pg_promote()", "checkpoint")
	}
	must(t, os.Remove(primary.Path("pg_wal", "00000002.history")))
	mark(primary, "last")

	ours.WriteFile("passwords", fmt.Sprintf("*:5432:*:copier:first\n*:%d:*:copier:third\n", port))
	streamFrom(ours, fmt.Sprintf("host=%s,%s,%s port=5432,5432,%d user=copier passfile=passwords target_session_attrs=primary", ours.Socket, sibling.Socket, primary.Socket, port))
	says(t, fails(t, ours, "inconsistent", "--stream", "--target-timeline=current"), "stays on timeline 1")
	catchUp(t, ours, primary, "--target-timeline=latest")
	serves(t, alone(t, ours), "before last")
}

// A run that has written pages, and not the WAL that its slot holds, is cut short.
func TestStreamKilled(t *testing.T) {
	t.Parallel()
	primary, archive, behind := leftBehind(t, pgtest.Newest(t))
	behind.Configure(useSlot)
	for range 4 {
		churn(primary)
	}
	primary.Exec("create table doomed as select 1", "drop table doomed", "checkpoint")
	held := primary.Value(slotStart)

	failed := behind.CopyFor(t)
	intercept := func(call aio.Call, do func(aio.Call) (int, error)) (int, error) {
		if call.Kind == aio.Write && strings.Contains(call.Path, "/base/") {
			return 0, syscall.EIO
		}
		return do(call)
	}
	_, err := recovery.Run(t.Context(), recovery.Options{DataDir: failed.Dir, Stream: true, IO: aio.Config{Intercept: intercept}})
	if err == nil || !strings.Contains(err.Error(), `keep the slot "held"`) {
		t.Errorf("a failed write gave: %v", err)
	}

	// The kill comes as soon as pg_control has changed. A run that gets to its restartpoint first is repeated.
	before, err := control.Read(behind.Dir)
	must(t, err)
	var ours *cluster
	eventually(t, "a kill before the restartpoint", func() bool {
		ours = behind.CopyFor(t)
		cmd := pgtest.Command(t, "recover", "-D", ours.Dir, "--stream", "--memory=2MB")
		must(t, cmd.Start())
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if now, err := control.Read(ours.Dir); err == nil && now.MinRecoveryPoint > before.MinRecoveryPoint {
				break
			}
		}
		must(t, cmd.Process.Kill())
		_ = cmd.Wait() // which reports the signal
		now, err := control.Read(ours.Dir)
		must(t, err)
		return now.MinRecoveryPoint > before.MinRecoveryPoint && now.Checkpoint == before.Checkpoint
	})
	answers(t, primary, slotStart, held)

	primary.SwitchWAL()
	theirs := alone(t, behind, from(archive))
	theirs.Open()

	server := ours.CopyFor(t)
	catchUp(t, ours, primary)
	opensAs(t, alone(t, ours), theirs)
	server.Start()
	caughtUp(server, primary)
	const rows = "select md5(string_agg(t, '' order by n)) from churn"
	answers(t, server, rows, primary.Value(rows))
}

// The follower goes through a lost connection, a restart and a failover of what it streams from.
func TestStreamFollows(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.Sample(t, pgtest.Majors(t)), func(t *testing.T, pg pgtest.Install) {
		primary, _, ours := leftBehind(t, pg, "wal_keep_size=1GB")
		late := ours.CopyFor(t)
		ours.Configure(useSlot)
		stop := follow(t, ours, "--stream")
		keepsUp(t, ours, primary)
		primary.WaitUntil("select (" + slotStart + ") = redo_lsn from pg_control_checkpoint()")

		primary.Exec("alter system set synchronous_standby_names='*'", "alter system set wal_sender_timeout='2s'", "select pg_reload_conf()")
		primary.WaitUntil("select current_setting('synchronous_standby_names') = '*'")
		committed := make(chan error, 1)
		go func() { committed <- primary.Cluster.Exec(t.Context(), "insert into marks values ('waits')") }()
		const waits = "exists (select from pg_stat_activity where wait_event = 'SyncRep')"
		primary.WaitUntil("select " + waits)
		primary.WaitUntil(`select write_lsn = pg_current_wal_flush_lsn() and reply_time > backend_start + '3 s' and flush_lsn is null
			and sync_state = 'async' and ` + waits + ` from pg_stat_replication where application_name = 'pgahead'`)
		primary.Exec("alter system reset all", "select pg_reload_conf()")
		must(t, <-committed)

		primary.Exec("select pg_terminate_backend(pid) from pg_stat_replication")
		keepsUp(t, ours, primary)
		primary.Stop() // which waits until the follower has all of its WAL
		primary.WriteFile("standby.signal", "")
		primary.Start()
		primary.WaitUntil("select exists (select from pg_stat_replication where write_lsn is not null)")
		primary.Exec("select pg_promote()", "checkpoint")
		keepsUp(t, ours, primary)
		mark(primary, "promoted")
		name := primary.Value("select pg_walfile_name(pg_current_wal_flush_lsn())")
		eventually(t, "the last commit in pg_wal", func() bool {
			data, _ := os.ReadFile(ours.Path("pg_wal", name))
			return strings.Contains(string(data), "promoted")
		})
		stop()
		if got := catchUp(t, late, primary); got.Timeline != 2 || !slices.Contains(segments(t, late.Path("pg_wal"), 2), late.Path("pg_wal", name)) {
			t.Errorf("%+v", got)
		}
		for _, standby := range []*cluster{ours, late} {
			standby.Start()
			streams(t, standby, primary)
			standby.Stop()
		}
	})
}

// Replay has written pages and forgotten WAL by the time that the primary dies.
func TestStreamLosesThePrimary(t *testing.T) {
	t.Parallel()
	primary, _, ours := leftBehind(t, pgtest.Newest(t))
	for range 8 {
		churn(primary)
	}
	ours.Configure(useSlot)
	var spooled atomic.Int64
	intercept := func(call aio.Call, do func(aio.Call) (int, error)) (int, error) {
		if call.Kind == aio.Write && strings.Contains(call.Path, "xlogtemp") && spooled.Add(1) == 40 {
			_ = primary.Cluster.Crash() // the run would succeed otherwise
		}
		return do(call)
	}
	began := ours.ControlData()["Latest checkpoint location"]
	_, err := recovery.Run(t.Context(), recovery.Options{DataDir: ours.Dir, Stream: true, Memory: 2 << 20, IO: aio.Config{Intercept: intercept}})
	if ours.Give(); failure.KindOf(err) != failure.Unreachable || ours.ControlData()["Latest checkpoint location"] == began {
		t.Fatalf("from the checkpoint at %s: %v", began, err)
	}
	serves(t, alone(t, ours), "before")
}

func TestStreamWithPasswordAndTLS(t *testing.T) {
	t.Parallel()
	primary, _, ours := leftBehind(t, pgtest.Newest(t))
	primary.Exec("create role copier login replication password 'se:cret'")
	primary.Stop()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	primary.Port = listener.Addr().(*net.TCPAddr).Port

	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{"primary.invalid"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	root := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	primary.WriteFile("server.crt", root)
	primary.WriteFile("server.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	primary.WriteFile("pg_hba.conf", "local all all trust\nhostssl replication copier 127.0.0.1/32 scram-sha-256\n")
	must(t, listener.Close())
	primary.Start("ssl=on")
	churn(primary)

	ours.WriteFile("root.crt", root)
	ours.WriteFile("passwords", `*:*:postgres:copier:wrong`+"\n"+`*:*:replication:copier:se\:cret`+"\n")
	use := func(more string) {
		ours.WriteFile("postgresql.auto.conf", fmt.Sprintf("primary_slot_name = held\nprimary_conninfo = 'hostaddr=127.0.0.1 port=%d user=copier channel_binding=disable "+
			"sslmode=verify-full sslrootcert=root.crt passfile=''passwords'' %s'\n", primary.Port, more))
	}
	use("host=other.invalid")
	says(t, refuses(t, ours, "--stream"), "certificate")
	use("host=primary.invalid password=wrong")
	says(t, refuses(t, ours, "--stream"), "password authentication failed")
	use("host=primary.invalid target_session_attrs=primary ssl_min_protocol_version=TLSv1.3")
	catchUp(t, ours, primary)
	ours.Start()
	streams(t, ours, primary)
}
