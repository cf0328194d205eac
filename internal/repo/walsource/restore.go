package walsource

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// maxCommand is the longest command that PostgreSQL 15 runs without cutting it,
// less what %f and %p grow by.
const maxCommand = 1023 - 22 - 17

// RestoreCommand returns a restore_command with which a stock server reads the
// directory as OpenDir does. It needs a POSIX shell's usual tools, and the
// programs that CheckRestoreCommand looks for. Not all forms fit in one command,
// so as far as need be it leaves out those that the directory does not have now.
//
// A damaged file or a vanished directory stops the server, which would otherwise
// promote short; a standby only logs it. handedOver says that pg_wal has all the
// WAL that pgahead saw, and then a vanished directory stops no server.
// The withheld segments count as absent.
func RestoreCommand(path string, handedOver bool, withheld ...string) string {
	needs, _ := leastScript(path)
	needs.withheld = withheld
	return fit(needs, handedOver).String()
}

// fit returns the most able script that is short enough, or else the shortest.
func fit(needs script, handedOver bool) script {
	s := needs
	s.handedOver, s.wary, s.checksums = handedOver, true, true
	s.subfolders, s.hashes, s.partials, s.programs = true, true, true, nil
	for _, c := range folderCodecs {
		s.programs = append(s.programs, c.Program)
	}
	for _, shorten := range []func(){
		func() { s.hashes = needs.hashes },
		func() { s.subfolders = needs.subfolders },
		func() { s.partials = needs.partials },
		func() { s.programs = needs.programs },
		func() { s.usualSuffix = "" },
		func() { s.wary = false },
		func() { s.checksums = false },
	} {
		if len(s.String()) > maxCommand {
			shorten()
		}
	}
	return s
}

// leastScript returns the least script that reads what an archive holds now.
func leastScript(path string) (script, error) {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	s := script{path: path}
	l, err := findLayout(path)
	if err != nil {
		return s, err
	}
	if s.barman = l.barman; !l.barman {
		s.inner = strings.TrimPrefix(l.roots[0], path)
	}
	s.partials = l.barman && exists(filepath.Join(path, "streaming"))
	count, samples, floor := 0, map[string][]File{}, map[string]string{} // by the ending of their names
	errs := l.walk(func(string) bool { s.subfolders = true; return true }, func(f File) {
		if count++; !f.Readable() {
			return
		}
		s.hashes, s.partials = s.hashes || f.sha1 != "", s.partials || f.kind == partial
		ending := filepath.Ext(f.Path)
		kept := samples[ending]
		if f.Name < floor[ending] {
			return
		}
		if kept = append(kept, f); len(kept) > 2*sampleSize {
			kept = newestOf(kept)
			floor[ending] = kept[sampleSize-1].Name
		}
		samples[ending] = kept
	})
	s.vacant = count == 0
	s.subfolders = s.subfolders || s.vacant
	var newest File
	for _, files := range samples {
		for _, f := range newestOf(files) {
			if f.IsSegment() && f.kind == whole && f.sha1 == "" && f.Name > newest.Name {
				newest = f
			}
			if program := programFor(f); program != "" && !slices.Contains(s.programs, program) {
				s.programs = append(s.programs, program)
			}
		}
	}
	if slices.Sort(s.programs); count > manyFiles && !s.subfolders {
		s.usualSuffix = filepath.Ext(newest.Path)
	}
	return s, errors.Join(errs...)
}

// sampleSize is how many files with one ending show how an archive is compressed.
const sampleSize = 256

// newestOf keeps the files that the server is likeliest to ask for.
func newestOf(files []File) []File {
	slices.SortFunc(files, func(a, b File) int { return compareFiles(b, a) })
	return files[:min(len(files), sampleSize)]
}

// programFor returns the decompressor that a file needs, if any.
func programFor(f File) string {
	if checkFile(f.Path) != nil {
		return ""
	}
	head, _, _ := readHead(f.Path, codec.MagicLength)
	if c := codecOf(head); c != nil {
		return c.Program
	}
	return ""
}

// Uncut returns a command of RestoreCommand's if a server of that version runs
// all of it. Otherwise it returns one that fails as at a damaged file, where a
// script that was cut short could pass for the end of the archive.
func Uncut(command string, v wal.Version) string {
	if v > 15 || len(command) <= maxCommand {
		return command
	}
	return ourCommand.FindString(command) + "[ -f standby.signal ]&&x=1;exit $x"
}

// CheckRestoreCommand reports why a server of that version on this machine could
// not use the command that RestoreCommand makes for path.
func CheckRestoreCommand(path string, v wal.Version) error {
	needs, err := leastScript(path)
	if over := len(fit(needs, false).String()) - maxCommand; over > 0 && v == 15 {
		return fmt.Errorf("the path %s is %d bytes too long for the server's restore_command: use a shorter link to it", path, over)
	} else if err != nil {
		return err
	}
	programs := needs.programs
	if needs.hashes {
		programs = append(programs, "sha1sum")
	}
	if needs.partials {
		programs = append(programs, "cmp")
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("the server will need the program %s to read %s, and it is not on PATH: install it", program, path)
		}
	}
	return nil
}

// ourCommand matches the start of a script, in today's form or in the first release's.
var ourCommand = lazyre.New(`^a=(` + quotedText + `)(?:(?:/` + quotedText + `)?;p=%p;n=%f;x=126;|; p=%p; \[ -d "\$a" \] \|\| exit 126; a=\$a/%f; )`)

const quotedText = `'[^']*'(?:\\''[^']*')*`

// FolderOf returns the directory of a command that RestoreCommand has made.
func FolderOf(command string) (dir string, ok bool) {
	match := ourCommand.FindStringSubmatch(command)
	if match == nil {
		return "", false
	}
	return strings.NewReplacer(`'\''`, "'", "%%", "%").Replace(match[1][1 : len(match[1])-1]), true
}
