package cli

import (
	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/cli/metrics"
)

// metricsFlag is the address at which a long-running command serves metrics.
type metricsFlag struct{ address string }

func addMetricsFlag(cmd *cobra.Command) *metricsFlag {
	f := new(metricsFlag)
	cmd.Flags().StringVar(&f.address, "metrics-listen", "", "serve Prometheus metrics at this `ADDRESS`, such as 127.0.0.1:9187")
	return f
}

// listen returns nil if the flag was not given. Errors count as refusals.
func (f *metricsFlag) listen(a *app) (*metrics.Server, error) {
	if f.address == "" {
		return nil, nil
	}
	server, err := metrics.Listen(f.address)
	if err != nil {
		return nil, refused(err)
	}
	a.notef("serving metrics at http://%s/metrics", server.Address())
	return server, nil
}
