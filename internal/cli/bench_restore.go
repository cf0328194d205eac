package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/bench/restorebench"
)

func init() { registerUnder("bench", benchRestoreCommand) }

func benchRestoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Time a restore by pgahead, and by a backup tool and PostgreSQL",
		Long: `Have a backup tool make a repository of the shop workload: 1.5 GB of data and
4 GB of WAL. Then time pgahead restore, and the tool's own restore with a tuned
server, from that cold repository until the server accepts writes. With --case table,
time scan --lost-by, and that restore followed by COPY, on a small dropped table.

The exit status is 1 if the two leave different bytes.`,
		Example: `  pgahead bench restore --compress zstd,gzip --keep shop --html restore.html
  pgahead bench restore --keep shop --s3-delay 30ms
  pgahead bench restore --keep shop --case table
  sudo pgahead bench restore --keep shop --volume gp3`,
		Args: takes(),
	}
	var o restorebench.Options
	flags := cmd.Flags()
	flags.Var(namesValue(&o.Cases, restorebench.WholeCluster, restorebench.DroppedTable, restorebench.Check), "case", "what to time: cluster, table or check (default cluster)")
	flags.Var(namesValue(&o.Tools, restorebench.PgBackRest, restorebench.Barman), "tool", "pgbackrest, barman or both (default pgbackrest)")
	flags.Var(namesValue(&o.Compressions, restorebench.Zstd, restorebench.Gzip), "compress", "zstd, gzip or both (default zstd)")
	flags.Var(countValue(&o.Scale, 1, 20000), "scale", "the size, in units of 15 MB of data and 40 MB of WAL (default 100)")
	flags.Var(durationValue(&o.S3Delay), "s3-delay", "read from MinIO on loopback, and add this much to each request, such as 30ms")
	flags.StringArrayVar(&o.Flags, "flag", nil, "give pgahead a flag, as `NAME=VALUE`; may be repeated")
	flags.StringArrayVar(&o.Settings, "set", nil, "give the tuned server a setting, as `NAME=VALUE`; may be repeated")
	flags.StringVar(&o.Keep, "keep", "", "keep the generated repositories in `DIR`, and use those that are there")
	flags.BoolVar(&o.PrepareOnly, "prepare", false, "only generate the repositories, in --keep")
	flags.StringVar(&o.PgBackRest, "pgbackrest", "", "the `PATH` of pgbackrest (default the one on $PATH)")
	flags.StringVar(&o.Barman, "barman", "", "the `PATH` of barman (default the one on $PATH)")
	flags.StringVar(&o.Minio, "minio", "", "the `PATH` of minio (default the one on $PATH)")
	setBenchmark(a, cmd, &o.Options, func(ctx context.Context) (*report.Report, error) {
		o.S3 = flags.Changed("s3-delay")
		return restorebench.Run(ctx, o)
	})
	return cmd
}
