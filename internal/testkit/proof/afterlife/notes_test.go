package afterlife

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/wal"
)

const segmentSize wal.SegmentSize = 1 << 20

// A topic is one thing that an operator looks at, at one stage of a life.
type topic struct{ stage, what string }

// notes is what was seen, in order.
type notes struct {
	topics []topic
	seen   map[topic]string
}

func (n *notes) add(stage, what, seen string) {
	if n.seen == nil {
		n.seen = map[topic]string{}
	}
	n.topics = append(n.topics, topic{stage, what})
	n.seen[topic{stage, what}] = seen
}

// family returns the topic that stands for all of t's sort, such as the settings.
func (t topic) family() topic {
	return topic{t.stage, t.what[:strings.IndexAny(t.what+" ", " /")]}
}

// differences lists where ours departs from the reference. Of a family that ours
// never got to see it gives one member, or none if the life was cut short.
func differences(reference, ours notes, cutShort bool) (list []string) {
	topics, looked, missed := slices.Clone(ours.topics), map[topic]bool{}, map[topic]bool{}
	for _, t := range ours.topics {
		looked[t.family()] = true
	}
	for _, t := range reference.topics {
		if _, both := ours.seen[t]; !both && (looked[t.family()] || !cutShort && !missed[t.family()]) {
			topics, missed[t.family()] = append(topics, t), true
		}
	}
	var kind string
	for _, t := range topics {
		want, got := cmp.Or(reference.seen[t], "(none)"), cmp.Or(ours.seen[t], "(none)")
		if want == got {
			continue
		}
		// Segments that differ in the same way share an entry.
		if next := particulars.ReplaceAllString(fmt.Sprint(t, want, got), ""); next != kind {
			kind = next
			list = append(list, fmt.Sprintf("%s, %s: server: %s; pgahead: %s", t.stage, t.what, want, got))
		} else {
			list[len(list)-1] += "; likewise " + strings.TrimLeft(particulars.FindString(t.what), "0")
		}
	}
	return list
}

// particulars matches a segment's name after its timeline, and a digest.
var particulars = regexp.MustCompile(`[0-9A-F]{16}\b|digest \w+`)

func (l *life) noteSlots(stage string) {
	for _, row := range l.subject.query("select slot_name, wal_status, restart_lsn from pg_replication_slots") {
		l.notes.add(stage, "slot "+row[0], row[1]+" from "+row[2])
	}
	if !l.Logical || !l.subject.is("exists (select from pg_replication_slots where slot_name = 'decoder')") {
		return
	}
	l.notes.add(stage, "the logical slot", l.subject.value("select concat_ws(' ', conflicting, to_jsonb(s)->>'invalidation_reason', catalog_xmin, confirmed_flush_lsn) from pg_replication_slots s where slot_name = 'decoder'"))
	// Only the inserted rows are compared: later commits have their own times.
	rows, err := l.subject.try(`select count(*) || ' rows ' || coalesce(md5(string_agg(data, '')), '')
		from pg_logical_slot_peek_binary_changes('decoder', null, null, 'proto_version', '1', 'publication_names', 'marked') where get_byte(data, 0) = ascii('I')`)
	if err != nil {
		l.notes.add(stage, "what it decodes", err.Error())
	} else {
		l.notes.add(stage, "what it decodes", rows[0][0])
	}
}

func (l *life) noteSettings(stage string) {
	for _, row := range l.subject.query("select name, setting from pg_settings") {
		if row[0] == "restore_command" && l.folder() && strings.Contains(row[1], l.path("source")) {
			row[1] = "a command that reads the folder" // pgahead writes its own
		}
		l.notes.add(stage, "setting "+row[0], "'"+row[1]+"'")
	}
}

// noteFiles notes the lines of the configuration, and the files that steer a start.
func (l *life) noteFiles(stage string) {
	for _, row := range l.subject.query(`select sourcefile, name, string_agg(concat_ws(' ', quote_literal(setting), case when not applied then 'overridden' end, error), ', ' order by seqno)
		from pg_file_settings group by 1, 2 order by 1, 2`) {
		l.notes.add(stage, "line "+row[1]+" in "+filepath.Base(row[0]), row[2])
	}
	for _, name := range names(l.subject.Dir) {
		if name != requestRecord {
			l.notes.add(stage, "file "+name, "present")
		}
	}
}

// The records that pgahead leaves on purpose, for its own next run.
const (
	requestRecord  = "pgahead.request"
	consumedRecord = "pgahead-consumed"
)

// noteWAL notes what pg_wal holds up to the last checkpoint. Later segments of
// the current timeline are spares, and their number follows the server's estimates.
func (l *life) noteWAL(stage string, shared wal.LSN) {
	n := l.subject
	current, redo, _ := segmentSize.ParseName(n.value("select redo_wal_file from pg_control_checkpoint()"))
	spares := 0
	for _, name := range names(n.Path("pg_wal")) {
		tli, start, ok := segmentSize.ParseName(name)
		switch {
		case ok && tli == current && start > redo:
			spares++
		case ok && tli < current && start >= shared && !l.streamed && l.describe(n.Path("pg_wal", name), shared) == laterWAL:
			// The server removes WAL past the fork at once. It may be the only copy, so pgahead leaves it to age.
		case ok && tli < current && l.Summarize && !l.reference && isPartialToo(n.Path("pg_wal", name)):
			// The server waits for its summarizer before it renames the segment. pgahead has to leave it under both names.
		case name != "archive_status" && name != "summaries" && name != consumedRecord && !strings.HasPrefix(name, "xlogtemp."):
			l.noteFile(stage, "pg_wal/", n.Path("pg_wal", name), shared)
		}
	}
	// The server keeps spares for about twice the WAL between two checkpoints.
	l.notes.add(stage, "pg_wal", fmt.Sprint("too many spare segments: ", spares > 3*int(redo/wal.LSN(segmentSize))))
	for _, name := range n.queued() {
		// pgahead cannot know that archive_mode will stay off, and always queues the history.
		if l.ArchiveMode != "off" || !strings.HasSuffix(name, ".history.ready") {
			l.notes.add(stage, "pg_wal/archive_status/"+name, "present")
		}
	}
	l.notes.add(stage, "the summarizer", l.summarizer)
}

// isPartialToo reports whether a segment has a .partial file of the same bytes.
func isPartialToo(path string) bool {
	partial, err := os.ReadFile(path + ".partial")
	return err == nil && slices.Equal(partial, get(os.ReadFile(path)))
}

// noteArchive notes all that the subject has ever archived, and any harm to what was there.
func (l *life) noteArchive(stage string) {
	for _, name := range slices.Compact(slices.Sorted(strings.FieldsSeq(read(l.path("journal"))))) {
		// A standby may itself archive a spare segment of a timeline that it has left. pgahead need not.
		if path := l.path("archive", name); !l.reference || l.describe(path, l.shared) != notWAL {
			l.noteFile(stage, "archived ", path, l.shared)
		}
	}
	now := digests(l.path("archive"))
	for _, name := range slices.Sorted(maps.Keys(l.archived)) {
		if now[name] != l.archived[name] {
			l.notes.add(stage, "the archive's "+name, "overwritten with other bytes")
		}
	}
}

var backupOffset = regexp.MustCompile(`\.[0-9A-F]{8}\.backup$`)

func (l *life) noteFile(stage, prefix, path string, shared wal.LSN) {
	name := filepath.Base(path)
	// The server may fetch a segment past its target. Under archive_mode=always it
	// archives that one too, and keeps it if the promotion beats the archiver.
	if _, start, ok := segmentSize.ParseName(name); ok && start >= shared && l.ArchiveMode == "always" && l.archived[name] == digest(get(os.ReadFile(path))) {
		return
	}
	l.notes.add(stage, prefix+backupOffset.ReplaceAllString(name, ".*.backup"), l.describe(path, shared))
}

const (
	notWAL   = "not the WAL of that name"
	laterWAL = "later WAL"
)

// describe says what a file of WAL holds. The bytes from shared on have time
// stamps of their own, so of those it only says whose pages they are.
func (l *life) describe(path string, shared wal.LSN) string {
	name := filepath.Base(path)
	if strings.HasSuffix(name, ".history") {
		return fmt.Sprintf("%q", position.ReplaceAllStringFunc(read(path), func(text string) string {
			if lsn := parseLSN(text); l.streamed && lsn > l.end {
				return "in " + segmentSize.Start(lsn).String()
			}
			return text
		}))
	}
	_, start, ok := segmentSize.ParseName(strings.TrimSuffix(name, ".partial"))
	if !ok {
		return "present"
	}
	data := get(os.ReadFile(path))
	if len(data) != int(segmentSize) {
		return fmt.Sprint(len(data), " bytes")
	}
	if address := wal.LSN(binary.NativeEndian.Uint64(data[8:])); address != start {
		return notWAL
	}
	if shared <= start {
		return laterWAL
	}
	return "WAL with digest " + digest(data[:min(shared-start, wal.LSN(segmentSize))])
}

func digest(data []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data)) }

func digests(dir string) map[string]string {
	files := map[string]string{}
	for _, name := range names(dir) {
		files[name] = digest(get(os.ReadFile(filepath.Join(dir, name))))
	}
	return files
}
