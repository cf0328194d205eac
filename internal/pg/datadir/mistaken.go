package datadir

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

// This file tells what a path is that was given in place of a data directory.

// restoreIt names the two ways to a data directory from a backup tool's repository.
func restoreIt(tool string) string {
	return `; restore it into an empty directory with "pgahead restore -D DIR --repo REPOSITORY", or with ` + tool + ", and then run pgahead on that directory"
}

// lookalikes are known by a file that matches one of the patterns. The first fits.
var lookalikes = []struct {
	patterns []string
	what     string
}{
	{[]string{"backup/*/backup.info", "archive/*/archive.info", "*/backup.history", "backup.history"}, "it is a pgBackRest repository" + restoreIt(`"pgbackrest restore"`)},
	{[]string{"backup.manifest", "PG_VERSION.*"}, "it is a pgBackRest backup" + restoreIt(`"pgbackrest restore"`)},
	{[]string{"data.tar*", "*/data.tar*", "base/*/data.tar*", "*/base/*/data.tar*"},
		"it holds a compressed Barman backup" + restoreIt(`"barman recover" or "barman-cloud-restore"`)},
	{[]string{"backup.info", "*/backup.info", "base/*/backup.info", "*/base/*/backup.info"}, "it holds a Barman backup" + restoreIt(`"barman recover"`)},
	{[]string{"basebackups_005", "*/tar_partitions", "tar_partitions"},
		"it holds a WAL-G backup" + restoreIt(`"wal-g backup-fetch"`)},
}

var (
	tarName = lazyre.New(`\.(tgz|tar(\.(gz|lz4|zst|bz2|xz))?)$`)
	// Barman and pgBackRest sort WAL into folders with the first 16 digits.
	walName = lazyre.New(`^[0-9A-F]{16}([0-9A-F]{8}([-.].*)?)?$`)
)

// identify says what a directory without PG_VERSION is and what to do, or "".
func identify(dir string) string {
	if parent := filepath.Dir(dir); isCluster(parent) {
		return "it is a part of one; name " + parent
	}
	files := os.DirFS(dir)
	if d := (Dir{Path: dir}); d.Has("base") && d.Has("global") && first(files, nil, "PG_VERSION.*") == "" {
		return "it has lost its PG_VERSION file; restore the cluster from a backup"
	}
	if name := first(files, tarName, "base.tar*"); name != "" {
		return "it holds a base backup in tar format; " + unpack(filepath.Join(dir, name))
	}
	for _, l := range lookalikes {
		if first(files, nil, l.patterns...) != "" {
			return l.what
		}
	}
	if clusters := clustersBelow(dir); len(clusters) > 0 {
		return "there is one below it; name " + strings.Join(clusters, " or ")
	}
	if name := first(files, tarName, "*", "*/base.tar*"); name != "" {
		return "it holds tar files; if they are a base backup, " + unpack(filepath.Join(dir, name))
	}
	if first(files, walName, "*", "*/*") != "" {
		return "it holds WAL; name a restored base backup, and pass this folder to \"pgahead recover\" with --archive"
	}
	return ""
}

// first returns the first path that matches a pattern, and whose name matches
// too if that is given.
func first(files fs.FS, name *lazyre.Regexp, patterns ...string) string {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(files, pattern)
		for _, match := range matches {
			if name == nil || name.MatchString(path.Base(match)) {
				return match
			}
		}
	}
	return ""
}

func isCluster(dir string) bool {
	d := Dir{Path: dir}
	return d.Has("PG_VERSION") && d.Has("global")
}

// clustersBelow looks as deep as VERSION/NAME, which is Debian's layout.
func clustersBelow(dir string) (clusters []string) {
	for _, pattern := range []string{"*/PG_VERSION", "*/*/PG_VERSION"} {
		matches, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, match := range matches {
			if below := filepath.Join(dir, path.Dir(match)); isCluster(below) {
				clusters = append(clusters, below)
			}
		}
	}
	return clusters
}

// unpack says how to make a data directory of a tar file and those beside it.
func unpack(file string) string {
	command := "tar -xf "
	if strings.HasSuffix(file, ".lz4") {
		command = "tar -I lz4 -xf " // the one format that tar does not recognise
	}
	return fmt.Sprintf("give its folder to \"pgahead restore -D DIR --repo\", or unpack it into an empty directory of mode 0700 with \"%s%s -C DIR\", any pg_wal.tar into DIR/pg_wal "+
		"and any numbered tar file into its path in DIR/tablespace_map, then run pgahead on DIR", command, quote.Shell(file))
}
