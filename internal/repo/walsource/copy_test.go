package walsource

import (
	"os"
	"strings"
	"testing"
)

func TestCopiedFrom(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(dir+"/a b", 0o700); err != nil {
		t.Fatal(err)
	}
	for command, want := range map[string]string{
		`cp DIR/%f %p`:                 "DIR/",
		` /usr/bin/cp  "DIR/%f" "%p" `: "DIR/",
		`/bin/cp 'DIR/a b'/%f '%p'`:    "DIR/a b/",
		`cp 'DIR/a b/%f' %p`:           "DIR/a b/",
		`cp DIR/a b/%f %p`:             "",
		`cp DIR/%f %p && touch x`:      "",
		`cp DIR/%f.gz %p`:              "",
		`cp DIR/wal-%f %p`:             "",
		`cp DIR/absent/%f %p`:          "",
		`cp DIR/*/%f %p`:               "",
		`cp "DIR/$x/%f" %p`:            "",
		`cp 'DIR/"'/%f %p`:             "",
		`cp ./%f %p`:                   "",
		`scp DIR/%f %p`:                "",
	} {
		got, ok := CopiedFrom(strings.ReplaceAll(command, "DIR", dir))
		if want = strings.ReplaceAll(want, "DIR", dir); got != want || ok != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", command, got, ok, want)
		}
	}
}
