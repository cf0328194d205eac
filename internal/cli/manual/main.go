// Manual writes pgahead's man pages and shell completions for "make dist".
//
//	manual DIR VERSION
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/pgahead/pgahead/internal/cli"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: manual DIR VERSION")
	}
	man, completions := filepath.Join(os.Args[1], "man"), filepath.Join(os.Args[1], "completions")
	if err := errors.Join(os.MkdirAll(man, 0o755), os.MkdirAll(completions, 0o755)); err != nil {
		log.Fatal(err)
	}
	root := cli.Commands()
	root.DisableAutoGenTag = true
	toMarkdown(root)
	if err := errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "pgahead " + os.Args[2], Manual: "pgahead manual"}, man),
		root.GenBashCompletionFileV2(filepath.Join(completions, "pgahead.bash"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "_pgahead")),
		root.GenFishCompletionFile(filepath.Join(completions, "pgahead.fish"), true),
	); err != nil {
		log.Fatal(err)
	}
}

var indented = regexp.MustCompile(`(?m)(^  .*\n)+`)

// toMarkdown fences the indented tables in each command's help, which the man
// page's writer would otherwise run together.
func toMarkdown(cmd *cobra.Command) {
	cmd.Long = strings.TrimSpace(indented.ReplaceAllString(cmd.Long+"\n", "\n```\n$0```\n\n"))
	for _, sub := range cmd.Commands() {
		toMarkdown(sub)
	}
}
