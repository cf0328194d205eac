package walsource

import (
	"os"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// plainCopy matches cp from a directory to %p. The source is made of characters
// that mean nothing to a shell, or to the server when it fills in placeholders.
var plainCopy = lazyre.New(`^ *(?:/usr/bin/|/bin/)?cp +((?:[\w/.,:@+=-]|'[^'%]*'|"[\w/.,:@+= -]*")*)(%f|"[\w/.,:@+= -]*%f"|'[^'%]*%f') +(?:%p|"%p"|'%p') *$`)

// CopiedFrom returns the directory if a restore_command does nothing but copy
// from it, as in "cp /mnt/archive/%f %p". Reading that directory in place, with
// Options.PlainOnly, gives the same files and spares the copies.
func CopiedFrom(restoreCommand string) (dir string, ok bool) {
	match := plainCopy.FindStringSubmatch(restoreCommand)
	if match == nil || strings.Contains(match[1]+match[2], `"`) && strings.Contains(match[1]+match[2], "'") {
		return "", false
	}
	dir = strings.TrimSuffix(strings.NewReplacer(`"`, "", "'", "").Replace(match[1]+match[2]), "%f")
	if !strings.HasPrefix(dir, "/") || !strings.HasSuffix(dir, "/") {
		return "", false
	}
	f, err := os.Open(dir)
	if err != nil {
		return "", false // cp may yet find files that cannot be listed
	}
	return dir, f.Close() == nil
}
