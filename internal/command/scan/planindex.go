package scan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datum"
)

// sortKey is a key column whose values can be compared without a server.
type sortKey struct {
	catalog.Key
	typ *datum.Type
}

func (p *Plan) findIndex(ctx context.Context) error {
	r := &p.request
	if r.Index == "" {
		if r.From != nil || r.To != nil || r.Backward {
			return errors.New("--from, --to and --desc need --index")
		}
		return nil
	}
	index, err := p.namedIndex()
	if err != nil {
		return err
	}
	keys, err := p.parseRange(ctx, index)
	if err != nil {
		return err
	}
	if len(p.parts) > 1 {
		for i := range index.Index.Keys {
			key, err := p.sortKey(ctx, index, i)
			if err != nil {
				return fmt.Errorf("the partitions cannot be merged in the order of index %s: %w; scan each by its own name and index", p.quote(index.Name), err)
			}
			p.keys = append(p.keys, key)
		}
	}
	own := map[*catalog.Relation]*catalog.Relation{}
	for _, rel := range p.catalog.Family(ctx, index) {
		if rel.Index != nil {
			own[rel.Index.Table] = rel
		}
	}
	for _, part := range p.parts {
		if part.indexRel = own[part.rel]; part.indexRel == nil {
			return fmt.Errorf("index %s does not cover %s: scan that by its own name, or scan without --index", p.quote(index.Name), p.name(part.rel))
		}
		if err := p.checkAlike(ctx, index, part.indexRel, keys); err != nil {
			return fmt.Errorf("index %s of %s cannot be read as a part of index %s: %w; scan that partition by its own name and index, or scan without --index",
				p.quote(part.indexRel.Name), p.name(part.rel), p.quote(index.Name), err)
		}
		part.route(index.Index.Keys[0], keys)
		part.indexRow = shape{catalog.Layout(part.indexRel.Columns), p.indexPicks(part)}
	}
	if index.Index.Partial {
		p.cluster.options.Warn("index %s is partial: only the rows that meet its WHERE clause are read", p.quote(index.Name))
	}
	return nil
}

// checkAlike says why a partition's index cannot be read in its parent's order.
// The server attaches one whatever its directions and its places for nulls, and
// with any operator class of the same family.
func (p *Plan) checkAlike(ctx context.Context, parent, own *catalog.Relation, bounds keyRange) error {
	want, have := parent.Index.Keys, own.Index.Keys
	if !own.Index.Valid {
		return errors.New("it is invalid and may lack rows")
	} else if own.Method != parent.Method || own.Index.Partial != parent.Index.Partial || len(have) != len(want) {
		return errors.New("it is defined differently")
	}
	reversed := have[0].Descending != want[0].Descending
	for i, key := range have {
		if i > 0 && (key.Descending != want[i].Descending != reversed || key.NullsFirst != want[i].NullsFirst != reversed) {
			return fmt.Errorf("column %s has another direction or another place for nulls", p.quote(own.Columns[i].Name))
		}
		compared := bounds.typ
		if i < len(p.keys) {
			compared = p.keys[i].typ
		} else if i > 0 || compared == nil {
			continue
		}
		if key.SameRule(want[i]) && own.Columns[i].Type == parent.Columns[i].Type {
			continue
		}
		if other, err := p.sortKey(ctx, own, i); err != nil {
			return err
		} else if other.typ.Kind != compared.Kind || other.typ.Storage.Len != compared.Storage.Len {
			return fmt.Errorf("column %s is ordered as type %s", p.quote(own.Columns[i].Name), p.quote(other.typ.Name))
		}
	}
	return nil
}

// route works out how to go through the part's index so that the first column
// comes in the wanted order. Nulls at the wrong end take a pass of their own.
func (p *part) route(want catalog.Key, keys keyRange) {
	keys.key, keys.column[0] = p.indexRel.Index.Keys[0], p.indexRel.Columns[0].Storage
	p.reversed = keys.key.Descending != want.Descending
	p.passes = []keyRange{keys}
	if keys.bounded() || keys.key.NullsFirst != want.NullsFirst == p.reversed {
		return
	}
	values, nulls := keys, keys
	values.only, nulls.only = onlyValues, onlyNulls
	if p.passes = []keyRange{values, nulls}; want.NullsFirst {
		slices.Reverse(p.passes)
	}
}

// namedIndex finds the request's index among the table's.
func (p *Plan) namedIndex() (*catalog.Relation, error) {
	name := p.catalog.StoredName(p.request.Index)
	i := slices.IndexFunc(p.table.Indexes, func(rel *catalog.Relation) bool { return rel.Name == name })
	if i < 0 {
		have := []string{}
		for _, rel := range p.table.Indexes {
			have = append(have, p.catalog.Database.Encoding.Decode(rel.Name))
		}
		if len(have) == 0 {
			have = append(have, "none")
		}
		return nil, p.catalog.Damage.Explain(fmt.Errorf("%s has no index %q; it has %s", p.name(p.table), p.request.Index, strings.Join(have, ", ")))
	}
	switch index := p.table.Indexes[i]; {
	case index.Method != catalog.BtreeMethod:
		return nil, fmt.Errorf("index %s is not a B-tree, so it has no order to follow: choose another, or scan without --index", p.quote(name))
	case !index.Index.Valid:
		return nil, fmt.Errorf("index %s is invalid and may lack rows: choose another, or scan without --index", p.quote(name))
	default:
		return index, nil
	}
}

// sortKey describes an index's key column, or says why its order is the server's secret.
func (p *Plan) sortKey(ctx context.Context, index *catalog.Relation, i int) (sortKey, error) {
	key, column := index.Index.Keys[i], &index.Columns[i]
	order, err := p.catalog.Order(ctx, key)
	if err != nil {
		return sortKey{}, err
	}
	typ, err := p.catalog.ColumnType(ctx, column)
	unsupported, ok := errors.AsType[*catalog.UnsupportedTypeError](err)
	var why string
	switch {
	case ok:
		why = "type " + p.quote(unsupported.Name)
	case err != nil:
		return sortKey{}, err
	case !typ.IsOrdered():
		why = "type " + p.quote(typ.Name)
	case !order.Standard:
		why = "operator class " + p.quote(order.Class)
	case !order.Collation.Bytewise:
		why = fmt.Sprintf("collation %q", order.Collation.Name)
	default:
		input, err := p.catalog.Type(ctx, order.Input)
		if err != nil || input.Kind == typ.Kind {
			return sortKey{key, typ}, err
		} else if input.IsOrdered() && input.Storage.Len == typ.Storage.Len {
			return sortKey{key, input}, nil
		}
		why = "operator class " + p.quote(order.Class)
	}
	return sortKey{}, fmt.Errorf("column %s has %s, whose order only a server knows", p.quote(column.Name), why)
}

func (p *Plan) parseRange(ctx context.Context, index *catalog.Relation) (keyRange, error) {
	r := &p.request
	if r.From == nil && r.To == nil {
		return keyRange{}, nil
	}
	key, err := p.sortKey(ctx, index, 0)
	if err != nil {
		return keyRange{}, fmt.Errorf("index %s cannot take a bound: %w; leave out --from and --to to read all of it", p.quote(index.Name), err)
	}
	keys := keyRange{typ: key.typ}
	if keys.from, err = p.parseBound(key.typ, r.From); err != nil {
		return keys, fmt.Errorf("--from: %w", err)
	}
	if keys.to, err = p.parseBound(key.typ, r.To); err != nil {
		return keys, fmt.Errorf("--to: %w", err)
	}
	return keys, nil
}

func (p *Plan) parseBound(typ *datum.Type, text *string) ([]byte, error) {
	if text == nil {
		return nil, nil
	}
	encoding := p.catalog.Database.Encoding
	if !encoding.Holds(*text) {
		return nil, fmt.Errorf("%q cannot be converted to the database's encoding, %v: give it in that encoding", *text, encoding)
	}
	return typ.Parse(encoding.Encode(*text))
}

// indexPicks finds the output's columns in a part's index, or returns nil.
func (p *Plan) indexPicks(part *part) []int {
	picks := []int{}
	for n, source := range part.heapRow.picks {
		i := slices.Index(part.indexRel.Index.Sources, source)
		if i < 0 {
			return nil
		}
		stored, original := &part.indexRel.Columns[i], &part.rel.Columns[source]
		same := stored.Type == original.Type && stored.Storage.Len == original.Storage.Len
		if !same && (stored.Type != catalog.CStringType || p.columns[n].typ.Kind != datum.Name) {
			return nil
		}
		picks = append(picks, i)
	}
	return picks
}
