package restore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// A story is what one primary left behind. It committed the marks a to j, each
// in an archived segment of its own, and then k and l, which were not archived.
// Checkpoints follow a, b, e and g. Tests share it, so they change only copies.
type story struct {
	pg       pgtest.Install
	archive  string   // up to j
	received string   // pg_receivewal's folder, whose partial segment ends with k
	base     *cluster // a backup from before a, with the WAL that makes it consistent
	standby  *cluster // stopped cleanly after c, in mid-segment, with recycled segments
	copied   *cluster // the files of the running primary after f, with no label
	crashed  *cluster // the primary after l
	at       map[string]moment
	parent   string // f was written in a savepoint of this transaction
}

// A moment is a mark's transaction, and the place and time just after it. A
// restore point there has the mark's name.
type moment struct{ xid, lsn, time, segment string }

// upTo returns the marks from a to last.
func upTo(last string) string {
	const all = "a b c d e f g h i j k l"
	return all[:strings.Index(all, last)+1]
}

// shelf holds the stories until the last test has ended.
var shelf string

func TestMain(m *testing.M) {
	var err error
	if shelf, err = pgserver.MkdirTemp(pgtest.TempRoot(), "pgahead-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(shelf)
	m.Run()
}

var stories sync.Map // by install

// storyOn returns the story of one release, which the first caller plays.
func storyOn(t *testing.T, pg pgtest.Install) *story {
	type once struct {
		sync.Once
		story *story
	}
	entry, _ := stories.LoadOrStore(pg, new(once))
	o := entry.(*once)
	if o.Do(func() { o.story = play(t, pg) }); o.story == nil {
		t.Fatal("another test failed to play the story")
	}
	return o.story
}

// eachStory runs f on the oldest and the newest release.
func eachStory(t *testing.T, f func(*testing.T, *story)) {
	since(t, 15, func(t *testing.T, pg pgtest.Install) { f(t, storyOn(t, pg)) })
}

func play(t *testing.T, pg pgtest.Install) *story {
	primary, archive := small(t, pg)
	s := &story{pg: pg, archive: archive, received: pgtest.Dir(t), at: map[string]moment{}}
	primary.Exec("select pg_create_physical_replication_slot('receiver', true)", "create table dropped as select 1 n")
	s.base = backUp(primary)
	s.standby = standbyOf(t, s.base, "primary_conninfo="+primary.DSN("postgres"))
	s.standby.Start()
	for _, name := range strings.Fields(upTo("j")) {
		s.commit(t, primary, name)
		switch name {
		case "a", "b", "e", "g":
			primary.Exec("checkpoint")
		case "c":
			caughtUp(s.standby, primary)
			s.standby.Exec("checkpoint")
			primary.Exec("drop table dropped")
			caughtUp(s.standby, primary)
			s.standby.Stop()
		}
		primary.Exec("insert into churn (t) select md5(n::text) from generate_series(1, 500) n")
		if primary.SwitchWAL(); name == "f" {
			s.copied = primary.Copy()
		}
	}
	s.commit(t, primary, "k")
	primary.Run("pg_receivewal", "-D", s.received, "--slot=receiver", "--no-loop", "--no-sync",
		"--endpos", primary.Value("select pg_current_wal_flush_lsn() - 1"))
	primary.Exec("select pg_drop_replication_slot('receiver')")
	s.commit(t, primary, "l")
	primary.Crash()
	s.crashed = primary
	s.crashed.Configure("archive_command=true")
	s.copied.Configure("archive_command=true")

	for i, dir := range []*string{&s.archive, &s.received, &s.base.Dir, &s.standby.Dir, &s.copied.Dir, &s.crashed.Dir} {
		kept := filepath.Join(shelf, fmt.Sprint(pg, "-", i))
		must(t, os.Rename(*dir, kept))
		*dir = kept
	}
	return s
}

func (s *story) commit(t *testing.T, primary *cluster, name string) {
	var m moment
	if name == "f" {
		session := primary.Connect("postgres")
		_, err := session.Exec(t.Context(), "begin; savepoint s; insert into marks values ('f')")
		must(t, err)
		must(t, session.QueryRow(t.Context(), "select pg_current_xact_id()::text, xmin::text from marks where name = 'f'").Scan(&s.parent, &m.xid))
		_, err = session.Exec(t.Context(), "commit")
		must(t, err)
	} else {
		m.xid = mark(primary, name)
	}
	row := primary.Value("select concat_ws('|', lsn, clock_timestamp(), pg_walfile_name(lsn)) from pg_create_restore_point('" + name + "') lsn")
	fields := strings.Split(row, "|")
	m.lsn, m.time, m.segment = fields[0], fields[1], fields[2]
	s.at[name] = m
}

// archiveUpTo returns a copy of the archive as it was after a mark.
func (s *story) archiveUpTo(t *testing.T, last string) string {
	dir := pgtest.Dir(t)
	s.fill(t, dir, last)
	return dir
}

// fill adds to dir the archived segments that it lacks, up to that of a mark.
func (s *story) fill(t *testing.T, dir, last string) {
	for _, path := range segments(t, s.archive, 1) {
		name := filepath.Base(path)
		if to := filepath.Join(dir, name); name >= s.firstSegment(t) && name <= s.at[last].segment && !exists(to) {
			must(t, os.WriteFile(to, []byte(readFile(t, path)), 0o600))
		}
	}
	pgtest.Give(t, dir)
}

// firstSegment names the segment in which the backup starts.
func (s *story) firstSegment(t *testing.T) string {
	return filepath.Base(segments(t, s.base.Path("pg_wal"), 1)[0])
}

// withoutWAL empties a cluster's pg_wal of segments.
func withoutWAL(t *testing.T, c *cluster) *cluster {
	shell(t, c.Path("pg_wal"), "rm -f 0* archive_status/*")
	return c
}
