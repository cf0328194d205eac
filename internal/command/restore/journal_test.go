package restore

import (
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/replay/target"
)

// format1 is what every later release has to read.
const format1 = `{"pgahead_restore_format":1,"id":"X","target":{"kind":1,"value":"2026-03-01 12:00+00"},"layout":{"standby":true,"tablespaces":{"/a":"/b"}}}
{"backup":{"label":"20260301-010000F","system_id":18446744073709551615,"start_lsn":"1/28"}}
{"claimed":"/b"}
{"stage":"laid"}
{"stage":"chosen"}
{"file":"base/5/16384.1","suspects":{"bad_checksum":[[3,5]]}}
{"damage":{"objects":[{"object":"bundle/1","problem":"is missing"}]}}
`

func TestJournalFormat(t *testing.T) {
	for _, cutOff := range []string{"", `{"stage":"merged"}`, "\x00\x00\x00\"merged\"}\n"} {
		var j journal
		if err := j.read(strings.NewReader(format1 + cutOff)); err != nil {
			t.Fatal(err)
		}
		want := progress{
			backup: &pinnedBackup{"20260301-010000F", 1<<64 - 1, 1<<32 + 0x28}, laid: true, chosen: true, files: 1,
			finished: map[string]basefiles.Suspects{"base/5/16384.1": {BadChecksum: []basefiles.Range{{3, 5}}}},
			damage:   Damage{Objects: []DamagedObject{{"bundle/1", "is missing"}}},
		}
		if !reflect.DeepEqual(j.progress, want) || j.Point.Kind != target.Time || j.Layout.Tablespaces["/a"] != "/b" || j.claimed[0] != "/b" || j.size != int64(len(format1)) {
			t.Errorf("with %q at the end: %+v, %+v", cutOff, j.header, j.progress)
		}
	}
	err := new(journal).read(strings.NewReader(strings.Replace(format1, ":1,", ":2,", 1)))
	if err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a later format: %v", err)
	}
}

func TestJournalVouchesForNothingAfterAFailedSync(t *testing.T) {
	engine, err := aio.New(aio.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	var j journal
	if j.file, err = engine.Open(t.TempDir()+"/journal", os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		t.Fatal(err)
	}
	defer j.file.Close()
	for _, outcome := range []error{syscall.EIO, nil} {
		j.note(entry{Stage: stageMerged})
		if err := j.commit(t.Context(), func(context.Context) error { return outcome }); !errors.Is(err, syscall.EIO) || j.size > 0 {
			t.Errorf("after a sync that gave %v: %v, and %d bytes", outcome, err, j.size)
		}
	}
}

func FuzzJournal(f *testing.F) {
	f.Add(format1)
	f.Fuzz(func(t *testing.T, text string) {
		var j journal
		if j.read(strings.NewReader(text)) == nil && j.size > 0 && (text[j.size-1] != '\n' || j.backup == nil && (j.files > 0 || j.merged)) {
			t.Errorf("accepted %d bytes, with the backup %v and %d files", j.size, j.backup, j.files)
		}
	})
}
