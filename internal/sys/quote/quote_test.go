package quote

import (
	"os/exec"
	"testing"
)

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{"naïve name": "naïve name", "a\nb": `"a\nb"`, "\x1b[2J": `"\x1b[2J"`} {
		if got := Printable(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestShellGivesTheTextBack(t *testing.T) {
	for _, text := range []string{"", "a,b=1", "two words", "it's", `"$HOME"`, "a\\b\nc", "*", "~"} {
		out, err := exec.Command("/bin/sh", "-c", `printf '<%s>' `+Shell(text)).Output()
		if err != nil || string(out) != "<"+text+">" {
			t.Errorf("%q came back as %q, %v", text, out, err)
		}
	}
}
