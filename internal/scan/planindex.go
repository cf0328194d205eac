package scan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/tuple"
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
	own := map[*catalog.Relation]*catalog.Relation{}
	for _, rel := range p.catalog.Family(ctx, index) {
		if rel.Index != nil && rel.Index.Valid && rel.Method == catalog.BtreeMethod && len(rel.Columns) == len(index.Columns) {
			own[rel.Index.Table] = rel
		}
	}
	for _, part := range p.parts {
		if part.indexRel, part.keys = own[part.rel], keys; part.indexRel == nil {
			return fmt.Errorf("index %s does not cover %s: scan that by its own name, or scan without --index", p.quote(index.Name), p.name(part.rel))
		}
		part.indexRow = shape{catalog.Layout(part.indexRel.Columns), p.indexPicks(part)}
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
	if index.Index.Partial {
		p.cluster.options.Warn("index %s is partial: only the rows that meet its WHERE clause are read", p.quote(index.Name))
	}
	return nil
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
		return nil, fmt.Errorf("%s has no index %q; it has %s", p.name(p.table), p.request.Index, strings.Join(have, ", "))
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
		return sortKey{key, typ}, nil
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
	keys := keyRange{typ: key.typ, key: key.Key, column: [1]tuple.Column{index.Columns[0].Storage}}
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
