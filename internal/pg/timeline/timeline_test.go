package timeline_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

func TestExtendWritesWhatTheServerWrites(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "restore_command=false")
	var file []byte
	for tli := wal.Timeline(2); tli <= 3; tli++ {
		c.Stop()
		c.WriteFile("recovery.signal", "")
		c.Start("hot_standby=off")
		want, err := os.ReadFile(c.Path("pg_wal", timeline.Name(tli)))
		if err != nil {
			t.Fatal(err)
		}
		history, err := timeline.Parse(tli, want)
		if err != nil || len(history) != int(tli) {
			t.Fatalf("%q gives %v, %v", want, history, err)
		}
		if file = timeline.Extend(wal.Version(c.Install.Major), file, tli-1, history[tli-1].Start, "no recovery target specified"); string(file) != string(want) {
			t.Errorf("got %q, the server wrote %q", file, want)
		}
	}
}

func TestParse(t *testing.T) {
	file := timeline.Extend(18, []byte("# edited\r\n  1 0/30a0 why\r\n"), 4, 1<<32, "at restore point \"a\n5 0/0\"")
	want := wal.History{{Timeline: 1}, {Timeline: 4, Start: 0x30a0}, {Timeline: 10, Start: 1 << 32}}
	if got, err := timeline.Parse(10, file); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	want = wal.History{{Timeline: 1}, {Timeline: 4, Start: 0x10}}
	if got, err := timeline.Parse(4, []byte("1 0/20\n2 0/30\n3 0/10\n")); err != nil || !slices.Equal(got, want) {
		t.Errorf("a fork before its parent's: got %v, %v; want %v", got, err, want)
	}
	for _, text := range []string{"\n1", "\n1 30a0", "\nx 0/1", "2 0/1\n2 0/2", "\n10 0/1", "\n0 0/1", "\n\x00\x00"} {
		if _, err := timeline.Parse(10, []byte(text)); err == nil || !strings.Contains(err.Error(), "0000000A.history line 2") {
			t.Errorf("%q: %v", text, err)
		}
	}
	for name, want := range map[string]bool{"0000000A.history": true, "0000000a.history": false, "0000000A": false} {
		if tli, ok := timeline.ParseName(name); ok != want || ok && tli != 10 {
			t.Errorf("ParseName(%q) = %d, %v", name, tli, ok)
		}
	}
}
