package conf

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// findFile looks for the main file of a data directory: the one that its server
// last read, else that of the Debian cluster that claims it, else its own. With
// a doubt, the file is only the best that there is.
func findFile(dataDir string, c commandLine) (file string, doubt error) {
	last := c.mainFile(dataDir)
	if last != "" && exists(last) && belongs(last, dataDir, c) {
		return last, nil
	}
	own, claims := defaultFile(dataDir), debianFiles(dataDir)
	switch {
	case len(claims) > 1:
		return claims[0], fmt.Errorf("both %s and %s name %s as their data_directory: pass the one in use to --config-file", claims[0], claims[1], dataDir)
	case len(claims) == 1 && own != "" && !sameFile(own, claims[0]) && steersRecovery(own):
		return claims[0], fmt.Errorf("%s has settings for recovery, but pg_ctlcluster would read %s instead: pass the one in use to --config-file", own, claims[0])
	case len(claims) == 1:
		return claims[0], nil
	case c.lost(last, dataDir):
		return own, fmt.Errorf("%s says that the server read %s, which is not there: pass the file in use to --config-file", filepath.Join(dataDir, optsFile), last)
	}
	return own, nil
}

// mainFile returns the file that the command line names, or "" if that is the
// data directory's own or unknown.
func (c commandLine) mainFile(dataDir string) string {
	file := c.value("config_file")
	switch {
	case file != "":
		return c.resolve(file, dataDir)
	case c.dir == "" || !filepath.IsAbs(c.dir) && c.value("data_directory") == "" && defaultFile(dataDir) != "":
		return ""
	case sameFile(c.dir, dataDir):
		return defaultFile(dataDir)
	case filepath.IsAbs(c.dir) && !isDataDir(c.dir):
		return defaultFile(c.dir)
	}
	return ""
}

// dataDir returns the data directory as the command line names it, if it does.
func (c commandLine) dataDir() string { return cmp.Or(c.value("data_directory"), c.dir) }

// resolve returns where a file on the command line is for dataDir. One within
// the directory that was started is taken from dataDir, which may be its copy.
func (c commandLine) resolve(file, dataDir string) string {
	started := c.dataDir()
	if rel, err := filepath.Rel(started, file); err == nil && started != "" && filepath.IsLocal(rel) {
		if moved := filepath.Join(dataDir, rel); isDataDir(started) || !exists(file) && exists(moved) {
			return moved
		}
	}
	if filepath.IsAbs(file) {
		return filepath.Clean(file)
	}
	// The server's working directory is not recorded, but a relative -D betrays it.
	if cwd, ok := strings.CutSuffix(dataDir, "/"+filepath.Clean(started)); ok && !filepath.IsAbs(started) {
		return filepath.Join(cwd, file)
	}
	return filepath.Join(dataDir, file)
}

// lost reports whether file, which the command line names, is missing although
// this directory's server needs it. A copy beside its original, or one taken out
// of Debian's layout, is not expected to have the original's.
func (c commandLine) lost(file, dataDir string) bool {
	if file == "" || exists(file) {
		return false
	}
	started := c.dataDir()
	copied := filepath.IsAbs(started) && !sameFile(started, dataDir)
	return !copied || !isDataDir(started) && !strings.HasPrefix(file, debianRoot()+"/")
}

// belongs reports whether file may be the configuration of dataDir, and is not
// that of the cluster from which dataDir was copied.
func belongs(file, dataDir string, c commandLine) bool {
	if named, _ := dataDirectoryIn(file); named.Value != "" {
		return sameFile(named.Value, dataDir)
	}
	if dir := filepath.Dir(file); isDataDir(dir) {
		return sameFile(dir, dataDir)
	}
	// Such a file names no cluster, so the command line does.
	named := c.value("data_directory")
	return named == "" && c.value("config_file") != "" || sameFile(named, dataDir)
}

func debianRoot() string {
	root, _ := filepath.Abs(cmp.Or(os.Getenv("PG_CLUSTER_CONF_ROOT"), "/etc/postgresql"))
	return root
}

// debianFiles returns the main files of Debian's clusters that run on dataDir.
func debianFiles(dataDir string) (files []string) {
	dir := filepath.Join(debianRoot(), strconv.Itoa(majorOf(dataDir)))
	clusters, _ := os.ReadDir(dir) // finding nothing leaves File empty, which callers doubt
	for _, cluster := range clusters {
		file := filepath.Join(dir, cluster.Name(), MainFile)
		named, _ := dataDirectoryIn(file)
		// A cluster from before data_directory has a link in its place.
		if sameFile(cmp.Or(named.Value, filepath.Join(dir, cluster.Name(), "pgdata")), dataDir) && exists(file) {
			files = append(files, file)
		}
	}
	return files
}

// steersRecovery reports whether a file says where WAL comes from or how far to replay it.
func steersRecovery(file string) bool {
	var r reader
	r.readFile(file, 0)
	return slices.ContainsFunc(r.entries, func(e entry) bool {
		name := strings.ToLower(e.Name)
		return e.Value != "" && (strings.HasPrefix(name, "recovery_target") || name == "restore_command" || name == "recovery_min_apply_delay")
	})
}
