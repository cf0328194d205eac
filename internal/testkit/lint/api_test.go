package lint

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const apiFile = "testdata/api.txt"

var update = flag.Bool("update", false, "rewrite "+apiFile)

// publicPackages returns the directories that another module can import.
func publicPackages(t *testing.T) (dirs []string) {
	eachImport(t, func(file, _ string) {
		if dir := path.Dir(file); !withinAny(dir, []string{"internal", "cmd", "examples", "tools"}) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	})
	return dirs
}

// compiled opens the compiler's description of a package.
func compiled(importPath string) (io.ReadCloser, error) {
	out, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", importPath).Output()
	if err != nil {
		return nil, fmt.Errorf("go list -export %s: %w", importPath, err)
	}
	return os.Open(strings.TrimSpace(string(out)))
}

// api lists what a package exports, with a line for each name, field and method.
// Types from other packages appear with their whole path.
func api(pkg *types.Package) (lines []string) {
	qualifier := func(other *types.Package) string {
		if other == pkg {
			return ""
		}
		return strings.TrimPrefix(other.Path(), module)
	}
	add := func(text string) { lines = append(lines, pkg.Name()+": "+text) }
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		text := types.ObjectString(object, qualifier)
		switch object := object.(type) {
		case *types.Const:
			add(text + " = " + object.Val().ExactString())
		case *types.TypeName:
			head, _, isStruct := strings.Cut(text, " struct{")
			if isStruct {
				head += " struct"
			}
			add(head)
			for _, member := range members(object, qualifier) {
				add(member)
			}
		default:
			add(text)
		}
	}
	return lines
}

// members lists a type's exported fields, and its methods with those that it embeds.
func members(name *types.TypeName, qualifier types.Qualifier) (lines []string) {
	if name.IsAlias() {
		return nil
	}
	if s, ok := name.Type().Underlying().(*types.Struct); ok {
		for i := range s.NumFields() {
			if f := s.Field(i); f.Exported() {
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", name.Name(), f.Name(), types.TypeString(f.Type(), qualifier), s.Tag(i))))
			}
		}
	}
	byValue := types.NewMethodSet(name.Type())
	for method := range types.NewMethodSet(types.NewPointer(name.Type())).Methods() {
		if m := method.Obj(); m.Exported() && !sealed(m) {
			receiver := name.Name()
			if byValue.Lookup(m.Pkg(), m.Name()) == nil {
				receiver = "*" + receiver
			}
			lines = append(lines, fmt.Sprintf("method (%s) %s%s", receiver, m.Name(), strings.TrimPrefix(types.TypeString(m.Type(), qualifier), "func")))
		}
	}
	return lines
}

// sealed reports whether a method asks for the key that only this module can make.
func sealed(method types.Object) bool {
	params := method.Type().(*types.Signature).Params()
	return params.Len() == 1 && params.At(0).Type().String() == module+"internal/sys/lookahead.Key"
}

// What is public stays supported, so a change to it has to show in a review.
func TestPublicAPIIsAsListed(t *testing.T) {
	var got []string
	packages := importer.ForCompiler(token.NewFileSet(), "gc", compiled)
	for _, dir := range publicPackages(t) {
		pkg, err := packages.Import(module + dir)
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, api(pkg)...)
	}
	if *update {
		if err := os.WriteFile(apiFile, []byte(strings.Join(got, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	listed, err := os.ReadFile(apiFile)
	if err != nil {
		t.Fatal(err)
	}
	want := strings.Split(strings.TrimSpace(string(listed)), "\n")
	for _, line := range got {
		if strings.Contains(line, "internal/") {
			t.Errorf("another module cannot name a type in %s", line)
		} else if !slices.Contains(want, line) {
			t.Errorf("new: %s", line)
		}
	}
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("gone: %s", line)
		}
	}
	if t.Failed() {
		t.Log("if the change is meant, run: go test ./internal/testkit/lint -update")
	}
}
