package cli

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/recovery"
)

// checkFirst adds a check of the flags to those that run before a command.
func checkFirst(cmd *cobra.Command, check func() error) {
	earlier := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if earlier != nil {
			return cmp.Or(earlier(cmd, args), check())
		}
		return check()
	}
}

// addSourceFlags adds the flags that name WAL outside a repository.
func addSourceFlags(cmd *cobra.Command, opt *recovery.Options) {
	flags := cmd.Flags()
	flags.StringVar(&opt.Archive, "archive", "", "read WAL in place from this `DIR`, plain or compressed; also Barman's or pgBackRest's")
	flags.StringVar(&opt.RestoreCommand, "restore-command", "", "fetch WAL with this `CMD`, several segments ahead")
	flags.Var(autoValue(&opt.Fetches, 256), "fetches", "copies of the restore command to run at once")
	checkFirst(cmd, func() error { return atMostOne(cmd, "archive", "restore-command") })
}

// targetFlags are the flags of which one at most says where recovery stops.
var targetFlags = []string{"target-time", "target-xid", "target-lsn", "target-name", "target-immediate", "target-none"}

func addTargetFlags(cmd *cobra.Command, opt *recovery.Options) {
	flags := cmd.Flags()
	target := func(kind recovery.TargetKind) func(string) error {
		return func(text string) error {
			if text == "" {
				return errors.New("it must not be empty")
			}
			opt.Target.Kind, opt.Target.Value = kind, text
			return nil
		}
	}
	flags.Func("target-time", "stop at this `TIME`, in the configuration's time zone unless it has one", target(recovery.TargetTime))
	flags.Func("target-xid", "stop at the end of this transaction `XID`", target(recovery.TargetXID))
	flags.Func("target-lsn", "stop at this `LSN`", target(recovery.TargetLSN))
	flags.Func("target-name", "stop at the restore point with this `NAME`", target(recovery.TargetName))
	immediate := flags.Bool("target-immediate", false, "stop as soon as the data is consistent")
	none := flags.Bool("target-none", false, "go to the end of WAL, and take out any target that is stored")
	inclusive := flags.Bool("target-inclusive", true, "stop after the target; with =false, before it")
	flags.StringVar(&opt.Timeline, "target-timeline", "", "follow this `TLI`: latest, current or a number")
	flags.Var(lsnValue(&opt.AcceptEnd), "accept-end", "take this `LSN` for the end of WAL, and give up whatever follows")
	checkFirst(cmd, func() error {
		if *immediate {
			opt.Target = recovery.Target{Kind: recovery.TargetImmediate, Value: "immediate"}
		}
		if *none {
			opt.Target = recovery.Target{Kind: recovery.NoTarget}
		}
		if flags.Changed("target-inclusive") {
			opt.Target.Inclusive = inclusive
		}
		return atMostOne(cmd, targetFlags...)
	})
}

func addMappingFlag(cmd *cobra.Command, mapping *map[string]string) {
	cmd.Flags().Func("tablespace-mapping", "use another path for a tablespace, as `OLD=NEW`; may be repeated", func(text string) error {
		from, to, err := backup.ParseMapping(text)
		if *mapping == nil {
			*mapping = map[string]string{}
		}
		(*mapping)[from] = to
		return err
	})
}

func addArchiveModeFlag(cmd *cobra.Command, off *bool) {
	cmd.Flags().Func("archive-mode", "`MODE` preserve leaves archiving as it is; off turns it off, for a scratch copy (default preserve)", func(text string) error {
		if *off = text == "off"; !*off && text != "preserve" {
			return errors.New("it must be preserve or off")
		}
		return nil
	})
}
