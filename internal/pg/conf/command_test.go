package conf_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// opts returns the postmaster.opts of a server that was given args.
func opts(args ...string) string {
	text := "/opt/my pg/postgres"
	for _, arg := range args {
		text += ` "` + arg + `"`
	}
	return text + "\n"
}

// A server with its configuration apart is started, and then a copy of it as advised.
func TestCommandLineIsTheServers(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.New(t, pg, pgtest.Options{})
		file := filepath.Join(files{"it's here.conf": "archive_mode = off\ncluster_name = apart\nlisten_addresses = ''"}.write(t), "it's here.conf")
		want := map[string]string{
			"restore_command": `cp "/a b/%f" "%p" # it's $HOME`, "archive_command": `test "a" "b" "c"`, "recovery_end_command": "a\n\"b", "archive_mode": "always",
			"recovery_min_apply_delay": "1h", "max_connections": "23", "shared_buffers": "2MB", "allow_system_table_mods": "true", "fsync": "false", "cluster_name": "apart",
		}
		start := func(dir, command string) *conf.Settings {
			t.Helper()
			out := pgtest.Capture(t, pgserver.Command(t.Context(), "/bin/sh", "-c", `PATH=$0:$PATH; `+command+` -l "$1/log" && pg_ctl -D "$1" -m immediate stop`, pg.Bin, dir))
			s, err := load(dir)
			if out.Status != 0 || err != nil || s.File() != file || len(s.Problems()) > 0 {
				t.Fatalf("%s: %+v; read %s: %v %v", command, out, s.File(), err, s.Problems())
			}
			for name, value := range want {
				if got := s.String(name); got != value || s.OnCommandLine(name) != (name != "cluster_name") {
					t.Errorf("%s is %q from %s, want %q", name, got, s.Place(name), value)
				}
			}
			return s
		}
		c.WriteFile("postmaster.opts", opts("-D", c.Dir, "--config-file="+file, "-FON23", "-B", "2MB", "-k", c.Socket, "-c", "restore_command="+want["restore_command"],
			"-carchive_command="+want["archive_command"], "-c", "recovery_end_command="+want["recovery_end_command"], "-c", "archive_mode=on", "--Archive-Mode=always", "--recovery-min-apply-delay=1h"))
		s, err := load(c.Dir)
		if err != nil {
			t.Fatal(err)
		}
		if s = start(c.Dir, s.StartCommand()); s.Place("archive_mode") != "postmaster.opts" {
			t.Errorf("archive_mode is from %s", s.Place("archive_mode"))
		}
		copied := c.Copy()
		if s, err = load(copied.Dir); err != nil || strings.Contains(s.StartCommand(), c.Dir+" ") {
			t.Fatalf("the copy is to be started with %s, %v", s.StartCommand(), err)
		}
		start(copied.Dir, s.StartCommand())
	})
}

func TestCommandLineNotUnderstood(t *testing.T) {
	for _, text := range []string{
		"", "\x00\x00\x00", `postgres "-c" "archive_mode=o`, "postgres -c archive_mode=on\n", opts("-c"), opts("-c", "archive_mode"), opts("-Z"), opts("stray"),
		opts("-c", "archive_mode=on", "stray"), opts("-c", `restore_command=get "%f" "-F" "%p"`),
	} {
		s, err := load(files{conf.MainFile: "", "pg_hba.conf": "", "postmaster.opts": text}.write(t))
		if p := s.Problems(); err != nil || len(p) != 1 || !strings.Contains(p[0].Err.Error(), "postmaster.opts") || s.StartCommand() != "" {
			t.Errorf("%q: %v, %v", text, p, err)
		}
	}
}

func TestFinding(t *testing.T) {
	const (
		last, own, debian, other = "data/postmaster.opts", "data/postgresql.conf", "etc/18/main/postgresql.conf", "etc/18/other/postgresql.conf"
		ours, theirs             = "data_directory = '@/data'\n", "data_directory = '@/original'\n"
		plainStart, debianStart  = "pg_ctl -D @/data start", "pg_ctlcluster 18 main start"
	)
	for name, c := range map[string]struct {
		files              files
		file, start, doubt string
	}{
		"nothing":             {files{}, "", "", ""},
		"Debian":              {files{debian: ours, other: theirs}, debian, debianStart, ""},
		"Debian, included":    {files{debian: "include 'x'", "etc/18/main/x": ours}, debian, debianStart, ""},
		"Debian, started":     {files{debian: ours, last: opts("-D", "@/data", "-c", "config_file=@/"+debian, "-N", "9")}, debian, debianStart + " -o '-N 9'", ""},
		"Debian, twice":       {files{debian: ours, other: ours}, debian, "", "both"},
		"Debian and its own":  {files{debian: ours, own: "port = 1"}, debian, debianStart, ""},
		"its own has targets": {files{debian: ours, own: "recovery_target_xid = 9"}, debian, "", "pg_ctlcluster would read"},
		"its own was used":    {files{debian: ours, own: "", last: opts("-D", "@/data")}, own, plainStart, ""},
		"another version":     {files{"etc/17/main/postgresql.conf": ours}, "", "", ""},
		"copy from Debian":    {files{debian: theirs, last: opts("-D", "@/original", "-c", "config_file=@/"+debian)}, "", "", ""},
		"copy, other host":    {files{own: "", last: opts("-D", "/gone", "-c", "config_file=@/"+debian)}, own, plainStart, ""},
		"copy":                {files{own: "", "original/postgresql.conf": "", last: opts("-D", "@/original")}, own, plainStart, ""},
		"bare copy":           {files{"original/postgresql.conf": "", last: opts("-D", "@/original")}, "", "", ""},
		"copy, file within": {files{"data/my.conf": "", "original/my.conf": "", last: opts("-D", "@/original", "--config-file=@/original/my.conf", "--hba-file=@/original/pg_hba.conf")},
			"data/my.conf", "pg_ctl -D @/data -o '-c config_file=@/data/my.conf -c hba_file=@/data/pg_hba.conf' start", ""},
		"copy, no -D":         {files{own: "", "original/postgresql.conf": "", last: opts("--config-file=@/original/postgresql.conf")}, own, plainStart, ""},
		"-D at a folder":      {files{"c/postgresql.conf": ours, "c/pg_hba.conf": "", last: opts("-D", "@/c")}, "c/postgresql.conf", "pg_ctl -D @/c start", ""},
		"-D and the data":     {files{"c/postgresql.conf": "", "c/pg_hba.conf": "", last: opts("-D", "@/c", "--data-directory=@/data")}, "c/postgresql.conf", "pg_ctl -D @/c -o '-c data_directory=@/data' start", ""},
		"-D and other data":   {files{"c/postgresql.conf": "", last: opts("-D", "@/c", "--data-directory=@/original")}, "", "", ""},
		"container":           {files{own: "", "c.conf": "", last: opts("-c", "config_file=@/c.conf")}, "c.conf", "pg_ctl -D @/data -o '-c config_file=@/c.conf' start", ""},
		"container, unshared": {files{own: "", last: opts("-c", "config_file=@/c.conf")}, own, "", "c.conf, which is not there"},
		"relative":            {files{own: "", "c.conf": "", last: opts("-D", "./data", "-c", "config_file=c.conf")}, "c.conf", "pg_ctl -D @/data -o '-c config_file=@/c.conf' start", ""},
		"pg_upgrade":          {files{own: "", last: opts("-D", "@/data", "-b", "-c", "fsync=off")}, own, plainStart, ""},
		"password":            {files{own: "", last: opts("-c", "primary_conninfo=password=x")}, own, "", ""},
	} {
		for _, name := range []string{"data/global/pg_control", "original/global/pg_control", "data/pg_hba.conf", "etc/18/main/pg_hba.conf"} {
			c.files[name] = ""
		}
		c.files["data/PG_VERSION"] = "18\n"
		dir := c.files.write(t)
		t.Setenv("PG_CLUSTER_CONF_ROOT", dir+"/etc")
		located, err := load(dir + "/data")
		loaded, err2 := conf.Load(dir+"/data", "")
		for _, s := range []*conf.Settings{located, loaded} {
			file, start, doubt := strings.TrimPrefix(s.File(), dir+"/"), strings.ReplaceAll(s.StartCommand(), dir, "@"), fmt.Sprint(s.Problems())
			if err != nil || err2 != nil || file != c.file || start != c.start || !strings.Contains(doubt, c.doubt) || c.doubt == "" && doubt != "[]" {
				t.Errorf("%s: read %q, start with %q, problems %s; %v, %v", name, file, start, doubt, err, err2)
			}
		}
	}
}

func TestFaultyFileIsStillFound(t *testing.T) {
	dir := files{"data/global/pg_control": "", "data/PG_VERSION": "18", "18/main/postgresql.conf": "!\ndata_directory = '@/link'"}.write(t)
	if err := os.Symlink("data", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PG_CLUSTER_CONF_ROOT", dir)
	if _, err := load(dir + "/data"); !strings.Contains(fmt.Sprint(err), "main/postgresql.conf line 1") {
		t.Errorf("got %v", err)
	}
}
