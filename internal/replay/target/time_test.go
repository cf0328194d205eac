package target

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func settings(t testing.TB, major int, lines ...string) *conf.Settings {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{conf.MainFile: strings.Join(lines, "\n"), "PG_VERSION": fmt.Sprintln(major)} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := conf.Load(dir, "")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// oracle compares parseTime with a server's session that has the same settings.
type oracle struct {
	t     *testing.T
	conn  *pgx.Conn
	major int
	lines []string
	s     *conf.Settings
}

func (o *oracle) configure(zone, datestyle, set string) {
	o.lines = nil
	for name, value := range map[string]string{"timezone": zone, "datestyle": datestyle, "timezone_abbreviations": set} {
		if _, err := o.conn.Exec(o.t.Context(), "select set_config($1, $2, false)", name, value); err != nil {
			o.t.Fatal(err)
		}
		o.lines = append(o.lines, conf.Setting{Name: name, Value: value}.Line())
	}
	o.s = settings(o.t, o.major, o.lines...)
}

// compare fails if both read text and differ, and says which of them read it.
func (o *oracle) compare(text string) (server, ours bool) {
	var want time.Time
	serverErr := o.conn.QueryRow(o.t.Context(), "select $1::text::timestamptz", text).Scan(&want)
	got, err := parseTime(text, o.s, time.Now())
	if serverErr == nil && err == nil && !got.Equal(want) {
		o.t.Errorf("%q with %q: got %v, the server has %v", text, o.lines, got, want.UTC())
	}
	return serverErr == nil, err == nil
}

func (o *oracle) agree(text string) {
	if server, ours := o.compare(text); server != ours {
		_, err := parseTime(text, o.s, time.Now())
		o.t.Errorf("%q with %q: the server reads it: %v; our error: %v", text, o.lines, server, err)
	}
}

func (o *oracle) list(query string) []string {
	rows, _ := o.conn.Query(o.t.Context(), query)
	list, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || len(list) < 100 {
		o.t.Fatalf("%s: %d rows, %v", query, len(list), err)
	}
	return list
}

var spellings = strings.Split(`2025-03-01 14:30:00+01|2025-03-01 14:30:00.123456+00|2025-03-01T14:30:00Z|2025-03-01t14:30:00.5z|
2025-03-01 14:30|2025-03-01|  2025-3-1  4:5:6  |2025-03-01 14:30:00 +0530|2025-03-01 14:30:00-8:00|2025-03-01 14:30:00 - 03|
2025-03-01 14:30:00+05:30:15|2025-03-01 14:30:00-800|2025-03-01 14:30:00 UTC|2025-03-01 14:30:00 utc+3|2025-03-01 14:30 GMT-2|
2025-03-01 14:30 UTC+05:30|2025-07-01 14:30 EST|2025-07-01 14:30 EST5EDT|2025-07-01 14:30 abc4def|2025-07-01 14:30 CET|2025-07-01 14:30 MET DST|
2025-07-01 14:30 IST|2025-07-01 14:30 CST|2012-07-01 14:30 MSK|2025-07-01 14:30 MSK|2025-07-01 14:30 Europe/Berlin|2025-07-01 14:30 Etc/GMT+5|
2025-03-30 02:30 Europe/Berlin|2025-10-26 02:30 Europe/Berlin|2025-10-26 02:00 Europe/Berlin|2025-10-26 03:00 Europe/Berlin|
2025-03-30 02:00|2025-03-30 03:00|2025-03-30 01:59:59.9999999|2025-10-26 02:30|2025-03-09 02:30|2025-11-02 01:30|2025-03-01 Japan|
2025-03-01 24:00:00|2025-03-01 23:59:60|2025-03-01 14:30:00.1234565|2025-03-01 14:30:00.1234575|2025-03-01 2:30 PM|2025-03-01 12:30am|
2025-03-01 12:30 pm PST|20250301 143000|20250301T143000Z|20250301T143000.25+0100|20250301T1430|250301 143000-08|2025-03-01 143000|
2025/03/01 14:30|2025.03.01 14:30|01/02/03 14:30|01.02.2025 14:30|1/18/2025|18/1/2025|99-01-08|01-Mar-2025 14:30|2025-Mar-01|Mar-01-25|08-Jan-09|
March 1, 2025 14:30|1 March 2025 at 2:30 pm|Sat Mar  1 14:30:00 UTC 2025|Sat Mar 01 14:30:00.12 2025 PST|Sat, 01 Mar 2025 14:30:00 +0100|
Saturday, September 6, 2025|2025 Sept 6|2025.060 14:30|2025-060|J2460736|J2460736.6|j2460736 14:30 Z|2025-03-01 allballs|2025-03-01 AD|
yesterday 14:30|tomorrow 14:30 UTC|today 1:00|69-12-31|2025-03-01 14:30:00 z|2025-03-01 14:30:00 Zulu|
|soon|2025|2025-03|14:30|2025-02-30|2025-13-01|0000-01-01|2025-03-01 25:00|2025-03-01 14:61|2025-03-01 24:00:01|2025-03-01 13:00 pm|
2025-03-01 14|2025-03-01 14:30 14:30|2025-03-01 14:30+16|2025-03-01 14:30+01:60|2025-03-01 14:30 Mars/Olympus|2025-03-01 14:30 Local|
2025-03-01 14:30 UTC +01|2025-03-01 14:30:00 +0000 UTC|2025-03-01-08|2025-03-01 14:30 DST|2025-03-01 14:30 Europe/Berlin DST|
2025-03-01 2025-03-02|1740839400|2025-03-01 14:30:00,5|2025-03-01 14.30.00|2025-03-01 14:30 ../etc/passwd`, "|")

func TestTimesAreReadAsTheServerReadsThem(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		o := &oracle{t: t, conn: pgtest.Start(t, pg).Connect("postgres"), major: pg.Major}
		for _, c := range [][3]string{
			{"UTC", "iso, mdy", "Default"},
			{"europe/berlin", "German", "Default"},
			{"America/New_York", "ISO, YMD", "Australia"},
			{"Asia/Kolkata", "sql, european", "Default"},
			{"Asia/Shanghai", "iso, us", "India"},
			{"-7.5", "iso, mdy", "Default"},
			{"+05:30", "iso, mdy", "Default"},
			{"<+03>-3", "iso, mdy", "Default"},
			{"CET-1CEST,M3.5.0,M10.5.0/3", "iso, mdy", "Default"},
		} {
			o.configure(c[0], c[1], c[2])
			for _, text := range spellings {
				o.agree(strings.Trim(text, "\n"))
			}
		}

		o.configure("UTC", "iso, mdy", "Default")
		zones := o.list(`select name from pg_timezone_names where name !~ '^(posix|right)|(localtime|Factory)$'`)
		for _, zone := range append(zones, o.list("select abbrev from pg_timezone_abbrevs")...) {
			o.agree("2024-01-15 12:00 " + strings.ToLower(zone))
			o.agree("2024-07-15 12:00 " + zone)
		}

		// Any jumble that both read must mean the same to both.
		pieces := strings.Fields(`2025 03 1 12 25 70 060 Mar sept 2025-03-01 01/02/03 1.2.2025 4-may-25 20250301 250301 1430 143000
			14:30 2:30:15.5 T pm am +01 -08 -0330 Z PST CEST dst Asia/Tokyo Mon at J2460736 2025.060`)
		random, both := rand.New(rand.NewPCG(1, uint64(pg.Major))), 0
		for _, order := range []string{"mdy", "dmy", "ymd"} {
			o.configure("Europe/London", order, "Default")
			for range 8000 {
				var text string
				for range 2 + random.IntN(4) {
					text += pieces[random.IntN(len(pieces))] + []string{" ", " ", " ", "", "-", ", "}[random.IntN(6)]
				}
				if _, err := parseTime(text, o.s, time.Now()); err == nil {
					if server, _ := o.compare(text); server {
						both++
					}
				}
			}
		}
		if both < 500 {
			t.Errorf("only %d jumbles were read by both", both)
		}
	})
}

func TestTimesThatWouldBeGuesses(t *testing.T) {
	for text, s := range map[string]*conf.Settings{
		"now":                  nil,
		"yesterday":            nil,
		"2025-03-01 14:30":     settings(t, 18, "timezone = 'Mars/Olympus'"),
		"2025-03-01 14:30 EST": settings(t, 17, "timezone_abbreviations = 'Ours'"),
		"2025-03-01 14:30 IST": settings(t, 0, "timezone = 'Asia/Kolkata'"),
	} {
		if got, err := Parse(Time, text, true, s); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

// FuzzTime checks that what we write for the server reads back the same.
func FuzzTime(f *testing.F) {
	for _, text := range spellings {
		f.Add(text)
	}
	s := settings(f, 18, "timezone = 'Australia/Lord_Howe'", "datestyle = 'dmy'")
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(Time, text, true, s)
		if err != nil || first.Time.Year() < 1000 {
			return
		}
		if again, err := Parse(Time, first.value(), true, nil); err != nil || !again.Time.Equal(first.Time) {
			t.Errorf("%q became %q, then %v, %v", text, first.value(), again, err)
		}
	})
}

func TestParseMoment(t *testing.T) {
	now := time.Date(2026, 3, 1, 0, 30, 0, 0, time.FixedZone("", 2*3600))
	for text, want := range map[string]string{
		"12:00": "2026-03-01T10:00:00Z", "1:02:03.5 PM": "2026-03-01T11:02:03.5Z", "12:00+05:30": "2026-03-01T06:30:00Z",
		"yesterday 14:30": "2026-02-28T12:30:00Z", "2025-07-04": "2025-07-03T22:00:00Z", "2025-07-04T01:02:03Z": "2025-07-04T01:02:03Z",
	} {
		if got, err := ParseMoment(text, now); err != nil || got.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q gives %v, %v; want %s", text, got.UTC(), err, want)
		}
	}
	for _, text := range []string{"", "25:00", "12", "noon", strings.Repeat("1", 1000)} {
		if got, err := ParseMoment(text, now); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}
