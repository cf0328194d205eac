package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/replay/target"
)

// addTimeFlags adds --since and --until, and says how they were understood.
func addTimeFlags(a *app, cmd *cobra.Command, since, until *time.Time) {
	now := time.Now()
	moment := func(to *time.Time) *value {
		return &value{kind: "TIME", parse: func(text string) (err error) {
			if *to, err = target.ParseMoment(text, now); err != nil {
				return fmt.Errorf("%w: write it like 14:30, yesterday 14:30 or 2025-03-01 14:30:00+01", err)
			}
			return nil
		}}
	}
	cmd.Flags().Var(moment(since), "since", "begin at this time, in this machine's zone unless it has one; 12:00 means today")
	cmd.Flags().Var(moment(until), "until", "end at this time")
	checkFirst(cmd, func() error {
		const layout = "2006-01-02 15:04:05.999999 -07:00 (MST)"
		if !since.IsZero() {
			a.notef("since %s", since.Local().Format(layout))
		}
		if !until.IsZero() {
			a.notef("until %s", until.Local().Format(layout))
		}
		if since.After(now) {
			a.warnf("--since lies in the future: add a date or a zone")
		}
		if !until.IsZero() && until.Before(*since) {
			return errors.New("--until comes before --since")
		}
		return nil
	})
}
