package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// The types whose values are printed as names from the catalogs.
const (
	regproc       OID = 24
	aclitem       OID = 1033
	regprocedure  OID = 2202
	regoper       OID = 2203
	regoperator   OID = 2204
	regclass      OID = 2205
	regtype       OID = 2206
	regconfig     OID = 3734
	regdictionary OID = 3769
	regnamespace  OID = 4089
	regrole       OID = 4096
	regcollation  OID = 4191
	regdatabase   OID = 6490
)

// namingCatalog is a catalog of named objects, and the prefix of its columns' names.
type namingCatalog struct {
	oid    OID
	prefix string
}

// aliasCatalogs has the catalog in which each reg* type names a row.
var aliasCatalogs = map[OID]namingCatalog{
	regproc: {pgProc, "pro"}, regprocedure: {pgProc, "pro"}, regoper: {pgOperator, "opr"}, regoperator: {pgOperator, "opr"},
	regclass: {pgClass, "rel"}, regtype: {pgType, "typ"}, regcollation: {pgCollation, "coll"},
	regconfig: {pgTSConfig, "cfg"}, regdictionary: {pgTSDict, "dict"},
	regnamespace: {pgNamespace, "nsp"}, regrole: {pgAuthID, "rol"}, regdatabase: {pgDatabase, "dat"},
}

// searchPath is the default one, for a user who has no schema of their own name.
var searchPath = []string{"pg_catalog", "public"}

// sqlTypeNames has the types that are printed by their names in the SQL standard.
var sqlTypeNames = map[uint32]string{
	16: "boolean", 20: "bigint", 21: "smallint", 23: "integer", 114: "json", 700: "real", 701: "double precision",
	1042: "character", 1043: "character varying", 1560: "bit", 1562: "bit varying", 1186: "interval", 1700: "numeric",
	1083: "time without time zone", 1266: "time with time zone", 1114: "timestamp without time zone", 1184: "timestamp with time zone",
}

// object is a row of a naming catalog.
type object struct {
	oid, schema OID
	name        string
	arguments   []int // the types of a function's or operator's
	element     OID   // of an array type
	unusable    bool  // a collation for another encoding, which no search finds
}

// names has the text for each OID, as datum.Type.Labels does.
type names = map[uint32]string

// objects reads a whole catalog. With a row lost, any name might be printed wrongly.
func (c *Catalog) objects(ctx context.Context, from namingCatalog) (all []object, err error) {
	err = c.each(ctx, from.oid, func(r *row) {
		o := object{oid: r.oid("oid"), name: r.name(from.prefix + "name")}
		if from.inSchemas() {
			o.schema = r.oid(from.prefix + "namespace")
		}
		switch from.oid {
		case pgProc:
			o.arguments = r.vector("proargtypes", 4, max(r.int("pronargs"), 0))
		case pgOperator:
			o.arguments = []int{int(r.oid("oprleft")), int(r.oid("oprright"))}
		case pgType:
			if r.oid("typsubscript") == arraySubscripts && r.char("typstorage") != 'p' {
				o.element = r.oid("typelem")
			}
		case pgCollation:
			o.unusable = !c.Database.Encoding.suits(r.int("collencoding"), r.char("collprovider"))
		}
		all = append(all, o)
	})
	if err == nil && (c.lost[from.oid] || len(all) == 0) {
		err = damaged("some rows of %s cannot be read, and a column's values are names from it; --columns can leave that column out", catalogNames[from.oid])
	}
	return all, err
}

func (n namingCatalog) inSchemas() bool {
	return n.oid != pgNamespace && n.oid != pgAuthID && n.oid != pgDatabase
}

// suits reports whether a collation for an encoding, or with -1 for any, can be used with e.
func (e Encoding) suits(encoding int, provider byte) bool {
	withoutICU := []string{"SQL_ASCII", "EUC_JIS_2004", "MULE_INTERNAL", "LATIN10", "WIN874"}
	return Encoding(encoding) == e || encoding == -1 && (provider != 'i' || !slices.Contains(withoutICU, e.String()))
}

// plainNames spells the objects of a catalog that are in no schema.
func (c *Catalog) plainNames(ctx context.Context, alias OID, spell func(string) string) (names, error) {
	objects, err := c.objects(ctx, aliasCatalogs[alias])
	all := names{}
	for _, o := range objects {
		all[uint32(o.oid)] = spell(o.name)
	}
	return all, err
}

// granteeNames spells the roles as an aclitem does.
func (c *Catalog) granteeNames(ctx context.Context) (names, error) {
	return c.plainNames(ctx, regrole, func(name string) string { return quoteUnless(plainGrantee.MatchString(name), name) })
}

// aliasNames spells every object that a reg* type can name.
func (c *Catalog) aliasNames(ctx context.Context, alias OID) (all names, err error) {
	if aliasCatalogs[alias].inSchemas() {
		all, err = c.qualifiedNames(ctx, alias)
	} else {
		all, err = c.plainNames(ctx, alias, c.identifier)
	}
	if err != nil {
		return nil, err
	}
	if all[0] = "-"; alias == regoper || alias == regoperator {
		all[0] = "0"
	}
	return all, nil
}

// qualifiedNames gives a schema to each name that would not find its object without.
func (c *Catalog) qualifiedNames(ctx context.Context, alias OID) (names, error) {
	from, signed := aliasCatalogs[alias], alias == regprocedure || alias == regoperator
	schemas, err := c.plainNames(ctx, regnamespace, c.identifier)
	if err != nil {
		return nil, err
	}
	objects, err := c.objects(ctx, from)
	var types names
	if err == nil && signed {
		types, err = c.qualifiedNames(ctx, regtype)
	}
	if err != nil {
		return nil, err
	}
	all, found := names{}, search(objects, schemas)
	for _, o := range objects {
		name, matches := o.name, found[o.name]
		if from.oid != pgOperator {
			name = c.identifier(name)
		}
		if !slices.ContainsFunc(matches, func(m object) bool { return m.oid == o.oid }) || len(matches) > 1 && !signed {
			name = join(".", schemas[uint32(o.schema)], name)
		}
		if signed {
			name = withArguments(name, o.arguments, types)
		}
		all[uint32(o.oid)] = name
	}
	if alias == regtype {
		respellTypes(all, objects)
	}
	return all, nil
}

// search returns what the search path finds for each name. An object hides those in
// later schemas that have its name and arguments.
func search(objects []object, schemas names) map[string][]object {
	found := map[string][]object{}
	for _, schema := range searchPath {
		for _, o := range objects {
			if schemas[uint32(o.schema)] == schema && !o.unusable &&
				!slices.ContainsFunc(found[o.name], func(m object) bool { return slices.Equal(m.arguments, o.arguments) }) {
				found[o.name] = append(found[o.name], o)
			}
		}
	}
	return found
}

// join is strings.Join, but a part that is not known makes the whole unknown.
func join(separator string, parts ...string) string {
	if slices.Contains(parts, "") {
		return ""
	}
	return strings.Join(parts, separator)
}

func withArguments(name string, arguments []int, types names) string {
	if len(arguments) == 0 {
		return join("", name, "()")
	}
	list := make([]string, len(arguments))
	for i, oid := range arguments {
		if list[i] = types[uint32(oid)]; oid == 0 {
			list[i] = "NONE"
		}
	}
	return join("", name, "(", join(",", list...), ")")
}

func respellTypes(all names, types []object) {
	plain := names{}
	for oid, name := range all {
		plain[oid] = cmp.Or(sqlTypeNames[oid], name)
	}
	for _, t := range types {
		if all[uint32(t.oid)] = plain[uint32(t.oid)]; t.element != 0 {
			all[uint32(t.oid)] = join("", plain[uint32(t.element)], "[]")
		}
	}
}
