package barman

import (
	"fmt"
	"strings"
	"testing"
)

const sampleInfo = `backup_label='START: it\'s\n'
begin_time=2026-03-01 12:00:00+01:00
begin_wal=0000000A0000000000000002
begin_xlog=0/2000028
end_time=2026-03-01 12:00:05.250000+01:00
end_xlog=0/3000000
mode=rsync-concurrent
parent_backup_id=None
size=100
status=DONE
systemid=18446744073709551615
tablespaces=[('a), (b', 16384, '/x\\y=\xa0é'), (u"it's", 16385L, u'/z')]
timeline=10
version=180001
`

const sampleID = "20260301T120000"

func TestInfo(t *testing.T) {
	for _, text := range []string{sampleInfo, "\ufeff# edited\r\n\r\n" + strings.ReplaceAll(sampleInfo, "\n", " \r\n")} {
		i := must(parseInfo(sampleID, text))
		got := fmt.Sprint(i.Type, " ", i.Timeline, i.Start, i.End, i.SystemID, i.Version, i.Ended, i.tablespaces, i.copied, i.label)
		if want := "full 10 0/2000028 0/3000000 18446744073709551615 18 2026-03-01 11:00:05.25 +0000 UTC [{16384 /x\\y=\u00a0é} {16385 /z}] trueSTART: it's\n"; got != want {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
	for _, change := range [][2]string{
		{"DONE", "DONF"}, {"0/3000000", "0/1"}, {"tablespaces", "tablespacer"}, {"16384", "x"}, {"begin_xlog", "x"},
		{"id=None", "id=../x"}, {"id=None", "id=" + sampleID}, {"size=100", "size=-1"}, {"\nversion=180001\n", ""},
	} {
		if _, err := parseInfo(sampleID, strings.Replace(sampleInfo, change[0], change[1], 1)); err == nil {
			t.Errorf("%q passes for %q", change[1], change[0])
		}
	}
}

func FuzzInfo(f *testing.F) {
	f.Add(sampleInfo)
	f.Fuzz(func(t *testing.T, text string) {
		if i, err := parseInfo(sampleID, text); err == nil && !i.unfinished() && (i.Start == 0 || i.Parent >= sampleID || i.StoredBytes < 0) {
			t.Errorf("got %+v", i)
		}
	})
}

func FuzzIndex(f *testing.F) {
	f.Add("000000010000000000000002\t16384\t1.5\tgzip\tNone\n00000002.history\t41\t1.5\n000000010000000000000002.00000028.backup\t1\t1\n0000")
	f.Fuzz(func(t *testing.T, text string) {
		promised, _ := parseIndex(strings.NewReader(text), "")
		for name := range promised {
			if strings.Trim(strings.TrimSuffix(strings.TrimSuffix(archived(name), ".partial"), ".history"), "0123456789ABCDEF/") != "" {
				t.Errorf("got %q", name)
			}
		}
	})
}

const sampleConfig = `; as in Barman's own examples
[barman]
barman_home = /srv/barman

[main]
description = "50%% of it; or more"
Backup_Directory = %(barman_home)s/db #1
wals_directory: '%(fast)s/%(name)s'
fast = /fast

[main:standby]
model = true
`

func TestConfig(t *testing.T) {
	for _, text := range []string{sampleConfig, "\ufeff" + strings.ReplaceAll(sampleConfig, "\n", "\r\n"), strings.ReplaceAll(sampleConfig, "\n", " \t\n")} {
		c := &config{sections: map[string]map[string]string{}}
		must(0, c.parse("it", []byte(text)))
		dirs := must(c.directories("main"))
		got := fmt.Sprint(c.servers(), dirs["basebackups_directory"], ",", dirs["xlogdb_directory"])
		if want := "[main]/srv/barman/db #1/base,/fast/main"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(sampleConfig)
	f.Add("[barman]\nbarman_home=%(a)s\na=%(a)s%(a)s\n[main]")
	f.Add("[main]\nconninfo=`password=secret")
	f.Fuzz(func(t *testing.T, text string) {
		c := &config{sections: map[string]map[string]string{}}
		if err := c.parse("it", []byte(text)); err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
		if dirs, err := c.directories("main"); err == nil && dirs["wals_directory"] == "" {
			t.Errorf("got %v", dirs)
		}
	})
}

func TestCloudCommand(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL_S3", "")
	t.Setenv("AWS_ENDPOINT_URL", "http://key:secret@127.0.0.1:9000")
	got := cloudCommand("s3://bucket/100% sure/main")
	if strings.Contains(got, "secret") || !strings.Contains(got, "http://127.0.0.1:9000") || !strings.Contains(got, " 's3://bucket/100%% sure' ") {
		t.Errorf("got %s", got)
	}
}
