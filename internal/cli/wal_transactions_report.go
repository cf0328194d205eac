package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"github.com/pgahead/pgahead/internal/command/transactions"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/wal"
)

// transactionPrinter prints the list, and remembers the greatest loss in it.
type transactionPrinter struct {
	*app
	out *bufio.Writer

	loser wal.XID
	loss  *transactions.Change
}

// lossOf ranks a drop or a truncation above deleted rows, and those above updated ones.
func lossOf(c *transactions.Change) float64 {
	switch {
	case c == nil || !c.Wanted || c.Lookup == "":
		return 0
	case c.Dropped || c.Truncated:
		return math.Inf(1)
	case c.Deleted > 0:
		return float64(c.Deleted)
	}
	return float64(c.Updated) / float64(c.Updated+1)
}

func (p *transactionPrinter) print(t *transactions.Transaction) error {
	for _, c := range t.Changes {
		if loss := lossOf(c); loss > 0 && loss >= lossOf(p.loss) {
			p.loser, p.loss = t.XID, c
		}
	}
	if p.json {
		encoder := json.NewEncoder(p.out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(t)
	}
	var parts []string
	for _, c := range t.Changes {
		parts = append(parts, describeChange(c))
	}
	if t.Incomplete {
		parts = append(parts, "INCOMPLETE: the WAL that was read may not show all of it")
	} else if parts == nil {
		parts = []string{"no rows changed"}
	}
	_, err := fmt.Fprintf(p.out, "%s  xid %d  %s  %s\n", t.Time.Local().Format("2006-01-02 15:04:05.000000-07:00"), t.XID, t.LSN, strings.Join(parts, "; "))
	return err
}

func describeChange(c *transactions.Change) string {
	var did []string
	for i, n := range []int64{c.Inserted, c.Updated, c.Deleted} {
		if n != 0 {
			did = append(did, units.Number(n)+" "+[]string{"inserted", "updated", "deleted"}[i])
		}
	}
	if c.Truncated {
		did = append(did, "truncated")
	}
	if c.Dropped {
		did = append(did, "dropped")
	}
	table := quote.Printable(c.Table)
	if c.Unnamed {
		table = "file " + table
	}
	return fmt.Sprintf("%s %s: %s", quote.Printable(c.Database), table, strings.Join(did, ", "))
}

// conclude says how far the list goes, and what to run next.
func (p *transactionPrinter) conclude(s transactions.Summary, source []string) {
	_ = p.out.Flush() // the caller's flush returns the error
	last := "which has no commit"
	if !s.LastCommit.IsZero() {
		const layout = "2006-01-02 15:04:05-07:00"
		last = "whose commits go from " + s.FirstCommit.Local().Format(layout) + " to " + s.LastCommit.Local().Format(layout)
	}
	p.notef("listed %s from the WAL between %s and %s, %s", units.Count(s.Listed, "transaction"), s.Start, s.End, last)
	c := p.loss
	if c == nil {
		return
	}
	words := append(append([]string{"pgahead", "scan"}, source...), "-d", c.Database, c.Lookup, "--lost-by", fmt.Sprint(p.loser))
	if lossOf(c) < 1 {
		words = append(words, "--lost", "updated")
	}
	for i, word := range words {
		if words[i] = quote.Shell(word); quote.Printable(word) != word {
			words[i] = "NAME" // it would drive the terminal
		}
	}
	advice := fmt.Sprintf("To print the rows that transaction %d took away, run:\n  %s", p.loser, strings.Join(words, " "))
	if p.json {
		p.notef("%s", advice)
	} else {
		fmt.Fprintf(p.out, "\n%s\n", advice)
	}
}

// sourceWords returns the flags that lead scan to the same backups and WAL.
func (f *transactionFlags) sourceWords(args []string) (words []string) {
	b := &f.backup
	if !b.given() {
		return []string{"--repo", "BACKUP", "--archive", args[0]}
	}
	acceptEnd := ""
	if b.replay.AcceptEnd != 0 {
		acceptEnd = b.replay.AcceptEnd.String()
	}
	for _, flag := range [][2]string{
		{"--repo", b.location}, {"--stanza", b.stanza}, {"--archive", b.replay.Archive},
		{"--restore-command", conf.Mask(b.replay.RestoreCommand)}, {"--target-timeline", b.replay.Timeline}, {"--accept-end", acceptEnd},
	} {
		if flag[1] != "" {
			words = append(words, flag[:]...)
		}
	}
	return words
}
