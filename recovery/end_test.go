package recovery_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
	"github.com/pgahead/pgahead/wal"
)

const segment = 1 << 20

func TestSegmentSizeAndFourGigabyteBoundary(t *testing.T) {
	for _, mb := range []int{1, 64} {
		t.Run(fmt.Sprint(mb, " MB"), func(t *testing.T) {
			ours := pgtest.New(t, pgtest.Newest(t), pgtest.Options{SegmentMB: mb})
			ours.Run("pg_resetwal", "-l", wal.SegmentSize(mb<<20).Name(1, 1<<32-1), ours.Dir)
			ours.Start()
			ours.Exec("create table t as select generate_series(1, 1000) n", "select pg_switch_wal()", "update t set n = -n")
			ours.Crash()
			theirs := opened(ours)
			if result := recoverOK(t, ours, recovery.Options{}); result.StartLSN >= 1<<32 || result.EndLSN <= 1<<32 {
				t.Errorf("replayed from %s to %s", result.StartLSN, result.EndLSN)
			}
			sameBytes(t, ours, theirs)
		})
	}
}

// withHugeRecord returns a crashed cluster whose WAL ends with a record of
// several segments, and where that starts.
func withHugeRecord(t *testing.T, pg pgtest.Install) (*pgtest.Cluster, wal.LSN) {
	c := pgtest.Start(t, pg)
	c.Exec("create table t as select generate_series(1, 1000) n")
	start := insertLSN(t, c)
	c.Exec("select pg_logical_emit_message(true, 'test', repeat('x', 4000000))")
	c.Crash()
	return c, start
}

func TestRecordOfSeveralSegments(t *testing.T) {
	ours, start := withHugeRecord(t, pgtest.Newest(t))
	theirs := opened(ours)
	if result := recoverOK(t, ours, recovery.Options{}); result.EndLSN < start+4000000 {
		t.Errorf("replay ended at %s", result.EndLSN)
	}
	sameBytes(t, ours, theirs)
}

func TestRecordCutOff(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		crashed, start := withHugeRecord(t, pg)
		boundary := start&^(segment-1) + 2*segment
		for name, cut := range map[string]wal.LSN{"at a segment": boundary, "at a page": boundary + 5*8192} {
			t.Run(name, func(t *testing.T) {
				ours := crashed.CopyFor(t)
				cutWAL(t, ours, cut)
				theirs := opened(ours)
				controlFile := must(os.ReadFile(filepath.Join(ours.Dir, control.Path)))
				recoverOK(t, ours, recovery.Options{})
				dump := ours.Run("pg_waldump", "-p", filepath.Join(ours.Dir, "pg_wal"), "-s", cut.String(), "-n", "2")
				if !strings.Contains(dump, "OVERWRITE_CONTRECORD") || !strings.Contains(dump, "CHECKPOINT_SHUTDOWN") {
					t.Errorf("the WAL was closed with:\n%s", dump)
				}

				// The server can replay through what was appended, and so can pgahead.
				through := ours.Copy()
				through.WriteFile(control.Path, string(controlFile))
				again := through.Copy()
				sameBytes(t, through, theirs)
				recoverOK(t, again, recovery.Options{})
				sameBytes(t, again, theirs)
				sameBytes(t, ours, theirs)
			})
		}
	})
}

func TestRecordCutOffAndWrittenOver(t *testing.T) {
	ours, start := withHugeRecord(t, pgtest.Newest(t))
	cutWAL(t, ours, start&^(segment-1)+2*segment)
	controlFile := must(os.ReadFile(filepath.Join(ours.Dir, control.Path)))
	ours.Start("wal_keep_size=64MB")
	ours.Exec("update t set n = -n")
	ours.Crash()
	ours.WriteFile(control.Path, string(controlFile))
	theirs := opened(ours)
	if result := recoverOK(t, ours, recovery.Options{}); result.StartLSN > start || result.EndLSN < start+segment {
		t.Errorf("replayed from %s to %s", result.StartLSN, result.EndLSN)
	}
	sameBytes(t, ours, theirs)
}

func TestOldBytesAfterTheEnd(t *testing.T) {
	ours := pgtest.Start(t, pgtest.Newest(t), "min_wal_size=32MB")
	ours.Exec("create table t as select generate_series(1, 100000) n", "checkpoint", "checkpoint", "update t set n = 0 where n < 20000")
	ours.Crash()
	end := recoverOK(t, ours, recovery.Options{DryRun: true}).EndLSN
	path, offset := walFile(ours, end)
	edit(t, path, func(data []byte) {
		copy(data[offset:], bytes.Repeat(binary.LittleEndian.AppendUint32(nil, 1000<<20), 4096))
	})
	theirs := opened(ours)
	if result := recoverOK(t, ours, recovery.Options{}); result.EndLSN != end {
		t.Errorf("replay ended at %s, not %s", result.EndLSN, end)
	}
	sameBytes(t, ours, theirs)
}

func TestValidWALBeyondDamage(t *testing.T) {
	crashed := pgtest.Start(t, pgtest.Newest(t))
	crashed.Exec("create table t as select generate_series(1, 20000) n")
	middle := insertLSN(t, crashed)
	crashed.Exec("insert into t select generate_series(1, 60000)")
	crashed.Crash()
	for name, spoil := range map[string]func(path string, offset int64) error{
		"flipped bit": func(path string, offset int64) error {
			edit(t, path, func(data []byte) { data[offset+20] ^= 1 })
			return nil
		},
		"zeroed page": func(path string, offset int64) error {
			edit(t, path, func(data []byte) { clear(data[offset&^8191:][:8192]) })
			return nil
		},
		"half a segment":  func(path string, _ int64) error { return os.Truncate(path, segment/2) },
		"empty segment":   func(path string, _ int64) error { return os.Truncate(path, 0) },
		"missing segment": func(path string, _ int64) error { return os.Remove(path) },
	} {
		t.Run(name, func(t *testing.T) {
			ours := crashed.CopyFor(t)
			if err := spoil(walFile(ours, middle)); err != nil {
				t.Fatal(err)
			}
			theirs := opened(ours)
			check := unchanged(t, filepath.Join(ours.Dir, "pg_wal"))
			out := command(t, ours.Dir, 3, []string{"of valid WAL lie beyond", "silently"})
			command(t, ours.Dir, 1, []string{"Would stop", "beyond"}, "--dry-run")
			command(t, ours.Dir, 3, nil, "--accept-end", "0/1000")
			check()
			end := regexp.MustCompile(`--accept-end (\S+)`).FindStringSubmatch(out.Stderr)[1]
			command(t, ours.Dir, 0, []string{"to " + end}, "--accept-end", end)
			command(t, ours.Dir, 0, []string{"Nothing to do"}, "--accept-end", end)
			sameBytes(t, ours, theirs)
		})
	}
}

func TestArchivedSegmentIsNotAppendedTo(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	c.Exec("create table t as select 1 n")
	path, _ := walFile(c, insertLSN(t, c))
	c.Crash()
	c.WriteFile(filepath.Join("pg_wal", "archive_status", filepath.Base(path)+".done"), "")
	defer unchanged(t, filepath.Join(c.Dir, "pg_wal"))()
	command(t, c.Dir, 3, []string{"marked as complete", "--accept-end"})
}

func TestExtensionRecordStops(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	c.Exec("create table t as select 1 n", "select pg_switch_wal()", "select pg_logical_emit_message(true, 'test', 'x')")
	at := insertLSN(t, c)&^(segment-1) + walfmt.LongHeaderSize
	c.Crash()
	path, offset := walFile(c, at)
	setManager := func(id byte) (was byte) {
		edit(t, path, func(data []byte) {
			record := data[offset:][:binary.LittleEndian.Uint32(data[offset:])]
			was, record[17] = record[17], id
			binary.LittleEndian.PutUint32(record[20:], walfmt.CRC(record))
		})
		return was
	}
	theirs := opened(c)
	original := setManager(200)
	command(t, c.Dir, 3, []string{at.String(), "200", "Start the server"})
	setManager(original)
	sameBytes(t, c, theirs)
}
