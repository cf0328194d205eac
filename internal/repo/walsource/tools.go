package walsource

import (
	"context"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// neverConsumes reports whether a command is one plain call of a backup tool that
// only reads its repository.
func neverConsumes(command string) bool {
	script := parseScript(command)
	if len(script.Stmts) != 1 {
		return false
	}
	call, ok := script.Stmts[0].Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 || strings.Contains(command, "$(") || strings.Contains(command, "`") {
		return false
	}
	words := newScope("/").words(call)
	return runs(words[:1], "pgbackrest") == 0 && slices.Contains(words, "archive-get") ||
		runs(words[:1], "wal-g") == 0 && slices.Contains(words, "wal-fetch") ||
		runs(words[:1], "barman-wal-restore", "barman-cloud-wal-restore") == 0
}

// Program returns the program that a backup tool's command runs, after any variables that it sets.
func Program(command string) string {
	if script := parseScript(command); len(script.Stmts) > 0 {
		if call, ok := script.Stmts[0].Cmd.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			return newScope("/").words(call)[0]
		}
	}
	return command
}

// deferToTool makes fetches go one at a time if the command fetches ahead itself.
// Such a tool expects to be asked in order, and its calls undo each other's work.
func (c *Command) deferToTool(ctx context.Context) {
	scope := newScope(c.dataDir)
	var tool string
	syntax.Walk(parseScript(c.template), func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && tool == "" {
			tool = c.fetchesAhead(ctx, call, scope.words(call))
		}
		return true
	})
	if tool != "" {
		c.pace.limit = 1
		c.opts.warn("%s fetches ahead by itself, so restore_command runs one at a time", tool)
	}
}

var barmanParallel = lazyre.New(` (-p ?|--parallel[ =])([2-9]|[1-9]\d+) `)

// fetchesAhead names the tool if a call is of one that does.
func (c *Command) fetchesAhead(ctx context.Context, call *syntax.CallExpr, words []string) string {
	switch {
	case runs(words, "wal-g") >= 0 && slices.Contains(words, "wal-fetch"):
		return "WAL-G"
	case runs(words, "barman-wal-restore") >= 0 && barmanParallel.MatchString(strings.Join(words, " ")+" "):
		return "barman-wal-restore --parallel"
	case runs(words, "pgbackrest") >= 0 && slices.Contains(words, "archive-get") && c.isAsync(ctx, call, words):
		return "pgBackRest with archive-async"
	}
	return ""
}

// isAsync has pgBackRest say what archive-async comes to, since its command line,
// the environment and several files and sections all bear on that.
func (c *Command) isAsync(ctx context.Context, call *syntax.CallExpr, words []string) bool {
	source := func(node syntax.Node) string { return c.template[node.Pos().Offset():node.End().Offset()] }
	var line []string
	for _, assign := range call.Assigns {
		line = append(line, source(assign))
	}
	for i, arg := range call.Args {
		if text := source(arg); words[i] == "archive-get" {
			line = append(line, "help archive-get archive-async")
		} else if !strings.Contains(text, "%f") && !strings.Contains(text, "%p") {
			line = append(line, text)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	exit, err := c.shell.run(ctx, strings.ReplaceAll(strings.Join(line, " "), "%%", "%"))
	return err == nil && (strings.Contains(exit.Output, "current: y") || strings.Contains(exit.Output, "current: true"))
}
