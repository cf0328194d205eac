package catalog

import (
	"cmp"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// Encoding is a database's character encoding, by PostgreSQL's number for it.
// In each of them a byte below 128 is always its ASCII character.
type Encoding int

// UTF8 is the usual encoding.
const UTF8 Encoding = 6

type encodingEntry struct {
	name  string
	table *charmap.Charmap // of an encoding with one byte a character
}

var encodings = map[Encoding]encodingEntry{
	0: {"SQL_ASCII", nil}, 1: {"EUC_JP", nil}, 2: {"EUC_CN", nil}, 3: {"EUC_KR", nil}, 4: {"EUC_TW", nil},
	5: {"EUC_JIS_2004", nil}, UTF8: {"UTF8", nil}, 7: {"MULE_INTERNAL", nil},
	8: {"LATIN1", charmap.ISO8859_1}, 9: {"LATIN2", charmap.ISO8859_2}, 10: {"LATIN3", charmap.ISO8859_3},
	11: {"LATIN4", charmap.ISO8859_4}, 12: {"LATIN5", charmap.ISO8859_9}, 13: {"LATIN6", charmap.ISO8859_10},
	14: {"LATIN7", charmap.ISO8859_13}, 15: {"LATIN8", charmap.ISO8859_14}, 16: {"LATIN9", charmap.ISO8859_15},
	17: {"LATIN10", charmap.ISO8859_16}, 18: {"WIN1256", charmap.Windows1256}, 19: {"WIN1258", charmap.Windows1258},
	20: {"WIN866", charmap.CodePage866}, 21: {"WIN874", charmap.Windows874}, 22: {"KOI8R", charmap.KOI8R},
	23: {"WIN1251", charmap.Windows1251}, 24: {"WIN1252", charmap.Windows1252}, 25: {"ISO_8859_5", charmap.ISO8859_5},
	26: {"ISO_8859_6", charmap.ISO8859_6}, 27: {"ISO_8859_7", charmap.ISO8859_7}, 28: {"ISO_8859_8", charmap.ISO8859_8},
	29: {"WIN1250", charmap.Windows1250}, 30: {"WIN1253", charmap.Windows1253}, 31: {"WIN1254", charmap.Windows1254},
	32: {"WIN1255", charmap.Windows1255}, 33: {"WIN1257", charmap.Windows1257}, 34: {"KOI8U", charmap.KOI8U},
}

// String is PostgreSQL's name for e.
func (e Encoding) String() string { return cmp.Or(encodings[e].name, "encoding "+strconv.Itoa(int(e))) }

// Holds reports whether Encode gives the bytes that the database stores for s.
func (e Encoding) Holds(s string) bool {
	const sqlASCII = 0
	return e == UTF8 || e == sqlASCII || !utf8.ValidString(s) || utf8.RuneCountInString(s) == len(s) || e.Encode(s) != s
}

// Encode converts UTF-8 to a single-byte encoding. It returns any other text,
// and text that the encoding has no characters for, unchanged.
func (e Encoding) Encode(s string) string {
	if table := encodings[e].table; table != nil && utf8.ValidString(s) {
		if converted, err := table.NewEncoder().String(s); err == nil {
			return converted
		}
	}
	return s
}

// Decode converts text in a single-byte encoding to UTF-8, and returns any
// other text unchanged.
func (e Encoding) Decode(s string) string {
	if table := encodings[e].table; table != nil {
		s, _ = table.NewDecoder().String(s)
	}
	return s
}
