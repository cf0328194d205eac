package conf_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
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
	check("max_connections", "100|010|08|0x1f|+7| 12 |1e2|2.5|3.5|.9e1|1kB|1_0|ten|99999999999|", func(s *conf.Settings) (string, error) {
		n, err := s.Int("max_connections", 0)
		return strconv.Itoa(n), err
	})
	check("max_slot_wal_keep_size", "-1|-2|0|5|1GB|1.5 GB|1500kB|100B|1TB|1mb|-1MB|", func(s *conf.Settings) (string, error) {
		n, err := s.Size("max_slot_wal_keep_size", 1<<20, 0)
		return strconv.FormatInt(n>>20, 10), err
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

func TestLine(t *testing.T) {
	set := conf.Setting{Name: "restore_command", Value: "it's \\ a\nport = 1 # \r\xe9"}
	if got, ok := ask(t, pgtest.Newest(t), files{conf.MainFile: set.Line()}.write(t), set.Name); !ok || got != set.Value {
		t.Errorf("the server reads %q, %v", got, ok)
	}
}

// FuzzLine checks that any value can be written after any text that reads.
func FuzzLine(f *testing.F) {
	f.Add("a = 'b\\'' # c\nx.y 1.5", "it's\n\\")
	f.Fuzz(func(t *testing.T, before, value string) {
		if strings.Contains(before+value, "\x00") || strings.Contains(strings.ToLower(before), "include") {
			return
		}
		var none *conf.Settings
		if _, err := none.WithAuto([]byte(before)); err != nil {
			return
		}
		if s, err := none.WithAuto([]byte(before + "\n" + conf.Setting{Name: "a", Value: value}.Line())); err != nil || s.String("a") != value {
			t.Errorf("got %q, %v", s.String("a"), err)
		}
	})
}

func TestMask(t *testing.T) {
	for _, text := range []string{
		"host=a password=XYZ user=b", "password = 'x XYZ \\' XYZ' user=b", "postgres://u:XYZ@h/db", "postgres://h/db?password=XYZ",
		`PGPASSWORD="a XYZ" psql`, "AWS_SECRET_ACCESS_KEY=XYZ aws s3 cp", "pgbackrest --repo1-cipher-pass=XYZ archive-get", "gpg --passphrase XYZ -d",
		"sshpass -p XYZ scp", "curl -u me:XYZ x", "curl -H 'Authorization: Bearer XYZ' x", "openssl enc -d -pass pass:XYZ", "openssl enc -d -k XYZ",
	} {
		if got := conf.Mask(text); strings.Contains(got, "XYZ") {
			t.Errorf("%q shows as %q", text, got)
		}
	}
	for _, text := range []string{`cp "/a/%f" "%p"`, "host=a passfile=/x sslkey=/y", "scp -p u@h:/a/%f %p", "wal-g wal-fetch %f %p"} {
		if got := conf.Mask(text); got != text {
			t.Errorf("%q shows as %q", text, got)
		}
	}
}
