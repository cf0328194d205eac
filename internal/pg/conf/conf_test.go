package conf_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pgserver"
	"github.com/pgahead/pgahead/internal/pgtest"
)

type files map[string]string

// write makes the files in a new directory, for which @ stands in their text.
func (f files) write(t *testing.T) string {
	t.Helper()
	dir := pgtest.Dir(t)
	for name, text := range f {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "@", dir)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	pgtest.Give(t, dir)
	return dir
}

// ask returns the value that the server would use, or false if it would not start.
func ask(t *testing.T, pg pgtest.Install, dir, name string) (string, bool) {
	out := pgtest.Capture(t, pgserver.Command(t.Context(), pg.Program("postgres"), "-D", dir, "-C", name))
	return strings.TrimSuffix(out.Stdout, "\n"), out.Status == 0
}

func load(dir string) (*conf.Settings, error) {
	dataDir, file, err := conf.Locate(dir, "")
	if err != nil {
		return nil, err
	}
	return conf.Load(dataDir, file)
}

func TestFilesAreReadAsTheServerReadsThem(t *testing.T) {
	const main, auto, name = conf.MainFile, conf.AutoFile, "restore_command"
	cases := []files{
		{main: name + "=a", auto: name + "=b"},
		{main: name + "=a\ninclude 'x/y.conf'", "x/y.conf": "INCLUDE = z", "x/z": name + "=z", "z": name + "=wrong"},
		{main: "include '@/y.conf'\n" + name + "=a", "y.conf": name + "=y"},
		{main: "include_dir 'd'", "d/10.conf": name + "=ten", "d/9.conf": name + "=nine", "d/B.conf": name + "=upper", "d/a.conf": name + "=lower",
			"d/z.conf.bak": "!", "d/.z.conf": "!", "d/zz.conf/x.conf": "!", "d/z.CONF": "!"},
		{main: name + "=a\ninclude_if_exists 'none'"},
		{main: "", auto: "include 'y'", "y": name + "=y"},
		{main: "data_directory = '@/data'\n" + name + "=a", auto: name + "=wrong", "data/" + auto: name + "=right"},
		{main: "Data_Directory = '@/data'", auto: name + "=right", "data/" + auto: name + "=wrong"},
		{main: "include 'none'"}, {main: "include_dir 'none'"}, {main: "include ''"}, {main: "include 'postgresql.conf'"},
		{main: "include a", "a": "include b", "b": "include a"},
		{main: "\xef\xbb\xbf" + name + "=a"}, {main: "\xff\xfe#\x00"},
	}
	for _, rest := range []string{
		` = 'cp "/a b/%f" %p' # it's a comment`, "\t'crlf'\r\n\r\n", ` 'it''s \'q\' \\ \n\t\q\101\18 # kept'`, `=''`, `'tight'#`, ` = 'a\0b'`,
		" = 'caf\xe9 \xc3\xa9'", " = caf\xe9", ` = a/b:c-d.e`, ` = a.b.c`, ` = 0x1Fkb`, ` = -1.5e3`, ` = .`, ` 12`, "=a\nRESTORE_Command=b", "=a\nmy.own = 1",
		` = a.b`, ` = /bin/x`, ` = two words`, ` = "quoted"`, ` = 'open`, ` = 'a' 'b'`, ` = 'a';`, ` =`, ``, ` == a`, ` = 1.5s`, " = 'a\nb'", ` = 'a\'`, `: a`, " = a\rb",
	} {
		cases = append(cases, files{main: "  " + name + rest})
	}
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		for _, f := range cases {
			dir := f.write(t)
			want, ok := ask(t, pg, dir, name)
			s, err := load(dir)
			if (err == nil) != ok || ok && s.String(name) != want {
				t.Errorf("%q: got %q, %v; the server has %q, %v", f, s.String(name), err, want, ok)
			} else if err != nil && !strings.Contains(err.Error(), dir) {
				t.Errorf("%q: the error names no file: %v", f, err)
			}
		}
	})
}

func TestValuesAreReadAsTheServerReadsThem(t *testing.T) {
	pg := pgtest.Newest(t)
	check := func(name, values string, read func(*conf.Settings) (string, error)) {
		for value := range strings.SplitSeq(values, "|") {
			dir := files{conf.MainFile: conf.Setting{Name: name, Value: value}.Line()}.write(t)
			s, err := load(dir)
			if err != nil {
				t.Fatal(err)
			}
			want, ok := ask(t, pg, dir, name)
			if got, err := read(s); (err == nil) != ok || ok && got != want {
				t.Errorf("%s = %q: got %q, %v; the server has %q, %v", name, value, got, err, want, ok)
			}
		}
	}
	check("hot_standby", "on|OFF|of|o|t|Tru|truer|f|y|n|no|1|0|10| on|", func(s *conf.Settings) (string, error) {
		on, err := s.Bool("Hot_Standby", true)
		return map[bool]string{true: "on", false: "off"}[on], err
	})
	check("max_connections", "100|010|08|0x1f|+7| 12 |1e2|2.5|3.5|.9e1|1kB|1_0|0b11|ten|99999999999|", func(s *conf.Settings) (string, error) {
		n, err := s.Int("max_connections", 0)
		return strconv.Itoa(n), err
	})
	check("recovery_min_apply_delay", "0|250|5min|5 min |1.5h|0.01h|1500us|2d|30d|1MIN|5m|1h30min|0x10s|1e1s", func(s *conf.Settings) (string, error) {
		d, err := s.Duration("recovery_min_apply_delay", time.Millisecond)
		return strconv.FormatInt(d.Milliseconds(), 10), err
	})
}

func TestLocate(t *testing.T) {
	dir := files{
		"etc/postgresql.conf": "data_directory = '@/data'", "etc/bare.conf": "",
		"data/global/pg_control": "",
		"copy/global/pg_control": "", "copy/postgresql.conf": "\ndata_directory = '@/data'",
		"broken/global/pg_control": "", "broken/postgresql.conf": "!",
	}.write(t)
	t.Chdir(dir)
	for _, c := range []struct{ pgdata, configFile, want string }{
		{"etc", "", "/data /etc/postgresql.conf"},
		{"", "etc/postgresql.conf", "/data /etc/postgresql.conf"},
		{"data/", "etc/postgresql.conf", "/data /etc/postgresql.conf"},
		{"data", "etc/bare.conf", "/data /etc/bare.conf"},
		{"data", "", "/data "},
		{"broken", "", "/broken /broken/postgresql.conf"},
		{"copy", "", "/copy/postgresql.conf line 2 sets data_directory to /data"},
		{"", "etc/bare.conf", "does not set data_directory"},
		{"data", "etc/none.conf", "/etc/none.conf: no such file"},
		{"", "", "pass -D"},
	} {
		dataDir, file, err := conf.Locate(c.pgdata, c.configFile)
		if err == nil && strings.ReplaceAll(dataDir+" "+file, dir, "") != c.want || err != nil && !strings.Contains(strings.ReplaceAll(err.Error(), dir, ""), c.want) {
			t.Errorf("Locate(%q, %q) = %q, %q, %v; want %q", c.pgdata, c.configFile, dataDir, file, err, c.want)
		}
	}
	if s, err := conf.Load("data", ""); err != nil || s.Place("port") != "" {
		t.Errorf("with no files: %v, %v", s, err)
	}
}

func TestAmend(t *testing.T) {
	const value = "it's \\ a\nport = 1 # \r\xe9"
	set := []conf.Setting{{Name: "cluster_name"}, {Name: "restore_command", Value: value}}
	once := conf.Amend([]byte("# kept\r\nRestore_Command 'old'\r\nport = 7"), set)
	if twice := conf.Amend(once, set); !bytes.Equal(once, twice) {
		t.Errorf("amending twice gives %q, once %q", twice, once)
	}
	if !bytes.HasPrefix(once, []byte("# kept\r\n# replaced by pgahead: Restore_Command 'old'")) {
		t.Errorf("the old lines are lost: %q", once)
	}
	dir := files{conf.MainFile: "cluster_name = old", conf.AutoFile: string(once)}.write(t)
	for name, want := range map[string]string{"cluster_name": "", "restore_command": value, "port": "7"} {
		if got, ok := ask(t, pgtest.Newest(t), dir, name); !ok || got != want {
			t.Errorf("the server has %s = %q, %v; want %q", name, got, ok, want)
		}
	}
}

// FuzzAmend checks that any value can be written after any text that reads.
func FuzzAmend(f *testing.F) {
	f.Add("a = 'b\\'' # c\nx.y 1.5", "it's\n\\")
	f.Fuzz(func(t *testing.T, before, value string) {
		if strings.Contains(value, "\x00") || strings.Contains(strings.ToLower(before), "include") {
			return
		}
		dir := t.TempDir()
		read := func(text []byte) (*conf.Settings, error) {
			if err := os.WriteFile(filepath.Join(dir, conf.AutoFile), text, 0o600); err != nil {
				t.Fatal(err)
			}
			return conf.Load(dir, "")
		}
		if _, err := read([]byte(before)); err != nil || strings.Contains(before, "\x00") {
			return
		}
		if s, err := read(conf.Amend([]byte(before), []conf.Setting{{Name: "a", Value: value}})); err != nil || s.String("a") != value {
			t.Errorf("got %q, %v", s.String("a"), err)
		}
	})
}
