package afterlife

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// A scene is a directory of clusters and archives, and what is known of its past.
type scene struct {
	plan
	t     *testing.T
	dir   string
	nodes []*node

	primary *node
	subject *node // the primary itself, if that is what crashed
	base    *node // the primary's first backup, from which other standbys are made

	target   string            // the value of the recovery target
	end      wal.LSN           // of the WAL that the primary wrote
	archived map[string]string // a digest of each file in the archive
}

func (s *scene) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

func (s *scene) adopt(c *pgserver.Cluster) *node {
	n := &node{Cluster: c, config: c.Path("postgresql.conf")}
	s.nodes = append(s.nodes, n)
	s.t.Cleanup(func() {
		n.hangUp()
		if err := c.Close(); err != nil {
			s.t.Error(err)
		}
	})
	return n
}

func (s *scene) copyOf(n *node, name string) *node {
	return s.adopt(get(n.Copy(s.t.Context(), s.path(name))))
}

func (s *scene) backupOf(n *node, name string) *node {
	args := []string{"-D", s.path(name), "--checkpoint=fast", "--no-sync", "--no-manifest"}
	for _, oid := range names(n.Path("pg_tblspc")) {
		args = append(args, "-T", get(os.Readlink(n.Path("pg_tblspc", oid)))+"="+s.path(name+".space"))
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	get(n.Run(ctx, "pg_basebackup", args...))
	return s.adopt(get(s.Server.Cluster(s.path(name))))
}

// archiving returns an archive_command that overwrites, as plain cp does, and
// lists in a journal what it was given. It fails while the file "hold" exists.
func (s *scene) archiving(journal string) string {
	return fmt.Sprintf("archive_command=d='%s'; test ! -e $d/hold && cp %%p $d/part$$ && mv $d/part$$ $d/archive/%%f && echo %%f >>$d/%s", s.dir, journal)
}

func (s *scene) restoring() string {
	return "restore_command=" + pgserver.RestoreCommand(s.path("archive"))
}

// cast makes n the subject, and gives it the plan's settings and layout.
func (s *scene) cast(n *node) {
	s.subject = n
	var settings []string
	if s.ConfigElsewhere {
		must(pgserver.Mkdir(s.path("etc")))
		must(os.Remove(n.config))
		n.config = s.path("etc", "postgresql.conf")
		n.options = append(n.options, "config_file="+n.config)
		settings = append(settings, "data_directory="+n.Dir)
	}
	retention := []string{"archive_mode=" + s.ArchiveMode, s.archiving("journal"), fmt.Sprintf("wal_keep_size=%dMB", s.KeepMB)}
	if s.Summarize {
		retention = append(retention, "summarize_wal=on")
	}
	if s.Logical {
		settings = append(settings, logical)
	}
	if s.CommandLine {
		n.options = append(n.options, retention...)
	} else {
		settings = append(settings, retention...)
	}
	n.configure(settings...)
	if s.LinkedWAL {
		must(os.Rename(n.Path("pg_wal"), s.path("wal")))
		must(os.Symlink(s.path("wal"), n.Path("pg_wal")))
	}
}

// build plays the plan's past, and leaves every server stopped.
func (s *scene) build() {
	s.startPrimary()
	standby := s.startStandby()
	for i := range 3 {
		s.primary.round(fmt.Sprint("early", i))
	}
	if s.ForkEarly {
		s.fork(standby)
	}
	s.takeSubject(standby)
	if !s.ForkEarly {
		s.primary.round("before-fork")
		s.fork(nil)
	}
	if s.MoreConnections {
		s.primary.stop()
		s.primary.amend(moreConnections)
		s.primary.start()
	}
	s.writeToTheEnd()
	s.fillSource()
	s.archived = digests(s.path("archive"))
}

const (
	moreConnections = "max_connections=30"
	logical         = "wal_level=logical"
)

func (s *scene) startPrimary() {
	must(pgserver.Mkdir(s.dir))
	must(pgserver.Mkdir(s.path("archive")))
	write(s.path("journal"), "")
	must(pgserver.CopyTree(s.t.Context(), pgtest.SmallTemplate(s.t, s.Server), s.path("primary")))
	p := s.adopt(get(s.Server.Cluster(s.path("primary"))))
	s.primary = p
	if s.Origin == crashedPrimary {
		s.cast(p)
	} else {
		p.configure("archive_mode=on", s.archiving("others"), "wal_keep_size=1GB")
	}
	if s.Logical {
		p.amend(logical)
	}
	p.start()
	if s.Tablespace {
		must(pgserver.Mkdir(s.path("primary.space")))
		p.query("create tablespace space location '" + s.path("primary.space") + "'")
		p.query("set default_tablespace = space")
	}
	p.query("create table marks (name text); create table bulk (n int, filler text)")
	if s.Logical {
		p.query("create table lookup with (user_catalog_table) as select 1 n; create publication marked for table marks")
	}
	if s.Origin == crashedPrimary {
		s.reserve(p)
	}
	s.base = s.backupOf(p, "base")
}

func (s *scene) reserve(n *node) {
	if s.Slot {
		n.query("select pg_create_physical_replication_slot('cascade', true)")
	}
}

// startStandby returns a standby that streams from the primary, if the plan has one.
func (s *scene) startStandby() *node {
	if !s.standby() && s.Origin != backupOfStandby {
		return nil
	}
	n := s.copyOf(s.base, "standby")
	if s.standby() {
		s.cast(n)
	} else {
		n.configure()
	}
	write(n.Path("standby.signal"), "")
	write(n.Path(autoConf), confLines(s.primary.conninfo()))
	n.launch()
	s.catchUp(n, "joined")
	s.reserve(n)
	if s.Logical {
		s.addDecoder(n)
	}
	return n
}

// addDecoder makes a logical slot on a standby, which waits for a record from the primary.
func (s *scene) addDecoder(standby *node) {
	made := make(chan error, 1)
	go func() {
		made <- standby.Exec(s.t.Context(), "select pg_create_logical_replication_slot('decoder', 'pgoutput')")
	}()
	await("the logical slot", func() bool {
		s.primary.query("select pg_log_standby_snapshot()")
		return len(made) > 0
	})
	must(<-made)
}

func (s *scene) catchUp(standby *node, mark string) {
	s.primary.mark(mark)
	if outcome := standby.follow(mark); outcome != follows {
		must(fmt.Errorf("the standby: %s", outcome))
	}
}

// fork makes the plan's timelines.
func (s *scene) fork(standby *node) {
	if s.Timelines == siblings || s.Timelines == abandoned {
		scratch := s.copyOf(s.base, "scratch")
		scratch.configure("archive_mode=on", s.archiving("others"), s.restoring(), "recovery_target=immediate", "recovery_target_action=promote")
		write(scratch.Path("recovery.signal"), "")
		scratch.start()
		scratch.round("scratch")
		scratch.drain()
		scratch.crash()
		must(scratch.Remove())
	}
	if s.Timelines == switched || s.Timelines == siblings {
		p := s.primary
		p.stop()
		write(p.Path("recovery.signal"), "")
		p.start(s.restoring(), "recovery_target_timeline=current")
		if standby != nil && s.Timelines == siblings {
			s.giveHistory(p, ".done") // a standby asks for every one up to its primary's
		}
		p.stop() // so that postmaster.opts has the usual options
		p.start()
		p.round("forked")
	}
}

// giveHistory puts the scratch copy's history file in a cluster's pg_wal.
func (s *scene) giveHistory(n *node, status string) {
	const name = "00000002.history"
	write(n.Path("pg_wal", name), read(s.path("archive", name)))
	write(n.Path("pg_wal", "archive_status", name+status), "")
}

// takeSubject sets the subject aside, while the primary goes on.
func (s *scene) takeSubject(standby *node) {
	if standby != nil {
		s.catchUp(standby, "caught-up")
		standby.query("checkpoint") // recycles segments
		s.catchUp(standby, "after-restartpoint")
	}
	switch {
	case s.Origin == backupOfPrimary:
		s.cast(s.backupOf(s.primary, "subject"))
	case s.Origin == backupOfStandby:
		s.cast(s.backupOf(standby, "subject"))
		must(os.Remove(s.subject.Path("standby.signal")))
		standby.crash()
		must(standby.Remove())
	case s.standby() && s.Source == noSource:
		standby.query("select pg_wal_replay_pause()") // it goes on receiving
		await("the pause", func() bool { return standby.is("pg_get_wal_replay_pause_state() = 'paused'") })
	case s.standby():
		s.stopStandby()
	}
}

func (s *scene) stopStandby() {
	if s.Origin == crashedStandby {
		s.subject.crash()
	} else {
		s.subject.stop()
	}
}

// writeToTheEnd writes the WAL around the target, and kills the primary.
func (s *scene) writeToTheEnd() {
	p := s.primary
	p.query("insert into bulk select n, repeat('x', 1500) from generate_series(1, 750) n") // crosses a segment's end
	p.query("delete from bulk where n > 10")
	p.query("vacuum bulk")
	if s.Conflict {
		p.query("delete from lookup")
		p.query("vacuum lookup")
	}
	for i := range s.Rounds {
		p.round(fmt.Sprint("middle", i))
	}
	if s.Subtransactions {
		other := &node{Cluster: p.Cluster}
		defer other.hangUp()
		other.query("begin;" + strings.Repeat("savepoint s; insert into marks values ('open');", 100))
	}
	if s.ArchiverBehind {
		write(s.path("hold"), "")
	}
	p.round("late")
	p.mark("before-target")
	s.target = s.writeTarget()
	p.mark("after-target")
	p.round("last")
	if !s.ArchiverBehind {
		p.drain()
	}
	p.mark("unarchived")
	s.end = p.lsn("select pg_current_wal_flush_lsn()")
	if s.standby() && s.Source == noSource {
		await("the standby to receive all", func() bool { return s.subject.lsn("select pg_last_wal_receive_lsn()") >= s.end })
		s.stopStandby()
	}
	p.crash()
	must(os.RemoveAll(s.path("hold")))
}

func (s *scene) writeTarget() string {
	switch p := s.primary; s.Target {
	case "time":
		return p.value("select clock_timestamp()")
	case "xid":
		return p.mark("target")
	case "lsn":
		return p.value("select pg_current_wal_insert_lsn()")
	case "name":
		p.query("select pg_create_restore_point('the target')")
		return "the target"
	}
	return s.Target
}

// fillSource gives the subject its signal file and the folder that it reads.
func (s *scene) fillSource() {
	write(s.subject.Path(autoConf), confLines("work_mem=5MB")) // the operator's own line must stay
	if s.Signal != "" {
		write(s.subject.Path(s.Signal), "")
	} else if s.backup() {
		// A clone stays on its primary's timeline, so it needs an archive of its own.
		must(os.RemoveAll(s.path("archive")))
		must(pgserver.Mkdir(s.path("archive")))
	}
	if s.Streams {
		s.subject.amend(s.primary.conninfo())
	}
	if s.Timelines == abandoned && s.Runs == wrongTarget && !s.Promote {
		s.keepHistory() // a run that fails keeps it, with all that it fetched
	}
	switch s.Source {
	case plainFolder, moveCommand:
		must(pgserver.CopyTree(s.t.Context(), s.path("archive"), s.path("source")))
	case gzipFolder:
		must(pgserver.Mkdir(s.path("source")))
		var packed bytes.Buffer
		z := get(gzip.NewWriterLevel(nil, gzip.BestSpeed))
		for _, name := range names(s.path("archive")) {
			packed.Reset()
			z.Reset(&packed)
			get(z.Write(get(os.ReadFile(s.path("archive", name)))))
			must(z.Close())
			write(s.path("source", name+".gz"), packed.String())
		}
	}
}
