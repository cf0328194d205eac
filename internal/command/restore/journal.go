package restore

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// The journal is lines of JSON. The first is a header, and each later one an entry. An
// entry is appended only once all that it speaks of is durable, and a last line with no
// line end was cut off by a crash.
const journalFormat = 1

type header struct {
	Format int `json:"pgahead_restore_format"`
	// ID is also in the marker of each directory outside that the restore has claimed.
	ID     string `json:"id"`
	Point  Point  `json:"target"`
	Layout Layout `json:"layout"`
}

type entry struct {
	Backup   *pinnedBackup      `json:"backup,omitempty"`
	Stage    stage              `json:"stage,omitempty"`
	File     string             `json:"file,omitempty"` // a main fork's, written whole
	Suspects basefiles.Suspects `json:"suspects,omitzero"`
	Lost     string             `json:"lost,omitempty"`    // a file that had gone, and is being made again
	Claimed  string             `json:"claimed,omitempty"` // a place outside
	Damage   *Damage            `json:"damage,omitempty"`
}

type pinnedBackup struct {
	Label    string  `json:"label"`
	SystemID uint64  `json:"system_id"`
	Start    wal.LSN `json:"start_lsn"`
}

func (p *pinnedBackup) is(b repo.Info) bool { return *p == pinnedBackup{b.Label, b.SystemID, b.Start} }

type stage string

const (
	stageFetching stage = "fetching" // a restore_command may have been run
	stageLaid     stage = "laid"     // every file is there, and all but the main forks are whole
	stageChosen   stage = "chosen"   // no other backup will be tried
	stageMerged   stage = "merged"   // the main forks are whole too
	stageStopped  stage = "stopped"  // by something that another request may get round
)

// journal is what a restore has done. Without a file it is kept in memory alone.
type journal struct {
	header
	progress
	// These outlast a reset.
	claimed []string
	fetched bool

	file *aio.File
	size int64

	writing sync.Mutex // held through a commit
	// failed ends all commits. A sync reports a lost write only once, so a later one proves nothing.
	failed error
	mu     sync.Mutex
	queued []byte
}

// progress is what the entries add up to.
type progress struct {
	backup                        *pinnedBackup
	laid, chosen, merged, stopped bool
	finished                      map[string]basefiles.Suspects // by earlier runs
	lost                          map[string]bool               // since the last stageLaid
	files                         int                           // finished by any
	damage                        Damage
}

func (j *journal) add(e entry) {
	switch j.stopped = e.Stage == stageStopped; {
	case e.Backup != nil:
		j.backup = e.Backup
	case e.File != "":
		j.files++
	case e.Lost != "":
		if delete(j.finished, e.Lost); j.lost == nil {
			j.lost = map[string]bool{}
		}
		j.lost[e.Lost] = true
	case e.Stage == stageLaid:
		j.lost = nil
	case e.Claimed != "":
		j.claimed = append(j.claimed, e.Claimed)
	case e.Damage != nil:
		j.damage.add(*e.Damage)
	}
	j.fetched = j.fetched || e.Stage == stageFetching
	j.laid, j.chosen, j.merged = j.laid || e.Stage == stageLaid, j.chosen || e.Stage == stageChosen, j.merged || e.Stage == stageMerged
}

// maxJournalLine leaves room for a file in which every second page is a suspect.
const maxJournalLine = 4 << 20

// read loads the journal. One whose header was never written whole has Format 0.
func (j *journal) read(r io.Reader) error {
	j.finished = map[string]basefiles.Suspects{}
	for in := bufio.NewReaderSize(r, maxJournalLine); ; {
		line, err := in.ReadSlice('\n')
		if err == io.EOF {
			return nil
		}
		var e entry
		if err == nil && j.size == 0 {
			if err = json.Unmarshal(line, &j.header); err == nil && j.Format != journalFormat {
				return fmt.Errorf("it has format %d, and this pgahead reads format %d", j.Format, journalFormat)
			}
		} else if err == nil && bytes.IndexByte(line, 0) >= 0 {
			return nil // a power loss has left a hole in the last write
		} else if err == nil {
			err = json.Unmarshal(line, &e)
		}
		if err == nil && j.backup == nil && (e.File != "" || e.Stage == stageLaid || e.Stage == stageMerged) {
			err = errors.New("it names no backup")
		}
		if err != nil {
			return err
		}
		if j.add(e); e.File != "" {
			j.finished[e.File] = e.Suspects
		}
		j.size += int64(len(line))
	}
}

// load reads the journal from its file.
func (j *journal) load(ctx context.Context) error {
	if err := j.read(durable.NewReader(ctx, j.file, 0)); err != nil {
		return fmt.Errorf("cannot read %s: %w. Use the pgahead that began this restore, or empty the directory", j.file.Name(), err)
	}
	return nil
}

// reset begins a new journal.
func (j *journal) reset(ctx context.Context, h header) error {
	j.header, j.progress, j.size, j.queued, j.failed = h, progress{}, 0, nil, nil
	j.queue(h)
	if j.fetched {
		j.queue(entry{Stage: stageFetching})
	}
	for _, place := range j.claimed {
		j.queue(entry{Claimed: place})
	}
	return j.commit(ctx, func(context.Context) error { return nil })
}

func (j *journal) queue(line any) {
	text, _ := json.Marshal(line) // these types cannot fail
	j.queued = append(append(j.queued, text...), '\n')
}

// note adds an entry, which the next commit writes.
func (j *journal) note(e entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.add(e); j.file != nil {
		j.queue(e)
	}
}

// commit writes the entries so far, after sync has made what they speak of durable.
func (j *journal) commit(ctx context.Context, sync func(context.Context) error) error {
	j.writing.Lock()
	defer j.writing.Unlock()
	j.mu.Lock()
	lines := j.queued
	j.queued = nil
	j.mu.Unlock()
	if j.file == nil || len(lines) == 0 || j.failed != nil {
		return j.failed
	}
	if err := errors.Join(sync(ctx), j.file.Truncate(j.size)); err != nil {
		if !errors.Is(err, context.Canceled) {
			j.failed = err
		}
		return err
	}
	if _, err := j.file.WriteAt(ctx, lines, j.size); err != nil {
		return err
	}
	j.size += int64(len(lines))
	return j.file.Sync(ctx)
}
