package backup_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

func readLabel(t *testing.T, c *pgtest.Cluster) backup.Label {
	t.Helper()
	data, err := os.ReadFile(c.Path(backup.LabelFile))
	if err != nil {
		t.Fatal(err)
	}
	label, err := backup.ParseLabel(data)
	if err != nil {
		t.Fatal(err)
	}
	return label
}

func TestTheServersFiles(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "summarize_wal=on")
	full := pgtest.At(t, c.Install, filepath.Join(pgtest.Dir(t), "full"))
	c.Run("pg_basebackup", "-D", full.Dir, "--checkpoint=fast", "--no-sync") // with a manifest
	label := readLabel(t, full)
	want := c.Value("select redo_lsn from pg_control_checkpoint()") + " " + c.Value("select checkpoint_lsn from pg_control_checkpoint()")
	if label.Start.String()+" "+label.Checkpoint.String() != want || label.Timeline != 1 || !label.Streamed || label.FromStandby || label.Incremental {
		t.Errorf("got %+v for the checkpoint %s", label, want)
	}
	if label := readLabel(t, c.Backup("--incremental", full.Path("backup_manifest"))); !label.Incremental {
		t.Errorf("an incremental backup has %+v", label)
	}
	standby := c.Backup("--write-recovery-conf")
	standby.Start()
	if label := readLabel(t, standby.Backup()); !label.FromStandby {
		t.Errorf("a standby's backup has %+v", label)
	}
	standby.Stop()

	path := filepath.Join(pgtest.Dir(t), "a b\\c\nd\re")
	if err := os.Mkdir(path, 0o700); err != nil {
		t.Fatal(err)
	}
	pgtest.Give(t, path)
	c.Exec("create tablespace s location '" + path + "'")
	oid, _ := strconv.Atoi(c.Value("select oid from pg_tablespace where spcname = 's'"))
	file := c.Value("select spcmapfile from pg_backup_start('x', true) s, pg_backup_stop(s is null)")
	spaces, err := backup.ParseTablespaceMap([]byte(file))
	if err != nil || !slices.Equal(spaces, []backup.Tablespace{{OID: wal.OID(oid), Path: path}}) {
		t.Errorf("%q gives %v, %v", file, spaces, err)
	}
	if got := string(backup.FormatTablespaceMap(spaces)); got != file {
		t.Errorf("got %q, the server wrote %q", got, file)
	}
}

func TestEditedLabels(t *testing.T) {
	const head = "START WAL LOCATION: 0/28 (file 0000000A0000000000000000)\nCHECKPOINT LOCATION: 0/60\n"
	rewound, err := backup.ParseLabel([]byte(head + "BACKUP METHOD: pg_rewind\nBACKUP FROM: standby\nLABEL: x\nBACKUP METHOD: streamed\n"))
	if want := (backup.Label{Start: 0x28, Checkpoint: 0x60, Timeline: 10, FromStandby: true}); err != nil || rewound != want {
		t.Errorf("got %+v, %v", rewound, err)
	}
	for text, want := range map[string]string{
		"":                                       "does not begin",
		head[:len(head)-1]:                       "does not begin",
		strings.ReplaceAll(head, "\n", "\r\n"):   "Windows",
		strings.ReplaceAll(head, "0/60", "0/10"): "no backup starts",
		head + "START TIMELINE: 2\n":             "START TIMELINE is 2",
	} {
		if _, err := backup.ParseLabel([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestEditedMaps(t *testing.T) {
	if spaces, err := backup.ParseTablespaceMap([]byte("1 /a\r\n\n2 /b\n")); err != nil || !slices.Equal(spaces, []backup.Tablespace{{OID: 1, Path: "/a"}, {OID: 2, Path: "/b"}}) {
		t.Errorf("got %v, %v", spaces, err)
	}
	for _, text := range []string{"1 /a", "1\n", "x /a\n", "1 /a\n\\"} {
		if spaces, err := backup.ParseTablespaceMap([]byte(text)); err == nil {
			t.Errorf("%q gives %v", text, spaces)
		}
	}
}

func TestParseMapping(t *testing.T) {
	if from, to, err := backup.ParseMapping(`/a\=b/=/c//d\e`); from != "/a=b" || to != `/c/d\e` || err != nil {
		t.Errorf("got %q, %q, %v", from, to, err)
	}
	for _, text := range []string{"", "/a", "/a=", "=/b", "/a=/b=/c", "a=/b", "/a=b"} {
		if from, to, err := backup.ParseMapping(text); err == nil {
			t.Errorf("%q gives %q, %q", text, from, to)
		}
	}
}

func TestManifestWAL(t *testing.T) {
	const ranges = `"WAL-Ranges": [
{ "Timeline": 2, "Start-LSN": "0/3000000", "End-LSN": "1/4000100" },
{ "Timeline": 1, "Start-LSN": "0/2000028", "End-LSN": "0/3000000" }
],
`
	path := filepath.Join(t.TempDir(), backup.ManifestFile)
	for text, want := range map[string]string{
		ranges: "0/2000028 1/4000100", strings.Repeat("{ \"Path\": \"x\" },\n", 1000) + ranges: "0/2000028 1/4000100", "{}": "0/0 0/0",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if start, end := backup.ManifestWAL(path); start.String()+" "+end.String() != want {
			t.Errorf("a manifest of %d bytes needs %s to %s, want %s", len(text), start, end, want)
		}
	}
}
