package cli

import (
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// addFilterFlags adds the flags with which dump and stats choose records.
func addFilterFlags(cmd *cobra.Command, f *waltool.Filter) {
	flags := cmd.Flags()
	flags.VarP(&value{kind: "names", parse: func(text string) error {
		for name := range strings.SplitSeq(text, ",") {
			r, err := waltool.ParseRmgr(strings.TrimSpace(name))
			if err != nil {
				return err
			}
			f.Rmgrs = append(f.Rmgrs, r)
		}
		return nil
	}}, "rmgr", "r", "only records of these resource managers, such as Heap,Btree")
	flags.Var(&value{kind: "names", parse: func(text string) error {
		for name := range strings.SplitSeq(text, ",") {
			types, err := waltool.ParseType(strings.TrimSpace(name))
			if err != nil {
				return err
			}
			f.Types = append(f.Types, types...)
		}
		return nil
	}}, "type", "only records of these types, such as COMMIT,Heap/DELETE")
	flags.VarP(&value{kind: "T/D/F", parse: func(text string) error {
		r, err := waltool.ParseRelation(text)
		f.Relation = &r
		return err
	}}, "relation", "R", "only records that refer to a page of this tablespace/database/filenode")
	flags.VarP(&value{kind: "name", parse: func(text string) error {
		f.Fork = new(wal.Fork)
		return choiceValue(f.Fork, []string{"main", "fsm", "vm", "init"}, wal.MainFork, wal.FreeSpaceFork, wal.VisibilityFork, wal.InitFork).parse(text)
	}}, "fork", "F", "only records that refer to this fork: main, fsm, vm or init")
	flags.VarP(&value{kind: "number", parse: func(text string) error {
		var n int
		err := countValue(&n, 0, math.MaxUint32-1).parse(text)
		f.Block = new(page.Number(n))
		return err
	}}, "block", "B", "only records that refer to this block")
	flags.VarP(&value{kind: "number", parse: func(text string) error {
		var n int // an epoch, as pg_current_xact_id() includes, is dropped
		err := countValue(&n, 0, math.MaxInt).parse(text)
		f.XID = new(wal.XID(n))
		return err
	}}, "xid", "x", "only records of this transaction")
}
