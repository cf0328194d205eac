package walsource

import (
	"os"
	"strings"
	"testing"
)

func TestFolders(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(dir+"/wal1", 0o700))
	for command, want := range map[string]string{
		`cp /a/%f %p`:                                         "/a",
		`cp "/a b"/%f.gz %p.gz && gunzip %p.gz`:               "/a b",
		`gunzip </a\ b/wal-%f.gz >%p`:                         "/a b",
		`mv staged/%f %p || cp '../up/%f' %p`:                 "DIR/staged|" + strings.TrimSuffix(dir, "/001") + "/up",
		`dd if=/a/%f of=%p`:                                   "/a",
		`curl -so %p file:///a/%f`:                            "/a",
		`test -f /a/%f && cp /a/%f %p 2>>/log/%f`:             "/a",
		`cp "$PGDATA/in/%f" "$PGDATA/%p"`:                     "DIR/in",
		`a='/x y'; b=$a/%f; cp "$b" %p`:                       "/x y",
		`a='/x'; a=$a/%f; for s in "" .gz; do cat $a$s; done`: "/x",
		`t=/tmp/%f; curl -o $t https://h/%f && mv $t %p`:      "",
		`cd /a && cp %f "$PGDATA/%p"`:                         "/a",
		`sh -c 'zstd -d /a/%f.zst -o %p'`:                     "/a",
		`cp wal*/%f %p`:                                       "DIR/wal1",
		`cp /100%%f/%f %p`:                                    "/100%f",
		`cp /a/%f %p && mv /a/%f /done/%f`:                    "/a",
		`scp host:/a/%f /tmp/%f && mv /tmp/%f %p`:             "",
		`aws s3 cp s3://b/%f %p`:                              "",
		`ssh host cat /a/%f >%p`:                              "",
		`sudo docker exec db cat /a/%f >%p`:                   "",
		`cp $PGAHEAD_UNSET/%f %p || cp $(pwd)/x/%f %p`:        "",
		`pgbackrest --stanza=main archive-get %f "%p"`:        "",
		`cp /none*/%f %p; echo /b/%f; cat <(true) "/a/%f`:     "",
	} {
		got := strings.Join(commandIn(t, dir, command, Options{}).Folders(), "|")
		if want = strings.ReplaceAll(want, "DIR", dir); got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

func TestNeverConsumes(t *testing.T) {
	for command, want := range map[string]bool{
		`/usr/bin/pgbackrest --stanza=main archive-get %f "%p"`: true,
		`A=1 wal-g wal-fetch %f %p 2>>log`:                      true,
		`barman-wal-restore -P -U barman host main %f %p`:       true,
		`mv staged/%f %p || wal-g wal-fetch %f %p`:              false,
		`wal-g wal-fetch %f %p; rm /a/%f`:                       false,
		`wal-g wal-fetch %f %p $(rm /a/%f)`:                     false,
		`./wrapper pgbackrest archive-get %f %p`:                false,
	} {
		if neverConsumes(command) != want {
			t.Errorf("%s: want %v", command, want)
		}
	}
}

func TestToolsThatFetchAhead(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, "async.conf", []byte("[global:archive-get]\narchive-async=y\n"))
	put(t, dir, "push.conf", []byte("[global:archive-push]\narchive-async=y\n"))
	const get = ` --stanza=main archive-get %f "%p"`
	for command, want := range map[string]bool{
		`pgbackrest --config=DIR/push.conf` + get:                            false,
		`pgbackrest --config=DIR/async.conf` + get:                           true,
		`pgbackrest --config=DIR/async.conf --no-archive-async` + get:        false,
		`true && pgbackrest --config=DIR/push.conf --archive-async` + get:    true,
		`PGBACKREST_ARCHIVE_ASYNC=y pgbackrest --config=DIR/push.conf` + get: true,
		`envdir /etc/wal-g wal-g wal-fetch %f %p`:                            true,
		`barman-wal-restore --parallel 4 host main %f %p`:                    true,
		`barman-wal-restore -P host main %f %p`:                              false,
	} {
		warned := false
		src := commandIn(t, dir, strings.ReplaceAll(command, "DIR", dir), Options{Warn: func(string) { warned = true }})
		var err error
		src.shell, err = newShell(dir)
		must(t, err)
		if src.deferToTool(t.Context()); warned != want || (src.pace.limit == 1) != want {
			t.Errorf("%s: warned %v, %d at once", command, warned, src.pace.limit)
		}
	}
}
