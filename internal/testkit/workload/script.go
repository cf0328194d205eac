package workload

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"text/template"
)

// A scene is a text/template of SQL, with .Major, .Round (for names that the
// whole cluster shares) and these functions:
//
//	n LOW HIGH      a number in that range
//	pick A B ...    one of its arguments
//	setting NAME    the server's setting
//
// A blank line ends a step, by which time its transactions must have ended. A
// statement starts in the first column and goes on over indented lines. It
// runs in the scene's own schema, and may have a prefix:
//
//	b> select 1          in the session b, which lasts until the end of the step
//	b@other> select 1    the same, in the database "other"
//	\restart HOW         no SQL: HOW is "stop" or "crash"
//
//go:embed scenes/*.sql
var files embed.FS

const interruption = "interruption"

// Scenes lists the names that Play takes.
func Scenes() []string {
	paths, _ := fs.Glob(files, "scenes/*.sql")
	var names []string
	for _, p := range paths {
		if name := strings.TrimSuffix(path.Base(p), ".sql"); name != interruption {
			names = append(names, name)
		}
	}
	return names
}

type statement struct{ session, database, sql string }

type step struct {
	schema     string
	statements []statement
}

var (
	stepBreak     = regexp.MustCompile(`\n\n+`)
	statementText = regexp.MustCompile(`(?m)^(?:(\w+)(?:@(\w+))?> )?([^-\s].*(?:\n[ \t].*)*)`)
)

func (w *Workload) load(scene string) []step {
	w.t.Helper()
	script, err := template.New(scene+".sql").Funcs(template.FuncMap{
		"n":       func(low, high int) int { return low + w.random.IntN(high-low+1) },
		"pick":    func(choices ...any) any { return pick(w.random, choices...) },
		"setting": func(name string) string { return w.Value("show " + name) },
	}).ParseFS(files, "scenes/"+scene+".sql")
	w.check(err)
	schema := fmt.Sprintf("%s_%d", scene, w.round)
	var text strings.Builder
	fmt.Fprintf(&text, "create schema %s;\n", schema)
	w.check(script.Execute(&text, struct{ Major, Round int }{w.Install.Major, w.round}))

	var steps []step
	for _, paragraph := range stepBreak.Split(text.String(), -1) {
		s := step{schema: schema}
		for _, m := range statementText.FindAllStringSubmatch(paragraph, -1) {
			s.statements = append(s.statements, statement{m[1], m[2], m[3]})
		}
		steps = append(steps, s)
	}
	return steps
}
