package copyfmt

import (
	"encoding/csv"
	"math/rand/v2"
	"strings"
	"testing"
)

// Package scan compares with COPY itself. Here escaping in place and by the
// word meets plain implementations, at every length and alignment.
func TestFrame(t *testing.T) {
	const alphabet = "aaaaaaaa ,\"\\\b\t\n\v\f\r\x01\x0e[]\xdc\x8a"
	text := strings.NewReplacer("\\", `\\`, "\b", `\b`, "\t", `\t`, "\n", `\n`, "\v", `\v`, "\f", `\f`, "\r", `\r`)
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		value := []byte(strings.Repeat("x", random.IntN(40)))
		for range min(random.IntN(6), len(value)) {
			value[random.IntN(len(value))] = alphabet[random.IntN(len(alphabet))]
		}
		before := "\\\"\n"[:random.IntN(4)]
		frame := func(f Format) string { return string(f.Frame(append([]byte(before), value...), len(before), false)) }
		if got, want := frame(Format{}), before+text.Replace(string(value)); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		cell, kept := strings.CutPrefix(frame(Format{CSV: true}), before)
		record, err := csv.NewReader(strings.NewReader(cell + ",end")).Read()
		if !kept || err != nil || record[0] != strings.ReplaceAll(string(value), "\r\n", "\n") {
			t.Fatalf("%q became %q, which reads as %q, %v", value, cell, record, err)
		}
	}
}

func TestGuardFormulas(t *testing.T) {
	for value, want := range map[string]string{
		"=A1": "'=A1", "+1": "'+1", "-1": "'-1", "@x": "'@x", "\t=1": "'\t=1", "\r=1": "\"'\r=1\"", "  =1": "'  =1",
		`=HYPERLINK("x")`: `"'=HYPERLINK(""x"")"`, "a=1": "a=1", "": `""`, " ": " ",
	} {
		if got := string(Format{CSV: true, GuardFormulas: true}.Frame([]byte(value), 0, false)); got != want {
			t.Errorf("%q became %q, want %q", value, got, want)
		}
	}
}
