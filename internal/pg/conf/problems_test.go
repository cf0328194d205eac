package conf_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// Hidden parameters are in no list, so the server is asked about every word in
// its program, and every ending of one, since linkers let strings share those.
func TestNamesAreTheServers(t *testing.T) {
	word := regexp.MustCompile(`^[a-z][a-z\d_]{3,62}$`)
	pgtest.Each(t, pgtest.All(t), func(t *testing.T, pg pgtest.Install) {
		program, err := os.ReadFile(pg.Program("postgres"))
		if err != nil {
			t.Fatal(err)
		}
		var words []string
		for text := range strings.SplitSeq(string(program), "\x00") {
			for text = text[max(0, len(text)-80):]; len(text) > 3; {
				if word.MatchString(text) {
					words = append(words, text)
				}
				_, text, _ = strings.Cut(text, "_")
			}
		}
		c := pgtest.Start(t, pg)
		theirs := map[string]string{}
		for word := range strings.FieldsSeq(c.Value(`select string_agg(n || case when vartype = 'bool' then ':b' when vartype is null or vartype not in ('integer', 'real') then ''
			when unit is null then ':n' when unit like '%B' then ':s' else ':t' end, ' ')
			from (select unnest('{` + strings.Join(words, ",") + `}'::text[]) n union select lower(name) from pg_settings) names
			left join pg_settings on n = lower(name)
			where current_setting(n, true) is not null and context is distinct from 'internal' and n <> 'is_superuser' and n not like '%.%'`)) {
			name, kind, _ := strings.Cut(word, ":")
			theirs[name] = kind
		}
		ours := conf.ParametersOf(pg.Major)
		for name, want := range theirs {
			if kind, ok := ours[name]; !ok || kind != want {
				t.Errorf("%s:%s is missing", name, want)
			}
		}
		// A minor release may add a parameter, which an older one then lacks.
		newest := slices.Contains(pgtest.Majors(t), pg)
		for name := range ours {
			if _, ok := theirs[name]; newest && !ok {
				t.Errorf("the server has no %s", name)
			}
		}
	})
}

func TestProblemsAreTheServers(t *testing.T) {
	const fine, doubtful, refused = "fine", "doubtful", "refused"
	cases := []struct{ text, args, verdict, says string }{
		{"sort_mem = 4MB\ndefault_with_oids = off\nmy.own = 1\nTimeZone = UTC", "", fine, ""},
		{"\nrecovery_target_timestamp = '2025-01-01'", "", refused, "x.conf line 2: .* write recovery_target_time if"},
		{"recover_target_time = '2025-01-01'", "", refused, "write recovery_target_time if"},
		{"recovry_target_xid = 7", "", refused, "write recovery_target_xid if"},
		{"retsore_command = x", "", refused, "write restore_command if"},
		{"target_time = x", "", refused, "no parameter target_time"},
		{"inlcude 'pitr.conf'", "", refused, "inlcude"},
		{"\u00a0recovery_target_name = a", "", refused, `"\\u00a0recovery_target_name".* type recovery_target_name again`},
		{"recovery_target_name\u200b = a", "", refused, `\\u200b`},
		{"\xa0restore_command = a", "", refused, `\\xa0restore_command`},
		{"r\u0435covery_target_name = a", "", refused, `\\u0435`},
		{"#\n\ufeffrecovery_target_name = a", "", refused, `line 2: .*\\ufeff`},
		{"\ufeffrecovery_target_name = a", "", refused, `x.conf line 1: .*byte order mark`},
		{"#\n\ufeff# a comment", "", refused, `line 2: "\\ufeff" .* cannot be seen`},
		{"recovery_target_name =\u00a0'a'", "", refused, `\\u00a0.* cannot be seen`},
		{"standby_mode = on", "", refused, "create standby.signal"},
		{"trigger_file = x", "", refused, "pg_ctl promote"},
		{"shared_bufers = 1GB", "", doubtful, "write shared_buffers"},
		{"edb_redwood_date = on", "", doubtful, "remove the line"},
		{"shared_buffers = 1G", "", doubtful, "kB, MB"},
		{"checkpoint_timeout = 5m", "", doubtful, "min, h"},
		{"fsync = enabled", "", doubtful, "on or off"},
		{"max_connections = 1k", "", doubtful, "write a number"},
		{"shared_buffers = '1.5 GB'\nrandom_page_cost = 1.1\nvacuum_cost_delay = '.5ms'\nlog_file_mode = 0600", "", fine, ""},
		{"block_size = 4096", "", doubtful, "block_size"},
		{"recovery_target_action = promot", "", refused, "pause, promote or shutdown"},
		{"recovery_target_action = promot\nrecovery_target_action = Pause", "", fine, ""},
		{"Recovery_target_action = promot\nrecovery_target_action = pause", "", refused, "line 1"},
		{"hot_standby = maybe", "-chot_standby=on", refused, "on or off"},
		{"hot_standby = t\narchive_mode = ALWAYS\nrecovery_prefetch = no\nwal_level = archive", "", fine, ""},
		{"archive_mode = t", "", refused, "on, off or always"},
		{"recovery_min_apply_delay = -1", "", refused, "from 0 up"},
		{"recovery_min_apply_delay = '1 hour'", "", refused, "min, h or d"},
		{"recovery_target = latest", "", refused, "immediate"},
		{"recovery_target_lsn = 160", "", refused, "0/3000060"},
		{"recovery_target_time = yesterday", "", refused, "2025"},
		{"primary_slot_name = 'My-Slot'", "", refused, "lower-case"},
		{"recovery_target_xid = 9\nrecovery_target_name = a", "", refused, "two recovery targets"},
		{"recovery_target_xid = 9\nrecovery_target_name = ''", "", refused, "line 2: .* empty"},
		{"recovery_target_name = ''\nrecovery_target_xid = 9", "", fine, ""},
		{"recovery_target_xid = 9\nrecovery_target_xid = ''\nrecovery_target_name = a", "", fine, ""},
		{"recovery_target_name = ''", "--recovery-target-xid=9", refused, "in postmaster.opts"},
		{"recovery_target_xid = 9\nrecovery_target_name = a", "--recovery_target_xid=", fine, ""},
	}
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		for _, c := range cases {
			args := strings.Fields(c.args)
			dir := files{conf.MainFile: "include 'x.conf'", "x.conf": c.text, "pg_hba.conf": "", "PG_VERSION": fmt.Sprintln(pg.Major), "postmaster.opts": opts(args...)}.write(t)
			out := pgtest.Capture(t, pgserver.Command(t.Context(), pg.Program("postgres"), append([]string{"-C", "port", "-D", dir}, args...)...))
			if (out.Status == 0) != (c.verdict == fine) {
				t.Errorf("%q is not %s to the server: %+v", c.text, c.verdict, out)
			}
			verdict := refused
			s, err := load(dir)
			if problems := s.Problems(); err == nil && len(problems) == 0 {
				verdict = fine
			} else if err == nil {
				if err = problems[0].Err; !problems[0].Recovery {
					verdict = doubtful
				}
			}
			if verdict != c.verdict || !regexp.MustCompile(c.says).MatchString(fmt.Sprint(err)) {
				t.Errorf("%q is %s: %v; want %s, %s", c.text, verdict, err, c.verdict, c.says)
			}
		}
	})
}

// The server starts, but takes all that follows a # for one comment.
func TestTargetHiddenByLineEnds(t *testing.T) {
	for text, refused := range map[string]bool{"# restore\rport = 1\rrecovery_target_xid = 9\r": true, "# a\rb c\r\n#\r#recovery_target_xid = 9": false} {
		if _, err := load(files{conf.MainFile: text}.write(t)); strings.Contains(fmt.Sprint(err), "line 1: a carriage return") != refused {
			t.Errorf("%q: %v", text, err)
		}
	}
}

// These faults show only once the server starts.
func TestProblemsAtStart(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	check := func(auto, says string) {
		t.Helper()
		c.WriteFile(conf.AutoFile, auto)
		s, err := load(c.Dir)
		if got := fmt.Sprint(s.Problems()); err != nil || !strings.Contains(got, says) {
			t.Errorf("%q: %s, %v; want %s", auto, got, err, says)
		}
		if err := c.Cluster.Start(t.Context()); (err == nil) != (says == "[]") {
			t.Errorf("%q: the server's start gives %v", auto, err)
		}
	}
	check("wal_level = minimal", "max_wal_senders")
	check("hba_file = '/nowhere/hba'", "/nowhere/hba")
	if err := os.Rename(c.Path("pg_hba.conf"), c.Path("hba")); err != nil {
		t.Fatal(err)
	}
	check("", "pg_hba.conf: no such file")
	check("hba_file = '"+c.Path("hba")+"'", "[]")
}
