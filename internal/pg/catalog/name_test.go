package catalog

import (
	"slices"
	"testing"
)

func TestSplitNames(t *testing.T) {
	for text, want := range map[string][]string{
		`Public.T`: {"public", "t"}, ` a . "B.""c" `: {"a", `B."c`}, `ÉA`: {"Éa"}, `""""`: {`"`},
		``: nil, `a.`: nil, `.a`: nil, `a b`: nil, `""`: nil, `"a`: nil, `"a"b`: nil, `a"b"`: nil,
	} {
		got, err := SplitNames(text, '.')
		if !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzQuoteName(f *testing.F) {
	for _, name := range []string{"t", "T", `a"b`, "a,b", " ", "1a", "a$", "a\n", "\xff"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		SplitNames(name, ',')
		got, err := SplitNames(QuoteName(name)+",x", ',')
		if name != "" && !slices.Equal(got, []string{name, "x"}) {
			t.Errorf("%q came back as %q, %v", name, got, err)
		}
	})
}
