package target

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // for machines, and containers above all, that have none

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// configuredZone returns the zone of a time that names none.
func configuredZone(s *conf.Settings) (*time.Location, error) {
	name := cmp.Or(s.String("timezone"), "UTC")
	if hours, err := strconv.ParseFloat(name, 64); err == nil && hours > -24 && hours < 24 {
		return time.FixedZone("", int(hours*3600)), nil
	}
	if zone := loadZone(name); zone != nil {
		return zone, nil
	}
	return nil, fmt.Errorf("it has no zone, and the timezone %q in %s is unknown", name, s.Place("timezone"))
}

// offset returns how far the zone that the time names is ahead of UTC. local,
// the configuration's zone, is nil if that is unknown.
func (m *moment) offset(wall time.Time, local *time.Location, s *conf.Settings) (time.Duration, error) {
	offset, fixed, err := m.listedOffset(wall, s)
	// From 18 on, an abbreviation means first what it means in the server's zone.
	if own, ok := abbreviationIn(local, m.zone, wall); ok && (s.Major() == 0 || s.Major() >= 18) {
		if s.Major() == 0 && (err != nil || own != offset) {
			return 0, fmt.Errorf("the meaning of %s depends on the server's version", strings.ToUpper(m.zone))
		}
		offset, err = own, nil
	}
	if err == nil && m.daylight {
		if !fixed {
			return 0, errLoneDST
		}
		offset += time.Hour
	}
	return offset, err
}

// listedOffset looks m.zone up as an offset, an abbreviation and a zone's name.
func (m *moment) listedOffset(wall time.Time, s *conf.Settings) (offset time.Duration, fixed bool, err error) {
	if m.zone[0] == '+' || m.zone[0] == '-' {
		offset, err = parseOffset(m.zone)
		return offset, true, err
	}
	set := cmp.Or(s.String("timezone_abbreviations"), "Default")
	regional, known := regionalAbbreviations[set]
	if !known && !strings.Contains(m.zone, "/") && m.zone != "utc" {
		return 0, false, fmt.Errorf("the meaning of %s is up to the server's file of abbreviations %q", strings.ToUpper(m.zone), set)
	}
	meaning := cmp.Or(lookUp(regional, m.zone), lookUp(abbreviations, m.zone))
	if meaning != "" && !strings.Contains(meaning, "/") {
		offset, err = parseOffset(meaning)
		return offset, true, err
	}
	zone := loadZone(cmp.Or(meaning, m.zone))
	if zone == nil {
		return 0, false, fmt.Errorf("%q is no known time zone", m.zone)
	}
	if offset, ok := abbreviationIn(zone, m.zone, wall); ok && meaning != "" {
		return offset, false, nil
	}
	return offsetAt(wall, zone), false, nil
}

func lookUp(table map[string]string, abbreviation string) string {
	for meaning, list := range table {
		if slices.Contains(strings.Fields(list), strings.ToUpper(abbreviation)) {
			return meaning
		}
	}
	return ""
}

var offsetForm = lazyre.New(`^([-+])(?:(\d\d?)(?::(\d\d?)(?::(\d\d?))?)?|(\d\d?)(\d\d))$`)

func parseOffset(text string) (time.Duration, error) {
	if m := offsetForm.FindStringSubmatch(text); m != nil {
		hour, minute, second := number(m[2]+m[5]), number(m[3]+m[6]), number(m[4])
		if hour <= 15 && minute <= 59 && second <= 59 {
			return time.ParseDuration(fmt.Sprintf("%s%dh%dm%ds", m[1], hour, minute, second))
		}
	}
	return 0, fmt.Errorf("%s is no offset from UTC", text)
}

func offsetOf(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// offsetAt returns a zone's offset when its clocks show wall. For a time that
// they skip or show twice, the server takes the later instant.
func offsetAt(wall time.Time, zone *time.Location) time.Duration {
	earlier := wall.Add(-24 * time.Hour).In(zone)
	before := offsetOf(earlier)
	if _, change := earlier.ZoneBounds(); !change.IsZero() {
		if after := offsetOf(change); !wall.Add(-after).Before(change) {
			return after
		}
	}
	return before
}

// abbreviationIn returns what an abbreviation last meant in a zone by the given
// time, or else what it first meant later.
func abbreviationIn(zone *time.Location, abbreviation string, wall time.Time) (time.Duration, bool) {
	if zone == nil || strings.ContainsAny(abbreviation, "+-") {
		return 0, false
	}
	const periods = 1000 // more than any zone has had
	start := wall.Add(-offsetAt(wall, zone)).In(zone)
	for _, back := range []bool{true, false} {
		for t, i := start, 0; i < periods; i++ {
			if name, _ := t.Zone(); strings.EqualFold(name, abbreviation) {
				return offsetOf(t), true
			}
			from, to := t.ZoneBounds()
			if back && from.IsZero() || !back && to.IsZero() {
				break
			}
			if t = to; back {
				t = from.Add(-time.Second)
			}
		}
	}
	return 0, false
}

var (
	word = lazyre.New(`[a-z]+`)
	// oddCapitals mends the names in the zone database that are not plain words.
	oddCapitals = strings.NewReplacer("Us/", "US/", "Etc/Gmt", "Etc/GMT", "Etc/Utc", "Etc/UTC", "Etc/Uct", "Etc/UCT",
		"_Of_", "_of_", "_Es_", "_es_", "-Au-", "-au-", "Mcmurdo", "McMurdo", "Dumontdurville", "DumontDUrville",
		"Comodrivadavia", "ComodRivadavia", "Denoronha", "DeNoronha", "Bajanorte", "BajaNorte", "Bajasur", "BajaSur",
		"Easterisland", "EasterIsland", "Knox_In", "Knox_IN", "Gb-", "GB-", "/Act", "/ACT", "/Lhi", "/LHI", "/Nsw", "/NSW")
)

// loadZone finds a zone by its name in any letter case, or by a POSIX rule. It
// returns nil for anything else.
func loadZone(name string) *time.Location {
	titled := word.ReplaceAllStringFunc(strings.ToLower(name), func(w string) string { return strings.ToUpper(w[:1]) + w[1:] })
	for _, spelling := range []string{name, oddCapitals.Replace(titled), strings.ToUpper(name)} {
		// To Go, "Local" is this process's zone, which need not be the server's.
		if zone, err := time.LoadLocation(spelling); err == nil && spelling != "Local" {
			return zone
		}
	}
	return posixZone(strings.ToUpper(name))
}

const (
	posixName   = `(<[-+\w]+>|[A-Z]+)`
	posixOffset = `[-+]?(?:[01]?\d|2[0-4])(?::[0-5]\d){0,2}`
	posixChange = `,(?:M(?:[1-9]|1[0-2])\.[1-5]\.[0-6]|J[1-9]\d?|J?[12]\d\d|J?3[0-5]\d|J?36[0-5]|\d\d?)(?:/` + posixOffset + `)?`
)

var posixForm = lazyre.New(`^` + posixName + `?(` + posixOffset + `)(?:` + posixName + `((?:` + posixOffset + `)?(?:` + posixChange + posixChange + `)?))?$`)

// posixZone reads a rule such as UTC+3, which lies west of Greenwich, or
// CET-1CEST,M3.5.0,M10.5.0/3. Go takes one only as the footer of a zone file.
func posixZone(rule string) *time.Location {
	m := posixForm.FindStringSubmatch(rule)
	if m == nil {
		return nil
	}
	bracket := func(name string) string { return "<" + strings.Trim(name, "<>") + ">" }
	rule = bracket(m[1]) + m[2]
	if m[3] != "" {
		rule += bracket(m[3]) + m[4]
	}
	// A header and data that declare one nameless type of time, in both versions.
	block := "TZif2" + strings.Repeat("\x00", 15+4*4) + "\x00\x00\x00\x01\x00\x00\x00\x01" + strings.Repeat("\x00", 6+1)
	zone, _ := time.LoadLocationFromTZData(rule, []byte(block+block+"\n"+rule+"\n"))
	return zone
}
