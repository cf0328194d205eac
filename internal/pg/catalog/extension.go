package catalog

import (
	"context"
	"path"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/toast"
	"github.com/pgahead/pgahead/internal/pg/tuple"
)

const internalLanguage, cLanguage OID = 12, 13

// routine is the compiled code behind a function. The server's own has no library.
type routine struct{ library, symbol string }

// outputKinds has the output functions of the extensions' types that can be printed.
// Names would not do: a type can be renamed, and anybody can call theirs "vector".
var outputKinds = map[routine]datum.Kind{
	{"", "textout"}:          datum.Text, // citext
	{"hstore", "hstore_out"}: datum.Hstore,
	{"ltree", "ltree_out"}:   datum.LTree, {"ltree", "lquery_out"}: datum.LQuery, {"ltree", "ltxtq_out"}: datum.LTxtQuery,
	{"vector", "vector_out"}: datum.FloatVector, {"vector", "halfvec_out"}: datum.HalfVector, {"vector", "sparsevec_out"}: datum.SparseVector,
	{"postgis-3", "LWGEOM_out"}: datum.Geometry, {"postgis-3", "geography_out"}: datum.Geometry,
}

// extensionKind recognises a base type that is not built in.
func (c *Catalog) extensionKind(ctx context.Context, t *typeRow) (datum.Kind, error) {
	if c.outputs == nil && t.output >= firstUserOID {
		outputs := map[OID]datum.Kind{}
		err := c.each(ctx, pgProc, func(r *row) {
			if kind := outputKinds[r.routine()]; kind != 0 && r.oid("oid") >= firstUserOID {
				outputs[r.oid("oid")] = kind
			}
		})
		if err != nil {
			return 0, err
		}
		c.outputs = outputs
	}
	if c.outputs[t.output] == 0 || t.storage.Len != tuple.Varlena {
		return 0, &UnsupportedTypeError{t.name}
	}
	return c.outputs[t.output], nil
}

// routine reads a row of pg_proc. A library loses its directory, and all from its first dot.
func (r *row) routine() routine {
	switch r.oid("prolang") {
	case internalLanguage:
		return routine{"", r.short("prosrc")}
	case cLanguage:
		if library, _, _ := strings.Cut(path.Base(r.short("probin")), "."); library != "" {
			return routine{library, r.short("prosrc")}
		}
	}
	return routine{}
}

// short reads a string, or "" if it is null or so long that it was compressed or moved.
func (r *row) short(column string) string {
	if toast.Size(r.stored(column)) == 0 {
		return ""
	}
	text, _ := toast.Plain(r.stored(column))
	return string(text)
}
