package restore

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// stepsAside expects an unattended run to leave dir to the server, and to say why.
func stepsAside(t *testing.T, dir, why string) {
	t.Helper()
	out := pgtest.Pgahead(t, "recover", "-D", dir, "--unattended", "--json")
	var got summary
	if err := json.Unmarshal([]byte(out.Stdout), &got); err != nil || out.Status != 0 || got.Ending != "stepped_aside" {
		t.Fatalf("%+v", out)
	}
	says(t, pgtest.Output{Stderr: out.Stderr}, why)
}

// disown makes a segment's first record an extension's, and returns the way back.
func disown(c *cluster, segment string) (undo func()) {
	const manager, crc = 17, 20 // offsets in a record's header
	name := filepath.Join("pg_wal", segment)
	record := c.ReadFile(name)[walfmt.LongHeaderSize:]
	record = record[:binary.LittleEndian.Uint32(record)]
	header := string(record[:crc+4])
	record[manager] = 200
	binary.LittleEndian.PutUint32(record[crc:], walfmt.CRC(record))
	c.Patch(name, walfmt.LongHeaderSize, record)
	return func() { c.Patch(name, walfmt.LongHeaderSize, []byte(header)) }
}

// damage spoils a segment's first record. A second call mends it.
func damage(c *cluster, segment string) {
	c.Flip(filepath.Join("pg_wal", segment), walfmt.LongHeaderSize+20)
}

func manage(c *cluster) { c.WriteFile("patroni.dynamic.json", "{}") }

func TestUnattendedStepsAside(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		parallel(t, "no cluster yet", func(t *testing.T) {
			dir := pgtest.Dir(t)
			defer unchanged(t, dir)()
			stepsAside(t, dir, dir)
			stepsAside(t, dir+"/absent", dir)
		})
		parallel(t, "another version", func(t *testing.T) {
			ours := s.crashed.CopyFor(t)
			ours.WriteFile("PG_VERSION", "14\n")
			defer unchanged(t, ours.Dir)()
			stepsAside(t, ours.Dir, "14")
		})
		parallel(t, "what the server refuses by itself", func(t *testing.T) {
			ours := restored(t, s.base, from(s.archive))
			ours.WriteFile("recovery.conf", "recovery_target_name = 'c'\n")
			stepsAside(t, ours.Dir, "recovery.conf")
			must(t, os.Remove(ours.Path("global", "pg_control")))
			stepsAside(t, ours.Dir, "pg_control")
		})
		parallel(t, "an extension's record", func(t *testing.T) {
			ours := s.crashed.CopyFor(t)
			undo := disown(ours, s.at["i"].segment)
			stepsAside(t, ours.Dir, "200")
			undo()
			serves(t, ours, upTo("l"))
		})
		parallel(t, "a failover manager", func(t *testing.T) {
			ours := s.crashed.CopyFor(t)
			manage(ours)
			check := unchanged(t, ours.Dir)
			says(t, fails(t, ours, "managed"), "--stay-primary")
			stepsAside(t, ours.Dir, "patroni.dynamic.json")
			check()
			if got := recoverIt(t, ours, "--unattended", "--stay-primary"); got.Ending != "finished" {
				t.Errorf("%+v", got)
			}
			serves(t, ours, upTo("l"))
		})
		parallel(t, "a standby with a gap", func(t *testing.T) {
			archive := s.archiveUpTo(t, "j")
			must(t, os.Remove(filepath.Join(archive, s.at["h"].segment)))
			ours := standbyOf(t, s.standby, from(archive))
			stepsAside(t, ours.Dir, s.at["h"].segment)
			s.fill(t, archive, "j")
			standsBy(t, ours, upTo("j"))
		})
		parallel(t, "not from its work", func(t *testing.T) {
			ours := s.crashed.CopyFor(t)
			for _, want := range []string{"finished", "nothing_to_do"} {
				if got := recoverIt(t, ours, "--unattended"); got.Ending != want {
					t.Errorf("%+v, want %s", got, want)
				}
			}
			serves(t, ours, upTo("l"))
		})
	})
}

func TestUnattendedHoldsTheServerBack(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		for name, before := range map[string]func(*cluster) (undo func()){
			"damaged WAL":                         func(*cluster) func() { return func() {} },
			"damage behind an extension's record": func(c *cluster) func() { return disown(c, s.at["h"].segment) },
			"damage under a failover manager":     func(c *cluster) func() { manage(c); return func() {} },
		} {
			parallel(t, name, func(t *testing.T) {
				ours := s.crashed.CopyFor(t)
				undo := before(ours)
				damage(ours, s.at["j"].segment)
				fails(t, ours, "damaged_wal", "--unattended")
				damage(ours, s.at["j"].segment)
				undo()
				serves(t, ours, upTo("l"))
			})
		}
		parallel(t, "a restore with a gap", func(t *testing.T) {
			archive := s.archiveUpTo(t, "j")
			must(t, os.Remove(filepath.Join(archive, s.at["h"].segment)))
			fails(t, restored(t, s.base, from(archive)), "damaged_wal|end_in_doubt", "--unattended")
		})
		parallel(t, "an end in doubt", func(t *testing.T) {
			fails(t, restored(t, s.base, s.failingFrom("g", "exit 103")), "end_in_doubt", "--unattended")
		})
		parallel(t, "a target that the server would ignore", func(t *testing.T) {
			refuses(t, s.crashed.CopyFor(t), "--unattended", "--target-name=i")
		})
		parallel(t, "another target for a promoted cluster", func(t *testing.T) {
			ours := restored(t, s.base, from(s.archive))
			request := []string{"--unattended", promote, "--target-name=d"}
			recoverIt(t, ours, request...)
			// A start-up script repeats its request at each start.
			serves(t, ours, upTo("d"))
			ours.Exec("checkpoint")
			ours.Crash()
			recoverIt(t, ours, request...)
			refuses(t, ours, "--unattended", promote, "--target-name=b")
		})
	})
}

func TestUnattendedWithALogicalSlot(t *testing.T) {
	since(t, 15, func(t *testing.T, pg pgtest.Install) {
		primary, _ := small(t, pg, "wal_level=logical")
		primary.Exec("select pg_create_logical_replication_slot('decoder', 'pgoutput')", "checkpoint")
		primary.SwitchWAL()
		mark(primary, "first")
		segment := primary.Value("select pg_walfile_name(pg_current_wal_lsn())")
		primary.SwitchWAL()
		mark(primary, "second")
		primary.Crash()

		ours := restored(t, primary, "restore_command=false", "archive_command=true")
		damage(ours, segment)
		fails(t, ours, "damaged_wal", "--unattended")
		damage(ours, segment)
		ours.WriteFile("standby.signal", "")
		recoverIt(t, ours, "--unattended")
		standsBy(t, ours, "first second")
		answers(t, ours, "select slot_name from pg_replication_slots", "decoder")
	})
}

func TestUnattendedWithMissingPages(t *testing.T) {
	since(t, 15, func(t *testing.T, pg pgtest.Install) {
		ours, _ := small(t, pg, "full_page_writes=off")
		mark(ours, "first")
		ours.Exec("checkpoint")
		mark(ours, "second")
		file := ours.FileOf("marks")
		ours.Crash()
		saved := ours.ReadFile(file)
		must(t, os.Remove(ours.Path(file)))
		says(t, fails(t, ours, "missing_data", "--unattended"), file)
		ours.WriteFile(file, string(saved))
		recoverIt(t, ours, "--unattended")
		serves(t, ours, "first second")
	})
}

func TestErrorsInJSON(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		parallel(t, "usage", func(t *testing.T) {
			ours := restored(t, s.base, from(s.archive))
			defer unchanged(t, ours.Dir)()
			for _, flags := range [][]string{{"--no-such-flag"}, {"--archive-mode=maybe"}, {"--target-none", "--target-name=d"}, {"--accept-end=soon"}} {
				fails(t, ours, "usage", flags...)
			}
			says(t, fails(t, ours, "usage", "--target-xid", s.at["d"].xid, "--target-inclusive", "false"), "--target-inclusive=false")
		})
		parallel(t, "no data directory", func(t *testing.T) {
			failedAs(t, pgtest.Pgahead(t, "recover", "-D", pgtest.Dir(t), "--json"), "not_data_directory")
		})
		parallel(t, "a running server", func(t *testing.T) {
			ours := s.standby.CopyFor(t)
			ours.Start()
			fails(t, ours, "running")
			answers(t, ours, listMarks, upTo("c"))
		})
		parallel(t, "a signal during a fetch that hangs", func(t *testing.T) {
			ours := restored(t, s.base)
			out := s.interrupt(t, ours, "cp "+s.archive+"/%f %p", syscall.SIGINT)
			failedAs(t, out, "interrupted")
			matches(t, out, "(?is)interrupted.*start the server")
			omits(t, out, "context canceled")
			serves(t, ours, upTo("j"))
		})
	})
}
