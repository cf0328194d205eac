package target

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

const (
	maxTimeLength = 128
	julianUnixDay = 2440588 // the Julian day of 1970-01-01
)

var errLoneDST = errors.New("DST needs a zone's abbreviation before it")

// A moment collects the parts of a time, which may come in any order.
type moment struct {
	now      time.Time         // in the configuration's zone
	order    string            // of an ambiguous date: "mdy", "dmy" or "ymd"
	regional map[string]string // see regionalAbbreviations

	numbers  []string   // of the date, as written
	month    time.Month // if it was given by name
	date     time.Time  // midnight UTC, once known
	clock    time.Duration
	meridiem string
	zone     string // an offset, an abbreviation or a name

	hasDate, hasClock bool
	daylight          bool // the word DST moves the zone by an hour
}

// A part is one shape that a piece of a time can have.
type part struct {
	pattern *lazyre.Regexp
	read    func(m *moment, match []string) error
}

const monthNames = `(?:january|february|march|april|may|june|july|august|september|october|november|december|` +
	`jan|feb|mar|apr|jun|jul|aug|sept|sep|oct|nov|dec)`

// parts are tried in order on text in lower case. The last group of each
// pattern, which is not consumed, says what may follow.
var parts = []part{
	{lead(`[\s,]+`, ``), nil},
	{lead(`(at|on|ad|(?:sun|mon|tues|wednes|thurs|fri|satur)day|sun|mon|tues?|weds?|thu|thurs?|fri|sat)`, `[\s,+\d]|$`), (*moment).readFiller},
	{lead(`(?:t\s*)?(\d+):(\d+)(?::(\d+)(\.\d*)?)?`, `[^:.\d]|$`), (*moment).readClock},
	{lead(`(?:julian|jd?)\s*(\d{7})(\.\d+)?`, `[^.\d]|$`), (*moment).readJulian},
	{lead(`(\d{4})[-./](\d{3})`, `[^-./\d]|$`), (*moment).readDayOfYear},
	{lead(`(\d+)-(\d+)-(\d+)|(\d+)/(\d+)/(\d+)|(\d+)\.(\d+)\.(\d+)`, `[^-./:\d]|$`), (*moment).readDate},
	{lead(`(\d+)[-./](`+monthNames+`)[-./](\d+)|(`+monthNames+`)[-./](\d+)[-./](\d+)`, `[\s,]|$`), (*moment).readDate},
	{lead(`(`+monthNames+`)`, `[\s,+\d]|$`), (*moment).readDate},
	{lead(`(t\s*)?(\d+)(\.\d*)?`, `[^./:\d]|$`), (*moment).readNumber},
	{lead(`(am|pm|dst|today|tomorrow|yesterday|allballs)`, `[\s,+\d]|$`), (*moment).readWord},
	{lead(`([-+]\s*\d[\d:]*|[a-z][-+/:\w]*)`, `[\s,]|$`), (*moment).readZone},
}

func lead(pattern, follows string) *lazyre.Regexp {
	return lazyre.New(`^(?:` + pattern + `)(` + follows + `)`)
}

// parseTime reads a timestamp with time zone as the server does.
func parseTime(text string, s *conf.Settings, now time.Time) (time.Time, error) {
	if len(text) > maxTimeLength {
		return time.Time{}, errors.New("it is too long")
	}
	rest := strings.ToLower(strings.TrimSpace(text))
	if slices.Contains([]string{"now", "today", "tomorrow", "yesterday", "epoch", "infinity", "-infinity"}, rest) {
		return time.Time{}, errors.New("the server does not take this word for a recovery target")
	}
	if strings.HasSuffix(rest, " ago") {
		return time.Time{}, errors.New("it is relative, and a recovery target is a date with a time of day")
	}
	local, localErr := configuredZone(s)
	return readTime(rest, s, local, localErr, now)
}

var startsWithClock = lazyre.New(`^\d{1,2}:\d\d[\d:.]*\s*([ap]m)?\s*([-+][\d:]+|[a-z][-+/\w]*)?$`)

// ParseMoment reads a time as Parse does, but in now's zone unless it names one. A time
// of day alone is today's.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if len(rest) > maxTimeLength {
		return time.Time{}, errors.New("it is too long")
	} else if startsWithClock.MatchString(rest) {
		rest = "today " + rest
	}
	return readTime(rest, nil, now.Location(), nil, now)
}

// readTime reads text in lower case. localErr says why there is no local zone.
func readTime(rest string, s *conf.Settings, local *time.Location, localErr error, now time.Time) (time.Time, error) {
	m := moment{order: dateOrder(s), regional: regionalAbbreviations[s.String("timezone_abbreviations")]}
	if localErr == nil {
		m.now = now.In(local)
	}
	for rest != "" {
		var err error
		if rest, err = m.readPart(rest); err != nil {
			return time.Time{}, err
		}
	}
	wall, err := m.wallClock()
	if err != nil {
		return time.Time{}, err
	}
	var offset time.Duration
	switch {
	case m.zone != "":
		offset, err = m.offset(wall, local, s)
	case localErr != nil:
		err = localErr
	default:
		offset = offsetAt(wall, local)
	}
	t := wall.Add(-offset)
	if err == nil && (t.Year() < 1 || t.Year() > 9999) {
		err = errors.New("its year is out of range")
	}
	return t, err
}

func (m *moment) readPart(text string) (rest string, err error) {
	for _, p := range parts {
		if match := p.pattern.FindStringSubmatch(text); match != nil {
			last := len(match) - 1
			if p.read != nil {
				err = p.read(m, match[1:last])
			}
			return text[len(match[0])-len(match[last]):], err
		}
	}
	return "", fmt.Errorf("%q is not understood", text)
}

// number reads digits. Too many of them give a value that fails any range.
func number(digits string) int {
	n, _ := strconv.ParseInt(digits, 10, 24)
	return int(n)
}

// fraction returns a decimal fraction, which starts with its point, of unit.
func fraction(text string, unit time.Duration) float64 {
	f, _ := strconv.ParseFloat("0"+text, 64)
	return f * float64(unit/time.Microsecond)
}

func (m *moment) setClock(clock time.Duration) error {
	if m.hasClock {
		return errors.New("it has two times of day")
	}
	m.clock, m.hasClock = clock, true
	return nil
}

func (m *moment) readClock(match []string) error {
	hour, minute, second := number(match[0]), number(match[1]), number(match[2])
	clock := time.Duration(hour*3600+minute*60+second)*time.Second +
		time.Duration(math.RoundToEven(fraction(match[3], time.Second)))*time.Microsecond
	if hour > 24 || minute > 59 || second > 60 || clock > 24*time.Hour {
		return errors.New("its time of day is out of range")
	}
	return m.setClock(clock)
}

func (m *moment) setDate(date time.Time) error {
	if m.hasDate || len(m.numbers) > 0 || m.month != 0 {
		return errors.New("it has two dates")
	}
	m.date, m.hasDate = date, true
	return nil
}

func (m *moment) readJulian(match []string) error {
	if match[1] != "" {
		if err := m.setClock(time.Duration(fraction(match[1], 24*time.Hour)) * time.Microsecond); err != nil {
			return err
		}
	}
	return m.setDate(time.Date(1970, 1, 1+number(match[0])-julianUnixDay, 0, 0, 0, 0, time.UTC))
}

func (m *moment) readDayOfYear(match []string) error {
	date := time.Date(number(match[0]), 1, number(match[1]), 0, 0, 0, 0, time.UTC)
	if date.Year() != number(match[0]) {
		return errors.New("its day of the year is out of range")
	}
	return m.setDate(date)
}

// readDate takes some of a date's numbers, or its month's name.
func (m *moment) readDate(fields []string) error {
	for _, field := range fields {
		switch {
		case field == "":
		case m.hasDate || field[0] > '9' && m.month != 0:
			return fmt.Errorf("%q is left over after its date", field)
		case field[0] > '9':
			named, _ := time.Parse("Jan", field[:3])
			m.month = named.Month()
		default:
			m.numbers = append(m.numbers, field)
		}
	}
	switch n := m.numbers; {
	case m.month == 0 && len(n) == 3 && (len(n[0]) > 2 || m.order == "ymd"):
		return m.setFields(n[0], number(n[1]), n[2])
	case m.month == 0 && len(n) == 3 && m.order == "dmy":
		return m.setFields(n[2], number(n[1]), n[0])
	case m.month == 0 && len(n) == 3:
		return m.setFields(n[2], number(n[0]), n[1])
	case m.month != 0 && len(n) == 2 && (len(n[0]) > 2 || len(n[1]) <= 2 && m.order == "ymd"):
		return m.setFields(n[0], int(m.month), n[1])
	case m.month != 0 && len(n) == 2:
		return m.setFields(n[1], int(m.month), n[0])
	}
	return nil
}

func (m *moment) setFields(yearText string, month int, dayText string) error {
	year, day := number(yearText), number(dayText)
	if len(yearText) <= 2 {
		year = 1970 + (year+30)%100
	}
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	// The server would take three digits for a day of the year.
	if int(date.Month()) != month || date.Day() != day || date.Year() != year || year == 0 || slices.ContainsFunc(m.numbers, threeDigits) {
		return fmt.Errorf("there is no day %d of month %d in the year %d (datestyle orders dates %s)", day, month, year, strings.ToUpper(m.order))
	}
	m.numbers, m.month = nil, 0
	return m.setDate(date)
}

func threeDigits(number string) bool { return len(number) == 3 }

// readNumber takes a field of a date, or a whole date or time without separators.
func (m *moment) readNumber(match []string) error {
	marked, digits, decimals := match[0] != "", match[1], match[2]
	switch n := len(digits); {
	case m.hasDate && (n == 6 || n == 4 && decimals == ""):
		return m.readClock([]string{digits[:2], digits[2:4], digits[4:], decimals})
	case m.hasDate || marked || decimals != "":
		return fmt.Errorf("the number %s%s has no place in it", digits, decimals)
	case (n == 6 || n == 8) && len(m.numbers) == 0 && m.month == 0:
		return m.setFields(digits[:n-4], number(digits[n-4:n-2]), digits[n-2:])
	}
	return m.readDate([]string{digits})
}

func (m *moment) readWord(match []string) error {
	switch word := match[0]; word {
	case "am", "pm":
		if m.meridiem != "" {
			return errors.New("it has AM or PM twice")
		}
		m.meridiem = word
	case "dst":
		if m.zone == "" {
			return errLoneDST
		}
		m.daylight = true
	case "allballs":
		return errors.Join(m.setClock(0), m.readZone([]string{"+00"}))
	default:
		if m.now.IsZero() {
			return errors.New("the configuration's timezone is unknown")
		}
		days := map[string]int{"yesterday": -1, "tomorrow": 1}[word]
		return m.setDate(time.Date(m.now.Year(), m.now.Month(), m.now.Day()+days, 0, 0, 0, 0, time.UTC))
	}
	return nil
}

// readFiller skips a word that adds nothing, unless it is also a zone, as SAT
// is in Australia.
func (m *moment) readFiller(match []string) error {
	if lookUp(m.regional, match[0]) != "" {
		return m.readZone(match)
	}
	return nil
}

func (m *moment) readZone(match []string) error {
	// Before the date is complete, the server takes such a word for part of it.
	if !m.hasDate && len(m.numbers) == 0 && match[0][0] >= 'a' && strings.ContainsAny(match[0], "+-/0123456789") {
		return fmt.Errorf("%q is no date, and a zone's name belongs after the date", match[0])
	}
	if m.zone != "" {
		return fmt.Errorf("%q and %q cannot both be its zone", m.zone, match[0])
	}
	m.zone = strings.Join(strings.Fields(match[0]), "")
	return nil
}

// wallClock returns what a clock in the zone shows, as if that were UTC.
func (m *moment) wallClock() (time.Time, error) {
	if !m.hasDate {
		return time.Time{}, errors.New("it lacks a year, a month or a day")
	}
	clock := m.clock
	if m.meridiem != "" {
		if clock >= 13*time.Hour {
			return time.Time{}, errors.New("its hour does not go with AM or PM")
		}
		if clock %= 12 * time.Hour; m.meridiem == "pm" {
			clock += 12 * time.Hour
		}
	}
	return m.date.Add(clock), nil
}

// dateOrder returns the order of fields that datestyle asks for.
func dateOrder(s *conf.Settings) string {
	order, stated := "mdy", false
	for _, word := range strings.FieldsFunc(strings.ToLower(s.String("datestyle")), func(r rune) bool { return r < 'a' }) {
		switch {
		case word == "ymd", word == "dmy", word == "mdy":
			order, stated = word, true
		case strings.HasPrefix(word, "euro"):
			order, stated = "dmy", true
		case word == "us", strings.HasPrefix(word, "noneuro"):
			order, stated = "mdy", true
		case word == "german" && !stated:
			order = "dmy"
		}
	}
	return order
}
