package catalog

import (
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// keywords has the words that a server quotes when they are names, with the first version that does.
var keywords = byWord(map[wal.Version]string{
	15: `all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both
		case cast char character check coalesce collate collation column concurrently constraint create cross
		current_catalog current_date current_role current_schema current_time current_timestamp current_user
		dec decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign
		freeze from full grant greatest group grouping having ilike in initially inner inout int integer intersect
		interval into is isnull join lateral leading least left like limit localtime localtimestamp national natural
		nchar none normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay
		placing position precision primary real references returning right row select session_user setof similar
		smallint some substring symmetric table tablesample then time timestamp to trailing treat trim true union
		unique user using values varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement
		xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable`,
	16: "json_array json_arrayagg json_object json_objectagg system_user",
	17: "json json_exists json_query json_scalar json_serialize json_table json_value merge_action",
})

func byWord(lists map[wal.Version]string) map[string]wal.Version {
	since := map[string]wal.Version{}
	for version, list := range lists {
		for word := range strings.FieldsSeq(list) {
			since[word] = version
		}
	}
	return since
}

var (
	plainIdentifier = lazyre.New(`^[a-z_][a-z0-9_]*$`)
	plainGrantee    = lazyre.New(`^\w+$`)
)

// identifier writes a name as the server's quote_ident does.
func (c *Catalog) identifier(name string) string {
	since, keyword := keywords[name]
	return quoteUnless(plainIdentifier.MatchString(name) && (!keyword || c.source.Dir.Control.Version < since), name)
}

func quoteUnless(plain bool, name string) string {
	if plain {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}
