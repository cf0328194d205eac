package datum

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// IsOrdered reports whether Compare and Parse work for t.
func (t *Type) IsOrdered() bool {
	switch t.Kind {
	case Bool, Int2, Int4, Int8, Uint4, Float4, Float8, Numeric, Date, Timestamp, TimestampTZ,
		UUID, Text, PaddedText, Name, Bytea:
		return true
	}
	return false
}

// Compare orders the data of two values as the type's default B-tree operator
// class does, with strings in the C collation.
func (t *Type) Compare(a, b []byte) (int, error) {
	if !t.fits(a) || !t.fits(b) {
		return 0, t.invalid()
	}
	switch t.Kind {
	case Int2, Int4, Int8, Date, Timestamp, TimestampTZ:
		return cmp.Compare(signed(a), signed(b)), nil
	case Uint4:
		return cmp.Compare(le.Uint32(a), le.Uint32(b)), nil
	case Float4, Float8:
		// Go puts NaN first and PostgreSQL last.
		return cmp.Compare(-float(b), -float(a)), nil
	case Numeric:
		x, okX := decodeNumeric(a)
		y, okY := decodeNumeric(b)
		if !okX || !okY {
			return 0, t.invalid()
		}
		return x.compare(&y), nil
	case PaddedText:
		a, b = bytes.TrimRight(a, " "), bytes.TrimRight(b, " ")
	case Name:
		a, b = bytes.TrimRight(a, "\x00"), bytes.TrimRight(b, "\x00")
	}
	return bytes.Compare(a, b), nil
}

// Parse returns data for Compare from the text of a value.
func (t *Type) Parse(text string) ([]byte, error) {
	if t.Kind == Text || t.Kind == PaddedText || t.Kind == Name {
		return append([]byte{}, text...), nil
	}
	data, err := t.parse(strings.ToLower(strings.TrimSpace(text)))
	if errors.Is(err, strconv.ErrRange) {
		return nil, fmt.Errorf("%q is out of range for type %s", text, t.Name)
	} else if errors.Is(err, strconv.ErrSyntax) {
		return nil, fmt.Errorf("%q is not a valid %s", text, t.Name)
	} else if err != nil {
		return nil, fmt.Errorf("%q is not a valid %s: %w", text, t.Name, err)
	}
	return data, nil
}

func (t *Type) parse(text string) ([]byte, error) {
	size := fixedSizes[t.Kind]
	word := func(n uint64, err error) ([]byte, error) { return le.AppendUint64(nil, n)[:size], err }
	switch t.Kind {
	case Bool:
		b, err := strconv.ParseBool(text)
		if b {
			return word(1, err)
		}
		return word(0, err)
	case Int2, Int4, Int8:
		n, err := strconv.ParseInt(text, 10, 8*size)
		return word(uint64(n), err)
	case Uint4:
		return word(strconv.ParseUint(text, 10, 32))
	case Float4:
		f, err := strconv.ParseFloat(text, 32)
		return word(uint64(math.Float32bits(float32(f))), err)
	case Float8:
		f, err := strconv.ParseFloat(text, 64)
		return word(math.Float64bits(f), err)
	case Numeric:
		return parseNumeric(text)
	case Date, Timestamp, TimestampTZ:
		n, err := parseMoment(text, t.Kind)
		return word(uint64(n), err)
	case UUID:
		data, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(text, "{}"), "-", ""))
		if err != nil || len(data) != size {
			return nil, strconv.ErrSyntax
		}
		return data, nil
	case Bytea:
		digits, isHex := strings.CutPrefix(text, `\x`)
		if data, err := hex.AppendDecode([]byte{}, []byte(digits)); isHex && err == nil {
			return data, nil
		}
		return nil, errors.New(`write it like \x00ff`)
	}
	return nil, errors.ErrUnsupported
}

var momentSyntax = lazyre.New(`^(\d{4,7})-(\d\d?)-(\d\d?)` +
	`(?:[ t]+(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,6})0*)?)?)?` +
	` *(?:z|utc|([+-])(\d\d?)(?::?(\d\d))?)? *(bc)?$`)

// parseMoment reads an ISO date or timestamp. Like the server, it ignores the
// parts that the type has no room for.
func parseMoment(text string, kind Kind) (int64, error) {
	infinity, last := int64(math.MaxInt64), int64(lastTimestampDay)
	if kind == Date {
		infinity, last = math.MaxInt32, lastDay
	}
	switch text {
	case "infinity", "+infinity":
		return infinity, nil
	case "-infinity":
		return -infinity - 1, nil
	}
	m := momentSyntax.FindStringSubmatch(text)
	if m == nil {
		return 0, errors.New("write it like 2024-05-31 or 2024-05-31 23:59:59.5+02")
	}
	field := func(i int) int { n, _ := strconv.Atoi(m[i]); return n }
	year := field(1)
	if m[11] != "" {
		year = 1 - year
	}
	day := time.Date(year, time.Month(field(2)), field(3), 0, 0, 0, 0, time.UTC)
	days := (day.Unix() - epochSeconds) / secondsPerDay
	fraction, _ := strconv.Atoi((m[7] + "000000")[:6])
	clock := int64((field(4)*60+field(5))*60+field(6))*perSecond + int64(fraction)
	if field(1) == 0 || int(day.Month()) != field(2) || day.Day() != field(3) || days < firstDay || days > last ||
		clock > perDay || field(5) > 59 || field(6) > 60 || field(9) > 15 || field(10) > 59 {
		return 0, strconv.ErrRange
	}
	if kind == Date {
		return days, nil
	}
	if east := int64(field(9)*60+field(10)) * 60 * perSecond; kind == TimestampTZ && m[8] == "-" {
		clock += east
	} else if kind == TimestampTZ {
		clock -= east
	}
	return days*perDay + clock, nil
}
