package autoconf_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay/autoconf"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

var (
	restoring = autoconf.Recovery{BackupStart: 100, Timeline: 1, Signalled: true, Primary: true}
	promoted  = autoconf.Recovery{Timeline: 2, Primary: true}
	later     = autoconf.Recovery{BackupStart: 200, Timeline: 2, Signalled: true, Primary: true}
)

func setting(name, value string) conf.Setting { return conf.Setting{Name: name, Value: value} }

// A rig is a directory whose I/O fails for good after a number of calls.
type rig struct {
	t     *testing.T
	dir   *datadir.Dir
	e     *aio.Engine
	calls atomic.Int64 // that are left
}

func newRig(t *testing.T, path, main, auto string) *rig {
	r := &rig{t: t, dir: &datadir.Dir{Path: path}}
	var err error
	r.e, err = aio.New(aio.Config{Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		if r.calls.Add(-1) < 0 {
			return 0, syscall.EIO
		}
		return next(c)
	}})
	r.must(err)
	t.Cleanup(func() { r.e.Close() })
	r.write(conf.MainFile, main)
	r.write(conf.AutoFile, auto)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) write(name, text string) { r.must(os.WriteFile(r.dir.Join(name), []byte(text), 0o600)) }

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func (r *rig) auto() string { return read(r.t, r.dir.Join(conf.AutoFile)) }

func (r *rig) tryOpen(now autoconf.Recovery) (*autoconf.File, error) {
	r.calls.Store(1 << 30)
	return autoconf.Open(r.t.Context(), durable.New(r.e, 0o600, 0o700), r.dir, now, func(command string) bool { return strings.Contains(command, "; p=%p; ") })
}

func (r *rig) open(now autoconf.Recovery) *autoconf.File {
	r.t.Helper()
	f, err := r.tryOpen(now)
	r.must(err)
	return f
}

// run opens, edits and saves, and returns what Save says.
func (r *rig) run(now autoconf.Recovery, edit func(*autoconf.File)) string {
	r.t.Helper()
	f := r.open(now)
	edit(f)
	content := f.Content()
	changes, err := f.Save(r.t.Context())
	r.must(err)
	if r.auto() != string(content) || f.Changed() {
		r.t.Errorf("saved %q for %q; changed: %v", r.auto(), content, f.Changed())
	}
	return strings.Join(changes, "\n")
}

func (r *rig) wantClean(auto string) {
	r.t.Helper()
	if left, _ := filepath.Glob(r.dir.Join("pgahead*")); r.auto() != auto || len(left) > 0 {
		r.t.Errorf("the file has %q, want %q; left: %v", r.auto(), auto, left)
	}
}

func set(s ...conf.Setting) func(*autoconf.File) { return func(f *autoconf.File) { f.Set(s...) } }

func nothing(*autoconf.File) {}

func TestLinesComeAndGo(t *testing.T) {
	const theirs = "# mine\r\nrestore_command = 'old'\r\nrecovery_target_xid = '7'\n"
	r := newRig(t, t.TempDir(), "", theirs)
	lines := []conf.Setting{setting("recovery_target_xid", "7"), setting("restore_command", "PGPASSWORD=hunter2 get \xe9")}
	if got := r.run(restoring, set(lines...)); strings.Count(got, "Added ") != 2 || strings.Contains(got+read(t, r.dir.Join(autoconf.SideFile)), "hunter2") {
		t.Errorf("told %q", got)
	}
	f := r.open(restoring)
	f.Withdraw("recovery_target_xid")
	if f.Owns("recovery_target_xid") || !f.Owns("restore_command") || !f.Changed() {
		t.Error("the wrong line was withdrawn")
	}
	if f.Set(lines[0]); f.Changed() {
		t.Error("the same lines again are a change")
	}
	got := r.run(restoring, func(f *autoconf.File) {
		f.SetForGood(setting("archive_mode", "off"))
		f.SetForGood(setting("archive_mode", "off"))
		f.WithdrawAll()
	})
	if strings.Count(got, "Removed ") != 2 || !strings.Contains(got, "Restored restore_command = 'old' in postgresql.auto.conf.") {
		t.Errorf("told %q", got)
	}
	r.wantClean(theirs + "archive_mode = 'off'\n")
}

func TestLinesThatHaveServed(t *testing.T) {
	r := newRig(t, t.TempDir(), "", "")
	for now, served := range map[autoconf.Recovery]bool{
		restoring:                      false,
		{Timeline: 3, Signalled: true}: false, // a standby that has followed its primary
		{Timeline: 1}:                  false, // one that has lost its signal file
		promoted:                       true,
		later:                          true,
		{BackupStart: 200, Timeline: 1, Signalled: true}: true,
		{Timeline: 2, Signalled: true, Primary: true}:    true,
	} {
		line := setting("recovery_target_name", "a")
		r.run(promoted, nothing)
		r.run(restoring, set(line))
		if got := len(r.open(now).Content()) == 0; got != served {
			t.Errorf("%+v: served is %v", now, got)
		}
		if r.run(now, set(line)); now.Signalled && !r.open(now).Owns(line.Name) {
			t.Errorf("%+v: a line that was set again has served at once", now)
		}
	}
}

// The server rewrites the file, and must start with what is left in it.
func TestAlterSystem(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Settings: []string{"recovery_target_name=main"}})
	r := newRig(t, c.Dir, string(c.ReadFile(conf.MainFile)), "restore_command = theirs\nrecovery_end_command = theirs")
	r.run(restoring, set(setting("recovery_target_name", ""), setting("recovery_target_xid", "9"), setting("restore_command", `it's \ ours`), setting("recovery_end_command", "ours")))
	c.Start()
	if got := c.Value("show restore_command"); got != `it's \ ours` {
		t.Errorf("restore_command is %q", got)
	}
	c.Exec("alter system set recovery_end_command = changed", "alter system set recovery_target_xid = 10")
	c.Stop()
	r.run(promoted, nothing)
	c.Start()
	if got := c.Value("select string_agg(setting, ' ' order by name) from pg_settings where name in ('recovery_end_command', 'recovery_target_xid', 'restore_command')"); got != "changed 10 theirs" {
		t.Errorf("the server has %q", got)
	}
	c.Exec("alter system reset recovery_target_xid")
	c.Stop()
	r.run(promoted, nothing)
	if strings.Contains(r.auto(), "recovery_target") || r.dir.Has(autoconf.SideFile) {
		t.Errorf("left: %q", r.auto())
	}
}

func TestSaveCutShort(t *testing.T) {
	const theirs = "a = '1'\nb = '1'\n"
	for name, edit := range map[string]func(*autoconf.File){
		"set": set(setting("a", "2"), setting("b", "1"), setting("c", "1")), "withdraw": (*autoconf.File).WithdrawAll,
	} {
		for calls, done := int64(0), false; !done; calls++ {
			r := newRig(t, t.TempDir(), "", "")
			r.run(restoring, set(setting("a", "1")))
			r.write(conf.AutoFile, r.auto()+theirs) // with a twin of ours
			// The second try meets what the first has left.
			for try, calls := range []int64{calls, calls / 2} {
				f := r.open(restoring)
				edit(f)
				r.calls.Store(calls)
				_, err := f.Save(t.Context())
				if done = done || err == nil && try == 0; calls > 100 {
					t.Fatalf("%s never ends: %v", name, err)
				}
				r.write(conf.AutoFile, r.auto()+"d = 1\n")
			}
			r.run(promoted, nothing)
			r.wantClean(theirs + "d = 1\nd = 1\n")
		}
	}
}

func TestSideFileNotUnderstood(t *testing.T) {
	r := newRig(t, t.TempDir(), "", "")
	for text, want := range map[string]string{`{"own": 7, "format": 2}`: "has format 2", "": "damaged", `{"format": 1, "own": 7}`: "damaged"} {
		r.write(autoconf.SideFile, text)
		if _, err := r.tryOpen(restoring); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

// The files in testdata are what the release without a side file left.
func TestEarlierRelease(t *testing.T) {
	const time, stale = "recovery_target_time = '2025-01-01'\n", "recovery_target_name=one"
	begun, finished := read(t, "testdata/begun.conf"), read(t, "testdata/promoted.conf")
	for name, c := range map[string]struct {
		main, auto string
		now        autoconf.Recovery
		edit       func(*autoconf.File)
		want       string
	}{
		"resumed":             {time, begun, restoring, nothing, stale + " restore_command"},
		"promoted by us":      {"", begun, restoring, (*autoconf.File).WithdrawAll, stale},
		"promoted by itself":  {"", begun, promoted, nothing, stale},
		"two targets beneath": {time, begun, promoted, nothing, stale},
		"later backup":        {time, finished, later, nothing, "recovery_target_time=2025-01-01"},
		"other spelling":      {time, "Recovery_Target_Time = ''\n" + finished, later, nothing, "recovery_target_time=2025-01-01"},
		"target added":        {time, finished + "recovery_target_xid = 9\n", later, nothing, "recovery_target_xid=9"},
		"faulty later backup": {time + "recovery_target_xid = 9", finished, later, nothing, "recovery_target_time=2025-01-01 recovery_target_xid=9 clash"},
		"the user's own":      {time, "recovery_target_time = ''\n", promoted, (*autoconf.File).WithdrawAll, ""},
	} {
		r := newRig(t, t.TempDir(), c.main, c.auto)
		told := r.run(c.now, c.edit)
		s, err := conf.Load(r.dir.Path, "")
		r.must(err)
		var got []string
		for _, name := range []string{"recovery_target_time", "recovery_target_xid", "recovery_target_name"} {
			if s.String(name) != "" {
				got = append(got, name+"="+s.String(name))
			}
		}
		if s.String("restore_command") != "" {
			got = append(got, "restore_command")
		}
		if s.CheckTargets() != nil {
			got = append(got, "clash")
		}
		if !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%s: %v, want %s", name, got, c.want)
		}
		if gone := strings.Count(c.auto, "\n") - strings.Count(r.auto(), "\n"); strings.Count(told, "Removed ") != gone {
			t.Errorf("%s: %d lines went, and Save said %q", name, gone, told)
		}
		if c.main == "" && (strings.Contains(r.auto(), "= ''") || !strings.Contains(r.auto(), "work_mem")) {
			t.Errorf("%s: left %q", name, r.auto())
		}
	}
}
