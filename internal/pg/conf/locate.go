package conf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Locate finds the data directory and the main configuration file from the -D
// and --config-file options, either of which may be empty. Both results are
// absolute; file is empty if none was found for certain, and Load then says more.
//
// It departs from the server twice. A data directory is found even if its
// configuration is unreadable, which Load then reports. And a data directory
// whose configuration points to another one, as a copy's does, is refused.
func Locate(pgdata, configFile string) (dataDir, file string, err error) {
	if pgdata == "" && configFile == "" {
		return "", "", errors.New("no data directory is named: pass -D or set PGDATA")
	}
	if dataDir, err = absolute(pgdata); err != nil {
		return "", "", err
	}
	if file, err = absolute(configFile); err != nil {
		return "", "", err
	}
	holdsData := dataDir != "" && isDataDir(dataDir)
	var doubt error
	switch {
	case file != "":
	case holdsData:
		file, doubt = findFile(dataDir, readCommandLine(dataDir))
	default:
		file = defaultFile(dataDir)
	}
	if file == "" {
		return dataDir, "", nil
	}
	named, err := dataDirectoryIn(file)
	if err != nil && (!holdsData || configFile != "") {
		return "", "", err
	}
	if doubt != nil {
		file = ""
	}
	switch {
	case named.Value == "" && dataDir == "":
		return "", "", fmt.Errorf("%s does not set data_directory: name the data directory with -D", file)
	case named.Value == "":
		return dataDir, file, nil
	case holdsData && !sameFile(dataDir, named.Value):
		return "", "", fmt.Errorf("%s is a data directory, but %s sets data_directory to %s, which the server would use instead: correct that line, or pass the other directory to -D",
			dataDir, named.place(), named.Value)
	}
	dataDir, err = absolute(named.Value)
	return dataDir, file, err
}

// dataDirectoryIn returns the line that sets data_directory, if any, even if
// other lines are in error.
func dataDirectoryIn(file string) (named entry, err error) {
	var r reader
	r.readFile(file, 0)
	for _, e := range r.entries {
		if e.Name == "data_directory" { // the server looks for this one in lower case only
			named = e
		}
	}
	return named, r.err
}

func isDataDir(dir string) bool { return exists(filepath.Join(dir, "global", "pg_control")) }

func defaultFile(dataDir string) string {
	if file := filepath.Join(dataDir, MainFile); exists(file) {
		return file
	}
	return ""
}

func absolute(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	return filepath.Abs(path)
}

// exists counts a file that cannot be examined as present, so that reading it
// reports why.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
