package archive

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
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
func RestoreCommand(path string, handedOver bool) string {
	needs, _ := surveyForms(path)
	return fit(needs, handedOver).String()
}

// fit returns the most able script that is short enough, or else the shortest.
func fit(needs script, handedOver bool) script {
	s := needs
	s.handedOver, s.wary = handedOver, true
	s.subfolders, s.hashes, s.partials, s.programs = true, true, true, nil
	for _, f := range formats {
		s.programs = append(s.programs, f.program)
	}
	for _, shorten := range []func(){
		func() { s.hashes = needs.hashes },
		func() { s.subfolders = needs.subfolders },
		func() { s.partials = needs.partials },
		func() { s.programs = needs.programs },
		func() { s.usualSuffix = "" },
		func() { s.wary = false },
	} {
		if len(s.String()) > maxCommand {
			shorten()
		}
	}
	return s
}

// surveyForms returns the least script that reads what an archive holds now.
func surveyForms(path string) (script, error) {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	s := script{path: path, vacant: true}
	l, err := findLayout(path)
	if err != nil {
		return s, err
	}
	if s.barman = l.barman; !l.barman {
		s.inner = strings.TrimPrefix(l.roots[0], path)
	}
	s.partials = l.barman && exists(filepath.Join(path, "streaming"))
	files, err := List(path)
	s.vacant = len(files) == 0
	s.subfolders = s.vacant
	// The server goes on where pgahead stopped, so the newest files matter most.
	opened := map[string]int{}
	for _, f := range slices.Backward(files) {
		if !f.Readable() {
			continue
		}
		dir, file := filepath.Split(f.Path)
		s.subfolders = s.subfolders || isSubfolder(filepath.Base(dir))
		s.hashes, s.partials = s.hashes || f.sha1 != "", s.partials || f.kind == partial
		ending := file[len(f.Name):]
		if f.sha1 != "" {
			ending = filepath.Ext(file)
		} else if len(files) > manyFiles && f.kind == whole && s.usualSuffix == "" && !s.subfolders {
			s.usualSuffix = ending
		}
		if opened[ending]++; opened[ending] > filesToOpen || checkFile(f.Path) != nil {
			continue
		}
		head, _, _ := readHead(f.Path, magicLength)
		if format := formatOf(head); format != nil && !slices.Contains(s.programs, format.program) {
			s.programs = append(s.programs, format.program)
		}
	}
	return s, err
}

// filesToOpen is how many files with one ending show how an archive is compressed.
const filesToOpen = 256

// CheckRestoreCommand reports why a server on this machine could not use the
// command that RestoreCommand makes for path.
func CheckRestoreCommand(path string) error {
	needs, err := surveyForms(path)
	if over := len(fit(needs, false).String()) - maxCommand; over > 0 {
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
var ourCommand = regexp.MustCompile(`^a=(` + quotedText + `)(?:(?:/` + quotedText + `)?;p=%p;n=%f;x=126;|; p=%p; \[ -d "\$a" \] \|\| exit 126; a=\$a/%f; )`)

const quotedText = `'[^']*'(?:\\''[^']*')*`

// FolderOf returns the directory of a command that RestoreCommand has made.
func FolderOf(command string) (dir string, ok bool) {
	match := ourCommand.FindStringSubmatch(command)
	if match == nil {
		return "", false
	}
	return strings.NewReplacer(`'\''`, "'", "%%", "%").Replace(match[1][1 : len(match[1])-1]), true
}
