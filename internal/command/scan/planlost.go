package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/readstream"
	"github.com/pgahead/pgahead/wal"
)

// afterCommit returns a view of the cluster in which the loss has been committed.
func (p *Plan) afterCommit() *Cluster {
	after := *p.cluster
	after.alsoCommitted = p.own
	return &after
}

// findNewTable is for a name that nothing had before the transaction. It leaves a plan
// with no parts if the transaction made that table.
func (p *Plan) findNewTable(ctx context.Context, absent error) error {
	after, err := p.afterCommit().catalogs().Open(ctx, p.catalog.Database)
	if err != nil {
		return absent
	}
	xid := p.request.Loss.Commit.XID
	if p.table, _ = after.Lookup(p.request.Table); p.table == nil || len(p.catalog.Damage) > 0 {
		return absent
	} else if old := p.catalog.Relations[p.table.OID]; old != nil {
		return fmt.Errorf("transaction %d gave %s that name: use the one that it had before, %s", xid, p.name(p.table), p.name(old))
	}
	p.cluster.options.Warn("transaction %d made %s itself, so it took no rows from it", xid, p.name(p.table))
	p.catalog, p.request.Index = after, ""
	return p.findColumns(ctx)
}

// classChanges is what a transaction does to pg_class.
type classChanges struct {
	survivors map[catalog.OID]bool
	// written has the files in each version of a row that it wrote.
	written map[catalog.OID][]wal.Relation
}

// findFates works out which parts the transaction empties as a whole.
func (p *Plan) findFates(ctx context.Context) error {
	if p.request.Loss == nil {
		return nil
	}
	databases, damage, err := p.afterCommit().catalogs().Databases(ctx)
	if err := errors.Join(append(damage, err)...); err != nil {
		return err
	}
	var changes classChanges
	if slices.ContainsFunc(databases, func(db catalog.Database) bool { return db.OID == p.catalog.Database.OID }) {
		if changes, err = p.readClassChanges(ctx); err != nil {
			return fmt.Errorf("cannot tell what the transaction dropped or truncated: %w", err)
		}
	}
	for _, part := range p.parts {
		if part.indexRow.picks = nil; !changes.survivors[part.rel.OID] {
			part.emptied = true
		} else if err := p.followFiles(part, changes); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) readClassChanges(ctx context.Context) (classChanges, error) {
	changes := classChanges{map[catalog.OID]bool{}, map[catalog.OID][]wal.Relation{}}
	class, db := p.catalog.Relations[catalog.ClassOID], &p.catalog.Database
	if class == nil || len(p.catalog.Damage) > 0 {
		return changes, p.catalog.Damage.Explain(errors.New("the system catalogs are not whole"))
	}
	heap, err := p.cluster.openMain(p.name(class), class)
	if err != nil {
		return changes, err
	}
	defer heap.close()
	stream := readstream.New(ctx, heap.file, readstream.Range(0, heap.blocks), readstream.Options{Expect: readstream.Everything})
	defer stream.Close()
	layout, values, after := catalog.Layout(class.Columns), make([][]byte, len(class.Columns)), p.afterCommit().newOutcomes(ctx)
	number := func(column string) wal.OID {
		if i := class.Find(column); i >= 0 && len(values[i]) == 4 {
			return wal.OID(le.Uint32(values[i]))
		}
		return 0
	}
	heap.alsoVisit = func(t tuple.Heap) bool { return p.own[t.Inserter()] }
	return changes, heap.walk(stream, after, func(id tuple.ID, t tuple.Heap) error {
		survives, err := t.Visible(after)
		if err = cmp.Or(err, t.Split(values, layout)); err != nil {
			return heap.damage(id, err)
		}
		oid, files := number("oid"), wal.Relation{Tablespace: cmp.Or(number("reltablespace"), db.Tablespace), Database: db.OID, File: number("relfilenode")}
		if changes.survivors[oid] = changes.survivors[oid] || survives; p.own[t.Inserter()] && files.File != 0 {
			changes.written[oid] = append(changes.written[oid], files)
		}
		return nil
	}, func(err error) error { return err })
}

// followFiles goes through the files that the transaction gives a part, in order. A
// rewrite fills a transient table, whose OID is the file's number. SET TABLESPACE makes
// a copy elsewhere. Any other new file is that of a TRUNCATE.
func (p *Plan) followFiles(part *part, changes classChanges) error {
	loss, last := p.request.Loss, part.rel.Files
	files := slices.DeleteFunc(changes.written[part.rel.OID], func(f wal.Relation) bool { return f.File == last.File })
	slices.SortFunc(files, func(a, b wal.Relation) int { return int(int32(a.File - b.File)) })
	var unknown string
	for _, f := range slices.Compact(files) {
		made, copied := loss.Trail.made[f], changes.written[f.File] != nil || f.Tablespace != last.Tablespace
		switch last = f; {
		case !copied || made != nil && made.emptied:
			part.emptied = true
			return nil
		case made == nil:
			unknown = "and what it did to the copy was not logged, or came before this backup"
		case made.changed:
			unknown = "and then deleted or updated rows of the copy, which cannot be traced to the old ones"
		}
	}
	xid := loss.Commit.XID
	whole := fmt.Sprintf("--target-xid %d --target-inclusive=false prints the whole table as it was", xid)
	if unknown != "" {
		return fmt.Errorf("transaction %d rewrote %s, %s: in place of --lost-by, %s", xid, p.name(part.rel), unknown, whole)
	} else if len(files) > 0 {
		p.cluster.options.Warn("transaction %d rewrote %s, which does not count as a loss; if that changed values, %s", xid, p.name(part.rel), whole)
	}
	return nil
}
