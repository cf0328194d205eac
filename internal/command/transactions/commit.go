package transactions

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

// commit takes one transaction's steps through the names.
type commit struct {
	*reading
	Transaction
	changes map[changeKey]*Change

	// A transaction works in one database, so these need only OIDs and file numbers.
	formerNames   map[wal.OID]string // "" for a table that it made
	formerParents map[wal.OID][]wal.OID
	newFiles      map[fileID]bool
	unexplained   map[fileID]bool // replaced by a truncation or a rewrite that was not seen
}

// changeKey has a table's OID, or else a file.
type changeKey struct {
	table wal.OID
	file  wal.Relation
}

// set makes the map if need be. Most transactions need none.
func set[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (r *reading) commit(rec *wal.Record, o *xact.Outcome, xids []wal.XID) *Transaction {
	c := &commit{reading: r, Transaction: Transaction{XID: o.XID, Time: o.Time, LSN: rec.LSN, Incomplete: r.isOlder(o.XID), Changes: []*Change{}}}
	var steps []*step
	for _, xid := range xids {
		if w := r.open[xid]; w != nil {
			steps, c.Incomplete = append(steps, w.steps...), c.Incomplete || w.blind
		}
	}
	slices.SortFunc(steps, func(a, b *step) int { return cmp.Compare(a.lsn, b.lsn) })
	for _, e := range c.netEdits(xids, steps) {
		c.Incomplete = true
		c.apply(e)
	}
	for _, s := range steps {
		switch {
		case s.edit != nil:
			c.apply(s.edit)
		case s.makesDatabase:
			r.loadDatabase(s.file, rec.Version)
		default:
			c.addRows(s)
		}
	}
	for _, s := range steps {
		if s.moves != nil && s.table != 0 {
			c.cancelArrivals(s, s.moves)
		}
	}
	for _, rel := range o.Dropped {
		c.dropFile(rel)
	}
	c.Changes = slices.DeleteFunc(c.Changes, func(c *Change) bool {
		return c.Inserted|c.Updated|c.Deleted == 0 && !c.Truncated && !c.Dropped
	})
	return &c.Transaction
}

// netEdits returns what the inherited versions show of changes that the steps may lack.
func (c *commit) netEdits(xids []wal.XID, steps []*step) (edits []*edit) {
	var versions []*version
	for _, xid := range xids {
		versions = append(versions, c.inherited[xid]...)
	}
	if versions == nil {
		return nil
	}
	own, followed := map[wal.XID]bool{}, map[wal.OID]bool{}
	for _, xid := range xids {
		own[xid] = true
	}
	for _, s := range steps {
		if s.edit != nil && !c.Incomplete {
			followed[cmp.Or(s.edit.new, s.edit.old).Catalog] = true
		}
	}
	byRow := map[[4]wal.OID]*edit{}
	for _, v := range versions {
		if followed[v.Catalog] || own[v.Inserter] == own[v.Deleter] {
			continue
		}
		key := [4]wal.OID{v.database, v.Catalog, v.OID, v.Parent}
		if byRow[key] == nil {
			byRow[key] = &edit{database: v.database, net: true}
			edits = append(edits, byRow[key])
		}
		if own[v.Inserter] {
			byRow[key].new = v
		} else {
			byRow[key].old = v
		}
	}
	// Relations come first, while a schema that goes with them still has its name.
	slices.SortStableFunc(edits, func(a, b *edit) int {
		return cmp.Compare(cmp.Or(a.new, a.old).Catalog, cmp.Or(b.new, b.old).Catalog)
	})
	return edits
}

func (c *commit) apply(e *edit) {
	v, db := cmp.Or(e.new, e.old), c.names.database(e.database)
	switch {
	case v.Catalog == catalog.ClassOID:
		c.applyToRelation(db, e)
	case v.Catalog == catalog.InheritsOID && e.new == nil:
		set(&c.formerParents, v.OID, append(c.formerParents[v.OID], v.Parent))
	case v.Catalog == catalog.DatabaseOID && (e.deletes || e.net && e.new == nil):
		c.dropDatabase(c.names.put(0, v.row))
	}
	switch {
	case e.new == nil:
		c.names.remove(e.database, v.row)
	case v.Catalog == catalog.ClassOID:
		c.list.noteTable(c.names.put(e.database, v.row), v.row)
	case v.Catalog == catalog.InheritsOID:
		c.names.put(e.database, v.row)
	default:
		if db = c.names.put(e.database, v.row); v.Catalog == catalog.DatabaseOID || v.Name == db.encoding.StoredName(c.list.Table.Schema) {
			c.list.noteDatabase(db)
		}
	}
}

// applyToRelation sees a change to pg_class before it is made.
func (c *commit) applyToRelation(db *database, e *edit) {
	oid := cmp.Or(e.new, e.old).OID
	if _, seen := c.formerNames[oid]; !seen {
		if set(&c.formerNames, oid, ""); e.old != nil {
			c.formerNames[oid] = db.nameOf(e.old.row)
		}
	}
	if e.old != nil && e.old.File != 0 && db.files[fileOf(e.old.row)] == nil {
		db.files[fileOf(e.old.row)] = e.old.row
	}
	newFile := e.new != nil && (e.old == nil || fileOf(e.old.row) != fileOf(e.new.row))
	if newFile {
		set(&c.newFiles, fileOf(e.new.row), true)
	}
	switch {
	case e.old == nil || !isTable(e.old.row):
	case e.deletes || e.net && e.new == nil && e.old.File == 0:
		c.change(db, e.old.row).Dropped = true
	case e.new == nil || newFile && e.net:
		set(&c.unexplained, fileOf(e.old.row), true)
	// A rewrite's file has belonged to another relation, and SET TABLESPACE puts it elsewhere.
	case newFile && db.files[fileOf(e.new.row)] == nil && e.new.Tablespace == e.old.Tablespace:
		c.change(db, e.old.row).Truncated = true
	}
}

func (c *commit) dropDatabase(db *database) {
	for _, oid := range slices.Sorted(maps.Keys(db.relations)) {
		if r := db.relations[oid]; isTable(r) {
			c.change(db, r).Dropped = true
		}
	}
	if !db.whole {
		c.Changes = append(c.Changes, &Change{Database: db.String(), Table: "*", Unnamed: true, Dropped: true, Wanted: c.list.allows(db)})
	}
}

func (c *commit) addRows(s *step) {
	db := c.names.database(s.file.Database)
	var change *Change
	switch r := db.owner(s.file); {
	case db.isSystemFile(s.file), r != nil && !isTable(r):
		return
	case s.empties && !c.newFiles[db.fileID(s.file)]:
		return // by vacuum; TRUNCATE cuts a file in place only if its own transaction made it
	case r == nil:
		change = c.unnamed(db, s.file)
	default:
		change, s.table = c.change(db, r), r.OID
	}
	change.Inserted += s.inserted
	change.Updated += s.updated
	change.Deleted += s.deleted
	change.Truncated = change.Truncated || s.empties
}

// dropFile shows a file that goes with the commit, unless the catalogs have said why.
func (c *commit) dropFile(rel wal.Relation) {
	db := c.names.database(rel.Database)
	switch id := db.fileID(rel); {
	case db.isSystemFile(rel):
	case db.files[id] == nil || c.unexplained[id]:
		c.unnamed(db, rel).Dropped = true
		fallthrough
	default:
		delete(db.files, id)
	}
}

func (c *commit) add(key changeKey, change *Change) *Change {
	set(&c.changes, key, change)
	c.Changes = append(c.Changes, change)
	return change
}

func (c *commit) unnamed(db *database, rel wal.Relation) *Change {
	if change := c.changes[changeKey{file: rel}]; change != nil {
		return change
	}
	return c.add(changeKey{file: rel}, &Change{Database: db.String(), Table: rel.String(), Unnamed: true, Wanted: c.list.allows(db)})
}

// change returns a table's entry, which has the name that the table had at its first change.
func (c *commit) change(db *database, r *row) *Change {
	key := changeKey{table: r.OID}
	if change := c.changes[key]; change != nil {
		return change
	}
	change := &Change{Database: db.String(), Table: db.nameOf(r), Lookup: c.formerName(db, r), Wanted: c.list.Table.Name == ""}
	if change.Table == "" {
		change.Table = wal.Relation{Tablespace: cmp.Or(r.Tablespace, c.classTablespace(db)), Database: db.oid, File: r.File}.String()
		change.Unnamed = true
		change.Wanted = change.Wanted || r.Name == db.encoding.StoredName(c.list.Table.Name)
	}
	if !change.Wanted {
		for _, oid := range db.lineage(r.OID, c.formerParents) {
			if member := cmp.Or(db.relations[oid], r); c.list.asksFor(db, member) {
				if change.Wanted = true; member.Kind == catalog.PartitionedTable {
					change.Lookup = c.formerName(db, member)
				}
			}
		}
	}
	change.Wanted = change.Wanted && c.list.allows(db)
	return c.add(key, change)
}

// classTablespace finds a database's own tablespace without pg_database: pg_class is there.
func (c *commit) classTablespace(db *database) wal.OID {
	if db.tablespace == 0 {
		for rel, f := range c.files {
			if rel.Database == db.oid && f.catalog == catalog.ClassOID {
				return rel.Tablespace
			}
		}
	}
	return db.tablespace
}

func (c *commit) formerName(db *database, r *row) string {
	if name, changed := c.formerNames[r.OID]; changed {
		return name
	}
	return db.nameOf(r)
}
