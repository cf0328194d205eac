package transactions

import (
	"slices"

	"github.com/pgahead/pgahead/wal"
)

// An update that takes a row to another partition is logged as a marked deletion and a
// plain insertion. TOAST and triggers may insert elsewhere in between, and only the commit
// knows which file is whose. So the files that follow each such deletion are kept as a
// path in a tree, which counts the rows that took the same path.

// maxDetour is the length of a path.
const maxDetour = 8

// trail is a node of that tree. The root is the step that the rows left.
type trail struct {
	parent *trail
	step   *step
	rows   int64
	next   map[*step]*trail
}

// follow returns the path after an insertion, or nil once that is too long.
func (t *trail) follow(s *step) *trail {
	length := 0
	for on := t; on.parent != nil; on, length = on.parent, length+1 {
		if on.step == s {
			return t
		}
	}
	if length == maxDetour {
		return nil
	}
	if t.next[s] == nil {
		set(&t.next, s, &trail{parent: t, step: s})
	}
	t.next[s].rows++
	return t.next[s]
}

// cancelArrivals takes back the first insertion on each path into a relative of the
// partition that the rows left: they count as updated there.
func (c *commit) cancelArrivals(from *step, t *trail) {
	db := c.names.database(from.file.Database)
	family := db.lineage(from.table, c.formerParents)
	for to, next := range t.next {
		change := c.changes[changeKey{table: to.table}]
		if change != nil && to.table != 0 && slices.ContainsFunc(db.lineage(to.table, c.formerParents), func(oid wal.OID) bool { return slices.Contains(family, oid) }) {
			change.Inserted -= next.rows
		} else {
			c.cancelArrivals(from, next)
		}
	}
}
