package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/copyfmt"
	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/page"
)

// Request says what to export.
type Request struct {
	Database string
	Table    string // as SQL writes it
	// Inherited adds the rows of the tables that inherit from Table. Partitions
	// are always read.
	Inherited bool
	// Columns is names with commas between them, as SQL writes them. The
	// default is COPY's: all that are not generated.
	Columns string

	Index    string  // the plain name of a B-tree of Table; "" reads the table in stored order
	From, To *string // inclusive bounds on the index's first column
	Backward bool

	// Loss, if set, keeps only the rows that a transaction took away.
	Loss *Loss

	Limit  *int64
	Count  bool // count the rows and write nothing
	Format copyfmt.Format
	Header bool

	// Skip, if set, is told of each damaged page or row, which is then left
	// out. Otherwise damage ends the run. Calls do not overlap.
	Skip func(*DamageError)
	// Progress, if set, is told how many bytes of the table have been read, and
	// of how many if that is known.
	Progress func(done, total int64)
}

// Plan is a Request that can be carried out.
type Plan struct {
	cluster *Cluster
	catalog *catalog.Catalog
	request Request
	table   *catalog.Relation
	columns []column
	parts   []*part
	keys    []sortKey         // by which the partitions' indexes are merged
	own     map[page.XID]bool // the transactions of a Loss
	lacking int64             // parts that are left out, or may be
}

// column is a column of the output.
type column struct {
	name   string
	typ    *datum.Type
	framed bool // its text may need escaping
}

// part is one of the relations with storage that a plan reads.
type part struct {
	rel      *catalog.Relation
	heapRow  shape
	indexRel *catalog.Relation
	indexRow shape      // picks is nil unless the index has every column
	passes   []keyRange // through the index, in the order of a forward scan
	emptied  bool       // a Loss has truncated or dropped it
	reversed bool       // the index runs against the one that was asked for

	// Open during a run.
	heap, toast, toastIndex, index, visibility *fork
	base                                       int64 // the sum of the earlier parts' blocks
	toastLost                                  error // why the TOAST table could not be opened
}

// shape says how a tuple is stored, and where the output's columns are in it.
type shape struct {
	layout []tuple.Column
	picks  []int
}

// Prepare resolves a request. It has written nothing when it fails.
func (c *Cluster) Prepare(ctx context.Context, request Request) (*Plan, error) {
	db, err := c.database(ctx, request.Database)
	if err != nil {
		return nil, err
	}
	p := &Plan{cluster: c, request: request}
	if request.Loss == nil {
		p.catalog, err = c.catalogs().OpenFor(ctx, db, request.Table)
	} else {
		p.catalog, err = c.catalogs().Open(ctx, db)
	}
	if err != nil {
		return nil, err
	}
	defer func() { c.note(placeOf(db), p.catalog.Damage...) }()
	if request.Loss != nil {
		p.own = request.Loss.committed()
	}
	if p.table, err = lookup(p.catalog, request.Table); err != nil && request.Loss != nil {
		return p, p.findNewTable(ctx, err)
	} else if err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{p.findParts, p.findColumns, p.findIndex, p.findFates} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// name spells a relation for a message.
func (p *Plan) name(rel *catalog.Relation) string {
	return p.catalog.Database.Encoding.Decode(rel.String())
}

func (p *Plan) quote(name string) string {
	return p.catalog.Database.Encoding.Decode(catalog.QuoteName(name))
}

func (p *Plan) findParts(ctx context.Context) error {
	family, only := p.catalog.Family(ctx, p.table), p.table.Kind != catalog.PartitionedTable && !p.request.Inherited
	if only && p.table.Kind == catalog.Table && len(family) > 1 {
		p.cluster.options.Warn("like COPY, this leaves out the tables that inherit from %s; --inherited adds their rows", p.name(p.table))
		family = family[:1]
	}
	if p.table.Broken != nil {
		return p.catalog.Damage.Explain(fmt.Errorf("%s cannot be read: %w", p.name(p.table), p.table.Broken))
	}
	for _, rel := range family {
		if rel.LacksChildren != nil && !only {
			if err := p.goWithout(rel.LacksChildren); err != nil {
				return err
			}
		}
		if rel.Kind == catalog.PartitionedTable {
			continue
		}
		if lost := cmp.Or(rel.Broken, p.cluster.missingFile(rel)); lost != nil && rel != p.table {
			if err := p.goWithout(lost); err != nil {
				return err
			}
			continue
		} else if lost != nil && p.cluster.partial != nil {
			return fmt.Errorf("%w from the backup, and the WAL does not make it: name another with --backup", lost)
		}
		if why := unreadable(rel); why != "" && rel == p.table {
			return fmt.Errorf("%s %s", p.name(rel), why)
		} else if why != "" {
			return fmt.Errorf("%s, a part of %s, %s; scan the other parts by their own names", p.name(rel), p.name(p.table), why)
		}
		if rel.Unlogged && p.cluster.partial != nil {
			return fmt.Errorf("%s is unlogged, so neither a backup nor the WAL has its rows", p.name(rel))
		} else if rel.Unlogged && p.cluster.crashed {
			p.cluster.options.Warn("%s is unlogged, so the crash has emptied it", p.name(rel))
		}
		p.parts = append(p.parts, &part{rel: rel, heapRow: shape{layout: catalog.Layout(rel.Columns)}})
	}
	return nil
}

// goWithout accepts that a part of the table is lost, if damage is to be skipped.
func (p *Plan) goWithout(why error) error {
	if p.request.Skip == nil {
		return fmt.Errorf("%s may lack rows: %w; --skip-damaged reads the parts that are left", p.name(p.table), why)
	}
	p.cluster.options.Warn("%s may lack rows: %v", p.name(p.table), why)
	p.lacking++
	return nil
}

// unreadable says why a relation has no rows to export, or returns "".
func unreadable(rel *catalog.Relation) string {
	switch {
	case rel.IsIndex():
		return "is an index: name its table, and give the index to --index"
	case rel.Files.File == 0:
		return fmt.Sprintf("is a %v, which stores no rows here", rel.Kind)
	case rel.Temporary:
		return "is a temporary table, whose rows ended with its session"
	case !rel.Populated:
		return "is a materialized view that has not been populated"
	case rel.Kind != catalog.Sequence && rel.Method != catalog.HeapMethod:
		return "is stored by an extension's access method, which only that extension can read"
	}
	return ""
}

// wanted returns the columns of the table that the request names.
func (p *Plan) wanted() ([]catalog.Column, error) {
	all := slices.DeleteFunc(slices.Clone(p.table.Columns), func(c catalog.Column) bool { return c.Dropped })
	if p.request.Columns == "" {
		return slices.DeleteFunc(all, func(c catalog.Column) bool { return c.Generated }), nil
	}
	names, err := catalog.SplitNames(p.request.Columns, ',')
	if err != nil {
		return nil, fmt.Errorf("--columns: %w", err)
	}
	var wanted []catalog.Column
	for _, name := range names {
		i := p.table.Find(p.catalog.StoredName(name))
		if i < 0 {
			var have []string
			for _, c := range all {
				have = append(have, p.quote(c.Name))
			}
			return nil, fmt.Errorf("%s has no column %s; it has %s", p.name(p.table), catalog.QuoteName(name), strings.Join(have, ", "))
		}
		wanted = append(wanted, p.table.Columns[i])
	}
	return wanted, nil
}

func (p *Plan) findColumns(ctx context.Context) error {
	wanted, err := p.wanted()
	if err != nil || p.request.Count {
		return err
	}
	var problems, usable []string
	for _, c := range wanted {
		typ, why, err := p.printable(ctx, &c)
		if err != nil {
			return err
		} else if why != "" {
			problems = append(problems, fmt.Sprintf("column %s: %s", p.quote(c.Name), why))
		} else {
			usable = append(usable, p.quote(c.Name))
			p.columns = append(p.columns, column{c.Name, typ, p.request.Format.Frames(typ)})
		}
	}
	if len(problems) > 0 {
		return fmt.Errorf("%s: %s; %s; %s", p.name(p.table), strings.Join(problems, "; "), p.adviseRestore(), p.adviseColumns(ctx, usable))
	}
	return p.pickColumns(wanted)
}

// printable returns a column's type, or why its values cannot be printed.
func (p *Plan) printable(ctx context.Context, c *catalog.Column) (typ *datum.Type, why string, err error) {
	typ, err = p.catalog.ColumnType(ctx, c)
	if _, unsupported := errors.AsType[*catalog.UnsupportedTypeError](err); unsupported {
		return nil, err.Error(), nil
	} else if err == nil && c.Virtual {
		return nil, "it is computed when it is read, and not stored", nil
	}
	return typ, "", err
}

func (p *Plan) adviseRestore() string {
	return fmt.Sprintf("from a backup, pgahead restore -d %s --only %s makes a small cluster whose server can print every column",
		quote.Shell(p.request.Database), quote.Shell(p.name(p.table)))
}

// adviseColumns ends with flags that work: the usable columns among those that
// were asked for, or else among the table's.
func (p *Plan) adviseColumns(ctx context.Context, usable []string) string {
	if len(usable) == 0 {
		for _, c := range p.table.Columns {
			if c.Dropped {
				continue
			}
			if _, why, err := p.printable(ctx, &c); why == "" && err == nil {
				usable = append(usable, p.quote(c.Name))
			}
		}
	}
	if len(usable) == 0 {
		return "without a server no column of it can be printed, but you can count its rows with --count"
	}
	return "or choose other columns with --columns " + quote.Shell(strings.Join(usable, ","))
}

// pickColumns finds the columns in each part, where their order may differ.
func (p *Plan) pickColumns(wanted []catalog.Column) error {
	for _, part := range p.parts {
		for _, c := range wanted {
			i := part.rel.Find(c.Name)
			if i < 0 || part.rel.Columns[i].Type != c.Type || part.rel.Columns[i].Storage.Len != c.Storage.Len || part.rel.Columns[i].Virtual {
				return fmt.Errorf("%s does not store column %s as %s does", p.name(part.rel), p.quote(c.Name), p.name(p.table))
			}
			part.heapRow.picks = append(part.heapRow.picks, i)
		}
	}
	return nil
}
