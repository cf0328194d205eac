// Package transactions lists what each committed transaction did to which table, from
// WAL and under the names of that moment. It changes nothing.
//
// Records name files, so rows are counted by transaction id and file. Beside that, the
// pages of pg_class, pg_namespace, pg_inherits and pg_database are replayed in memory,
// which shows each change to them as a whole old and new row. A commit merges both kinds
// of step, of the transaction and its surviving subtransactions, and takes them in order
// through the committed names:
//
//	record -+-> rows counted by file ------+
//	        |                              +-> commit -> names -> Transaction
//	        +-> catalog pages -> edits ----+
//
// The names to start from come from a backup's end (repository.go), or from a data
// directory, whose later changes a first pass through the WAL undoes (directory.go).
//
// Memory holds those catalogs and the open transactions, whatever the WAL's length.
package transactions

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Transaction is a committed top-level transaction.
type Transaction struct {
	XID  wal.XID   `json:"xid"`
	Time time.Time `json:"time"`
	LSN  wal.LSN   `json:"lsn"` // of its commit
	// Incomplete says that the WAL which was read may not show all that it did.
	Incomplete bool      `json:"incomplete,omitempty"`
	Changes    []*Change `json:"changes"`
}

// Change is what a transaction did to one table.
type Change struct {
	Database string `json:"database"`
	Table    string `json:"table"`
	// Unnamed says that Table is a file's number, or * for all of a database.
	Unnamed   bool  `json:"unnamed,omitempty"`
	Inserted  int64 `json:"inserted"`
	Updated   int64 `json:"updated"`
	Deleted   int64 `json:"deleted"`
	Truncated bool  `json:"truncated"`
	Dropped   bool  `json:"dropped"`

	// Lookup is the name under which the lost rows are found just before the transaction:
	// the table's, or that of the parent which the query names. It is "" if there is none.
	Lookup string `json:"-"`
	// Wanted says that the query asks for this table, or that it may.
	Wanted bool `json:"-"`
}

// Query chooses transactions. A zero field allows any.
type Query struct {
	// These bound the commit, and are inclusive.
	Since, Until time.Time
	Start, End   wal.LSN

	Database string
	Table    TableName
	// MinRows counts the rows of the wanted tables. A truncation or a drop is enough.
	MinRows int

	Emit func(*Transaction) error
	Warn func(message string)
}

// TableName is a table's name, and perhaps its schema's.
type TableName struct{ Schema, Name string }

// ParseTableName reads a name as SQL does.
func ParseTableName(text string) (TableName, error) {
	switch parts, err := catalog.SplitNames(text, '.'); {
	case err != nil:
		return TableName{}, err
	case len(parts) == 1:
		return TableName{Name: parts[0]}, nil
	case len(parts) == 2:
		return TableName{parts[0], parts[1]}, nil
	}
	return TableName{}, errors.New("it has too many parts: write TABLE or SCHEMA.TABLE")
}

func (n TableName) String() string {
	if n.Schema == "" {
		return catalog.QuoteName(n.Name)
	}
	return catalog.QuoteName(n.Schema) + "." + catalog.QuoteName(n.Name)
}

// Summary says how much was looked at.
type Summary struct {
	Listed, Unnamed         int // transactions, and those of them with an unnamed change
	Start, End              wal.LSN
	FirstCommit, LastCommit time.Time
}

// clockSlack is how far reading goes past Until: commits are not logged quite in the order of their times.
const clockSlack = 5 * time.Second

var (
	errEnough  = errors.New("no later transaction is wanted")
	errTooLate = errors.New("a wanted transaction began before the WAL that was read")
)

// listing is a query's progress. It outlasts a reading that has to start again earlier.
type listing struct {
	Query
	Summary
	canGoBack bool    // earlier WAL is left to try
	tooLateAt wal.LSN // where a reading last turned back
	done      wal.LSN // commits before this have been dealt with

	foundDatabase, foundTable, unlogged bool
	minimal                             bool     // wal_level is, or has been
	unseen                              []string // the first few incomplete transactions that were left out
	unseenCount                         int
}

func (l *listing) covers(at time.Time, lsn wal.LSN) bool {
	return lsn >= max(l.done, l.Query.Start) && !at.Before(l.Since) && (l.Until.IsZero() || !at.After(l.Until))
}

// offer emits a transaction if the query asks for it.
func (l *listing) offer(t *Transaction) error {
	if !l.covers(t.Time, t.LSN) {
		return nil
	} else if t.Incomplete && l.canGoBack {
		return errTooLate
	}
	l.done = t.LSN + 1
	var rows int64
	touches, unbounded := false, t.Incomplete
	for _, c := range t.Changes {
		if c.Wanted {
			rows, touches, unbounded = rows+c.Inserted+c.Updated+c.Deleted, true, unbounded || c.Truncated || c.Dropped
		}
	}
	if choosy := l.Table.Name != "" || l.Database != "" || l.MinRows > 0; choosy && !touches {
		if t.Incomplete {
			if l.unseenCount++; l.unseenCount <= 10 {
				l.unseen = append(l.unseen, fmt.Sprint(t.XID))
			}
		}
		return nil
	} else if rows < int64(l.MinRows) && !unbounded {
		return nil
	}
	if l.Listed++; slices.ContainsFunc(t.Changes, func(c *Change) bool { return c.Unnamed }) {
		l.Unnamed++
	}
	return l.Emit(t)
}

// reachesBefore reports whether the query names a bound that lies before a point.
func (q *Query) reachesBefore(at time.Time, lsn wal.LSN) bool {
	earliest, lowest := cmp.Or(q.Since, q.Until), cmp.Or(q.Start, q.End)
	return !earliest.IsZero() && earliest.Before(at) || lowest != 0 && lowest < lsn
}

// finish says what an empty or short list must not be taken to mean.
func (l *listing) finish(err error) (Summary, error) {
	if l.unseenCount > 0 {
		l.Warn(fmt.Sprintf("the WAL from %s on may not show all changes of some transactions that are not listed (%d in all): %s",
			l.Summary.Start, l.unseenCount, strings.Join(l.unseen, ", ")))
	}
	if l.minimal {
		l.Warn("with wal_level = minimal the WAL lacks the rows that a transaction puts into a table which it has created, truncated or rewritten")
	}
	switch {
	case err != nil && !errors.Is(err, errEnough):
		return l.Summary, err
	case err == nil && l.Query.Start > l.Summary.End:
		return l.Summary, failure.Usage.Errorf("the WAL ends at %s, before the start %s", l.Summary.End, l.Query.Start)
	case l.Database != "" && !l.foundDatabase:
		return l.Summary, failure.Usage.Errorf("no database is known by the name %q from %s to %s: leave out --database to see the names", l.Database, l.Summary.Start, l.Summary.End)
	case l.Table.Name != "" && !l.foundTable:
		return l.Summary, failure.Usage.Errorf("no table is known by the name %s from %s to %s: leave out --table to see the names", l.Table, l.Summary.Start, l.Summary.End)
	case l.unlogged:
		l.Warn(fmt.Sprintf("%s is or was unlogged, and the WAL has nothing on the rows of such a table", l.Table))
	}
	return l.Summary, nil
}

// asksFor reports whether a relation has the name that the query gives.
func (l *listing) asksFor(db *database, r *row) bool {
	schema, known := db.schemas[r.Schema]
	return l.Table.Name != "" && r.Name == db.encoding.StoredName(l.Table.Name) &&
		(l.Table.Schema == "" || known && schema == db.encoding.StoredName(l.Table.Schema))
}

func (l *listing) allows(db *database) bool {
	return l.Database == "" || db.name == "" || db.name == l.Database
}

// noteTable and noteDatabase record that the names which the query gives have existed.
func (l *listing) noteTable(db *database, r *row) {
	if isTable(r) && l.allows(db) && l.asksFor(db, r) {
		l.foundTable, l.unlogged = true, l.unlogged || r.Unlogged
	}
}

func (l *listing) noteDatabase(db *database) {
	if l.foundDatabase = l.foundDatabase || db.name == l.Database; l.Table.Name != "" {
		for _, r := range db.relations {
			l.noteTable(db, r)
		}
	}
}
