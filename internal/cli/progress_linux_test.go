package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// terminal returns a new terminal, and a function that waits until it has shown
// some text and returns what came before.
func terminal(t *testing.T) (*os.File, func(text string) string) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	check(err)
	screen := os.NewFile(uintptr(fd), "screen")
	t.Cleanup(func() { screen.Close() })
	check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	check(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 100}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	check(err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { tty.Close() })

	check(screen.SetReadDeadline(time.Now().Add(3 * time.Minute)))
	var shown string
	return tty, func(text string) (before string) {
		t.Helper()
		for buffer := make([]byte, 4096); !strings.Contains(shown, text); {
			n, err := screen.Read(buffer)
			if shown += string(buffer[:n]); err != nil {
				t.Fatalf("waiting for %q after %q: %v", text, shown, err)
			}
		}
		before, shown, _ = strings.Cut(shown, text)
		return before
	}
}

func TestBarAndColorOnATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	tty, await := terminal(t)
	a := &app{stderr: tty, messages: tty}
	p := a.progress("copying", bytesUnit)
	defer p.finish()
	p.set(5<<20, 0)
	await("5 MB, ")
	p.set(50<<20, 100<<20)
	await("==>--")
	await("50 MB of 100 MB (50%)")
	a.warnf("while it shows")
	p.finish()
	await("\x1b[1;33mwarning:\x1b[0m while it shows")

	t.Setenv("NO_COLOR", "1")
	a.warnf("afterwards")
	await("pgahead: warning: afterwards")
}
