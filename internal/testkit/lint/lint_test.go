package lint

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/pgahead/pgahead/"

// layers lists the directories of each layer, lowest first. An entry covers the
// directories below it. A package may import its own layer and those under it.
var layers = []struct {
	name string
	dirs []string
}{
	{"the system", []string{"internal/sys"}},
	{"asynchronous I/O", []string{"aio"}},
	{"the buffer pool", []string{"bufpool", "internal/sys/lookahead"}},
	{"the read stream", []string{"readstream"}},
	{"formats", []string{"page", "wal", "cluster", "internal/sys/durable", "internal/pg", "internal/redo"}},
	{"repositories", []string{"internal/repo"}},
	{"replay", []string{"internal/replay"}},
	{"jobs", []string{"recovery", "verify", "internal/command", harness}},
	{"the command line", []string{"internal/cli"}},
	{"programs", []string{"cmd", "examples"}},
}

// core depends on nothing outside the repository but golang.org/x/sys.
var core = []string{"internal/sys/uring", "aio", "internal/sys/lookahead", "bufpool", "readstream"}

// harness runs real servers. It is the one test helper that the product may
// import, and only where it measures a server or records one's output.
const harness = "internal/testkit/pgserver"

var mayUseHarness = []string{"internal/command/bench", "internal/command/tune", "internal/command/demo/generate"}

// forTests reports whether a package serves tests alone, and so stands outside
// the layers.
func forTests(dir string) bool {
	return strings.HasSuffix(dir, "test") || within(dir, "internal/testkit") && dir != harness
}

// mayUseUnsafe talks to the kernel or to assembly, or keeps a table in an arena.
var mayUseUnsafe = []string{"aio", "internal/sys/uring", "internal/sys/checksum", "internal/sys/cpucache", "internal/replay/pagestore/table.go", "internal/command/bench/disk/sys_linux.go"}

func within(dir, parent string) bool { return dir == parent || strings.HasPrefix(dir, parent+"/") }

func withinAny(dir string, parents []string) bool {
	return slices.ContainsFunc(parents, func(parent string) bool { return within(dir, parent) })
}

// layerOf returns the layer with the longest entry that covers dir.
func layerOf(t *testing.T, dir string) int {
	layer, longest := -1, 0
	for i, l := range layers {
		for _, parent := range l.dirs {
			if within(dir, parent) && len(parent) > longest {
				layer, longest = i, len(parent)
			}
		}
	}
	if layer < 0 {
		t.Fatalf("%s belongs to no layer; move it into a group, or add it here on purpose: a new public package is a promise", dir)
	}
	return layer
}

// eachImport calls f for every import of every file that is not a test,
// whatever its build constraints.
func eachImport(t *testing.T, f func(file, imported string)) {
	root, files := os.DirFS("../../.."), 0
	err := fs.WalkDir(root, ".", func(name string, e fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case e.Name() == "testdata" || e.Name() == ".git" && e.IsDir():
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		for _, spec := range parsed.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			f(name, imported)
		}
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}

func TestImportsPointDown(t *testing.T) {
	eachImport(t, func(file, imported string) {
		dir, ours := strings.CutPrefix(imported, module)
		if !ours || forTests(path.Dir(file)) {
			return
		}
		if forTests(dir) || dir == harness && !withinAny(file, mayUseHarness) {
			t.Errorf("%s imports %s, which is for tests", file, dir)
		} else if from, to := layerOf(t, path.Dir(file)), layerOf(t, dir); from < to {
			t.Errorf("%s (%s) imports %s (%s)", file, layers[from].name, dir, layers[to].name)
		}
	})
}

func TestExamplesUseOnlyThePublicAPI(t *testing.T) {
	eachImport(t, func(file, imported string) {
		if within(file, "examples") && within(imported, module+"internal") {
			t.Errorf("%s imports %s", file, imported)
		}
	})
}

func TestCoreStandsAlone(t *testing.T) {
	eachImport(t, func(file, imported string) {
		host, _, _ := strings.Cut(imported, "/")
		foreign := strings.Contains(host, ".") && !strings.HasPrefix(imported, module)
		if withinAny(file, core) && foreign && !within(imported, "golang.org/x/sys") {
			t.Errorf("%s imports %s", file, imported)
		}
	})
}

func TestUnsafeIsConfined(t *testing.T) {
	const most = 8
	var files []string
	eachImport(t, func(file, imported string) {
		if imported == "C" || imported == "unsafe" && !withinAny(file, mayUseUnsafe) {
			t.Errorf("%s imports %s", file, imported)
		}
		if imported == "unsafe" {
			files = append(files, file)
		}
	})
	if len(files) > most {
		t.Errorf("more than %d files import unsafe: %v", most, files)
	}
}
