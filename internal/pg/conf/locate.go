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
// absolute; file is empty if the directory has no postgresql.conf.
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
	if file == "" {
		if file = defaultFile(dataDir); file == "" {
			return dataDir, "", nil
		}
	}
	holdsData := dataDir != "" && exists(filepath.Join(dataDir, "global", "pg_control"))
	var s Settings
	if err := s.readFile(file, 0); err != nil {
		if holdsData && configFile == "" {
			return dataDir, file, nil
		}
		return "", "", err
	}
	// The server looks for this one name in lower case only.
	var named entry
	for _, e := range s.entries {
		if e.Name == "data_directory" {
			named = e
		}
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
