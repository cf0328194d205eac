package archive

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// restoreScript picks a file as findSegment does and a decompressor as formatOf
// does. It pads a partial segment to the size in its header. A damaged file or a
// missing program exits above 125, which stops the server where 1 would end
// recovery. The whole must fit the 1,023 bytes that PostgreSQL 15 allows.
const restoreScript = `p=%p; [ -d "$a" ] || exit 126; a=$a/%f; f=; w=; ` +
	`for s in WHOLE; do [ -z "$f" ] && [ -e "$a$s" ] && f=$a$s w=1; done; ` +
	`[ $w ] || for s in PARTIAL; do [ -e "$a$s" ] && { [ -z "$f" ] || [ "$a$s" -nt "$f" ]; } && f=$a$s; done; ` +
	`[ "$f" ] || exit 1; ` +
	`case $(od -An -N2 -tx1 <"$f") in *1f*8b*) x="gzip -dc";; *04*22*) x="lz4 -dc";; *28*b5*|*50*2a*) x="zstd -dc";; *) x=cat;; esac; ` +
	`$x <"$f" >$p; r=$?; [ $r = 0 ] || { [ -z "$w" ] && [ $r -lt 126 ]; } || exit 126; [ $w ] && exit 0; ` +
	`n=$(od -An -j32 -N4 -tu4 $p); [ $(($n+0)) -gt 0 ] && dd if=/dev/null of=$p bs=1024 seek=$(($n/1024)) 2>/dev/null`

// RestoreCommand returns a restore_command with which a stock server reads the
// directory as OpenDir does. It needs a POSIX shell's usual tools, and the
// decompressors that CheckRestoreCommand looks for.
func RestoreCommand(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	quoted := "'" + strings.NewReplacer("'", `'\''`, "%", "%%").Replace(path) + "'"
	lists := strings.NewReplacer("WHOLE", `""`+strings.Join(wholeSuffixes, " "), "PARTIAL", strings.Join(partialSuffixes, " "))
	return "a=" + quoted + "; " + lists.Replace(restoreScript)
}

// maxCommand is the longest command that PostgreSQL 15 runs without cutting it,
// less what %f and %p grow by.
const maxCommand = 1023 - 22 - 20

// CheckRestoreCommand reports why a server on this machine could not use
// RestoreCommand(path). It looks at one file for each kind of name.
func CheckRestoreCommand(path string) error {
	if over := len(RestoreCommand(path)) - maxCommand; over > 0 {
		return fmt.Errorf("the path %s is %d bytes too long for the server's restore_command: use a shorter link to it", path, over)
	}
	files, err := (&listing{path: path}).read()
	if err != nil {
		return err
	}
	var seen []string
	for _, file := range files {
		name, _, ok := SegmentName(file)
		if !ok || slices.Contains(seen, file[len(name):]) {
			continue
		}
		seen = append(seen, file[len(name):])
		head, _, _ := readHead(filepath.Join(path, file), 4)
		if f := formatOf(head); f != nil {
			if _, err := exec.LookPath(f.program); err != nil {
				return fmt.Errorf("the server will need the program %s to read %s, and it is not on PATH: install it",
					f.program, filepath.Join(path, file))
			}
		}
	}
	return nil
}
