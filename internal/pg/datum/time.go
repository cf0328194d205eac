package datum

import (
	"math"
	"strconv"
	"time"
)

// Dates count days, and timestamps microseconds, from 2000-01-01. The least
// and greatest integers are the infinities.
const (
	epochSeconds  = 946684800
	secondsPerDay = 86400
	perSecond     = 1_000_000
	perDay        = secondsPerDay * perSecond

	firstDay         = -2451545   // 4714-11-24 BC
	lastDay          = 2145031948 // 5874897-12-31
	lastTimestampDay = 106751982  // 294276-12-31
	maxZoneSeconds   = 16 * 3600
)

func appendInfinity(dst []byte, minus bool) []byte {
	if minus {
		dst = append(dst, '-')
	}
	return append(dst, "infinity"...)
}

// appendDay prints a date without its era, and returns the era's suffix.
func appendDay(dst []byte, days int64) (text []byte, era string) {
	year, month, day := time.Unix(epochSeconds+days*secondsPerDay, 0).UTC().Date()
	if year <= 0 {
		year, era = 1-year, " BC"
	}
	if year > 9999 {
		dst = strconv.AppendInt(dst, int64(year/10000), 10)
	}
	dst = append(appendFour(dst, year%10000), '-')
	return appendTwo(append(appendTwo(dst, int(month)), '-'), day), era
}

// appendClock prints hours, which may be many, minutes, seconds and a fraction
// without its trailing zeros.
func appendClock(dst []byte, micros uint64) []byte {
	seconds, fraction := micros/perSecond, int(micros%perSecond)
	if hundreds := seconds / 3600 / 100; hundreds > 0 {
		dst = strconv.AppendUint(dst, hundreds, 10)
	}
	dst = append(appendTwo(dst, int(seconds/3600%100)), ':')
	dst = append(appendTwo(dst, int(seconds/60%60)), ':')
	dst = appendTwo(dst, int(seconds%60))
	if fraction == 0 {
		return dst
	}
	dst = appendFour(appendTwo(append(dst, '.'), fraction/10000), fraction%10000)
	for dst[len(dst)-1] == '0' {
		dst = dst[:len(dst)-1]
	}
	return dst
}

func appendDate(dst []byte, days int64) ([]byte, bool) {
	if days == math.MinInt32 || days == math.MaxInt32 {
		return appendInfinity(dst, days < 0), true
	}
	dst, era := appendDay(dst, days)
	return append(dst, era...), firstDay <= days && days <= lastDay
}

func appendTimestamp(dst []byte, micros int64, zoned bool) ([]byte, bool) {
	if micros == math.MinInt64 || micros == math.MaxInt64 {
		return appendInfinity(dst, micros < 0), true
	}
	days, clock := micros/perDay, micros%perDay
	if clock < 0 {
		days, clock = days-1, clock+perDay
	}
	dst, era := appendDay(dst, days)
	dst = appendClock(append(dst, ' '), uint64(clock))
	if zoned {
		dst = append(dst, "+00"...)
	}
	return append(dst, era...), firstDay <= days && days <= lastTimestampDay
}

// appendTime prints microseconds since midnight and, if it follows them, a
// zone in seconds west of Greenwich.
func appendTime(dst, data []byte) ([]byte, bool) {
	micros := le.Uint64(data)
	if dst = appendClock(dst, micros); len(data) == 8 {
		return dst, micros <= perDay
	}
	zone, sign := int(signed(data[8:])), byte('-')
	if zone <= 0 {
		zone, sign = -zone, '+'
	}
	dst = appendTwo(append(dst, sign), zone/3600)
	if zone%3600 != 0 {
		dst = appendTwo(append(dst, ':'), zone/60%60)
	}
	if zone%60 != 0 {
		dst = appendTwo(append(dst, ':'), zone%60)
	}
	return dst, micros <= perDay && zone < maxZoneSeconds
}

// appendInterval prints microseconds, days and months, each with its own
// sign. A positive part shows its sign if the part before it is negative.
func appendInterval(dst, data []byte, mayBeInfinite bool) []byte {
	micros, days, months := signed(data[:8]), signed(data[8:12]), signed(data[12:])
	if mayBeInfinite && days == months &&
		(micros == math.MinInt64 && days == math.MinInt32 || micros == math.MaxInt64 && days == math.MaxInt32) {
		return appendInfinity(dst, micros < 0)
	}
	var previous int64
	separate := func(n int64) {
		if previous != 0 {
			dst = append(dst, ' ')
		}
		if previous < 0 && n > 0 {
			dst = append(dst, '+')
		}
		previous = n
	}
	units := [...]string{" year", " mon", " day"}
	for i, n := range [...]int64{months / 12, months % 12, days} {
		if n == 0 {
			continue
		}
		separate(n)
		if dst = append(strconv.AppendInt(dst, n, 10), units[i]...); n != 1 {
			dst = append(dst, 's')
		}
	}
	if micros == 0 && previous != 0 {
		return dst
	}
	if separate(micros); micros < 0 {
		return appendClock(append(dst, '-'), -uint64(micros))
	}
	return appendClock(dst, uint64(micros))
}
