package afterlife

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

// A life is one recovery of a scene, and all that follows.
type life struct {
	*scene
	recoverer recoverer
	reference bool
	notes     notes

	// shared is where the WAL that both lives have in common ends. The reference
	// finds it out.
	shared     wal.LSN
	cascade    *node
	streamed   bool // the primary wrote more WAL before the promotion
	summarizer string
}

func (l *life) live() {
	n := l.subject
	state := l.recoverer.recover()
	l.arrive(state)
	switch state {
	case writable:
	case paused:
		n.query("select pg_wal_replay_resume()")
		n.awaitPrimary()
	case shutDown:
		n.start("recovery_target_action=promote")
	case waiting, closed:
		l.asStandby()
		n.promote()
	default:
		must(fmt.Errorf("the server %s", state))
	}
	l.findShared()
	l.asPrimary()
	n.stop()
	l.recoverer.tidy()
	n.start()
	l.afterRestart()
}

func (l *life) arrive(state string) {
	n := l.subject
	l.notes.add("at the start", "state", state)
	if !n.open() {
		return
	}
	l.notes.add("at the start", "rows", n.rows())
	l.noteSlots("at the start")
	if state != writable {
		l.notes.add("at the start", "replayed to", n.value("select pg_last_wal_replay_lsn()"))
	}
	if !l.Promote { // else only the reference has been started with the target
		l.noteSettings("at the start")
	}
}

var redoDone = regexp.MustCompile(`redo done at (\S+)`)

func (l *life) findShared() {
	if l.shared != 0 {
		return
	}
	l.shared = l.end
	if m := redoDone.FindStringSubmatch(l.subject.Log()); m != nil {
		l.shared = min(l.end, parseLSN(m[1]))
	}
}

// asStandby brings the primary back for a while, if the subject can hear of it.
func (l *life) asStandby() {
	const stage = "as a standby"
	n, p := l.subject, l.primary
	l.unmount()
	if !l.Streams && l.Source != copyCommand && l.Source != scriptCommand {
		return
	}
	l.streamed = true
	p.start()
	defer p.crash()
	for i := range 3 {
		mark := fmt.Sprint("upstream", i)
		p.round(mark)
		p.drain()
		outcome := n.follow(mark)
		l.notes.add(stage, mark, outcome)
		if outcome != follows {
			return
		}
		await("the end of the segment", func() bool { return n.is(replayed(p)) })
		l.awaitReaders(p)
		n.query("checkpoint")
	}
	l.noteWAL(stage, l.end)
	l.noteSlots(stage)
	if l.Cascade {
		l.notes.add(stage, "the cascaded standby", l.cascaded().follow("upstream2"))
	}
	if l.Streams { // so that the fork lies inside a segment, whatever else the primary writes
		p.mark("upstream-last")
		l.notes.add(stage, "upstream-last", n.follow("upstream-last"))
	}
}

// replayed is the condition that a standby has all of the primary's whole segments.
func replayed(primary *node) string {
	return fmt.Sprintf("pg_last_wal_replay_lsn() >= '%s'", segmentSize.Start(primary.lsn("select pg_current_wal_flush_lsn()")))
}

// awaitReaders lets the archiver and the summarizer catch up with the writer's
// last checkpoint, so that what the next one removes does not depend on their speed.
func (l *life) awaitReaders(writer *node) {
	n := l.subject
	n.drain()
	if !l.Summarize || l.summarizerStuck() {
		return
	}
	l.summarizer = ""
	redo := writer.value("select redo_lsn from pg_control_checkpoint()")
	await("the summarizer", func() bool {
		if n.is("summarized_lsn >= '" + redo + "' from pg_get_wal_summarizer_state()") {
			l.summarizer = "keeps up"
		} else if failure := summarizerFailure.FindStringSubmatch(n.Log()); failure != nil {
			l.summarizer = "stuck: " + position.ReplaceAllString(failure[1], "LSN")
		} else {
			n.query("select pg_reload_conf()") // ends its sleep
		}
		return l.summarizer != ""
	})
}

func (l *life) summarizerStuck() bool { return strings.HasPrefix(l.summarizer, "stuck") }

// Of the server's processes that report an ERROR about WAL, only the summarizer names no statement.
var summarizerFailure = regexp.MustCompile(`(?m)^(ERROR: .*WAL.*)\n(?:[^S]|\z)`)

func (l *life) round(mark string) {
	n := l.subject
	if l.Summarize { // it races each checkpoint, which is harmless for the second in a segment
		n.query("checkpoint")
		l.awaitReaders(n)
	}
	n.round(mark)
	l.awaitReaders(n)
}

// standbyOf launches a stopped copy as a standby of the subject.
func (l *life) standbyOf(n *node, settings ...string) *node {
	n.configure(append(settings, moreConnections, l.subject.conninfo())...)
	write(n.Path("standby.signal"), "")
	n.launch()
	return n
}

func (l *life) cascaded() *node {
	if l.cascade == nil {
		var settings []string
		if l.Slot {
			settings = []string{"primary_slot_name=cascade"}
		} else if !l.keepsAll() {
			settings = []string{l.restoring()}
		}
		l.cascade = l.standbyOf(l.copyOf(l.base, "cascade"), settings...)
	}
	return l.cascade
}

func (l *life) asPrimary() {
	const stage = "as a primary"
	n := l.subject
	l.round("new0")
	l.round("new1")
	l.notes.add(stage, "rows", n.rows())
	l.notes.add(stage, "timeline", n.value("select timeline_id from pg_control_checkpoint()"))
	if l.cascade == nil { // else what is kept depends on its replies
		l.noteSlots(stage)
		l.noteWAL(stage, l.shared)
	}
	if l.Cascade {
		l.notes.add(stage, "the cascaded standby", l.cascaded().follow("new1"))
		l.cascade.crash()
	}
	if l.Sibling {
		var settings []string
		if l.SiblingRestores {
			settings = []string{l.restoring()}
		}
		sibling := l.standbyOf(l.copyOf(l.base, "sibling"), settings...)
		l.notes.add(stage, "the sibling standby", sibling.follow("new1"))
		sibling.crash()
	}
	if l.Slot {
		await("the slot's release", func() bool { return n.is("not active from pg_replication_slots where slot_name = 'cascade'") })
		n.query("select pg_drop_replication_slot('cascade')")
	}
	if l.Logical {
		n.query("select pg_drop_replication_slot('decoder')")
	}
	l.round("new2")
	n.mark("stopping") // so that the shutdown always has a segment to end
}

func (l *life) afterRestart() {
	const stage = "after a restart"
	l.noteSettings(stage)
	l.noteFiles(stage)
	if l.NewBackup {
		l.newBackup(stage)
	}
	l.round("new3")
	l.round("new4")
	l.noteWAL(stage, l.shared)
	l.noteArchive(stage)
	if l.OldBackup {
		l.restore(stage, "the first backup", l.copyOf(l.base, "old"))
	}
}

// newBackup makes a standby of a new backup, and restores it to a target.
func (l *life) newBackup(stage string) {
	n := l.subject
	backup := l.backupOf(n, "backup")
	n.mark("wanted")
	n.query("select pg_create_restore_point('wanted')")
	n.mark("unwanted")
	standby := l.standbyOf(l.copyOf(backup, "fresh"))
	l.notes.add(stage, "a new standby", standby.follow("unwanted"))
	standby.crash()
	if l.ArchiveMode != "off" {
		l.round("backed-up")
		l.restore(stage, "a new backup", backup, "recovery_target_name=wanted")
	}
}

func (l *life) restore(stage, what string, n *node, settings ...string) {
	n.configure(append(settings, moreConnections, l.restoring())...)
	write(n.Path("recovery.signal"), "")
	n.launch()
	defer n.crash()
	l.notes.add(stage, "the restore of "+what, n.settle())
	if n.open() {
		l.notes.add(stage, "the rows restored from "+what, n.rows())
	}
}
