package cli

import (
	"io"

	"github.com/spf13/cobra"
)

// Commands returns the tree of commands, for describing rather than running.
func Commands() *cobra.Command {
	return (&app{stdout: io.Discard, stderr: io.Discard, messages: io.Discard}).root()
}
