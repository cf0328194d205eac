package restorebench

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A Tool is a backup tool, by the name of its program.
type Tool string

// The tools.
const (
	PgBackRest Tool = "pgbackrest"
	Barman     Tool = "barman"
)

// stanza is the cluster's name in every repository.
const stanza = "shop"

// A tool is an installed Tool.
type tool struct {
	name  Tool
	title string // with its version
	driver
}

// A driver runs a tool.
type driver interface {
	// feed prepares a repository for the stopped cluster, with all its files in home.
	feed(c *pgserver.Cluster, home string, compression Compression) (feed, error)
	// restore leaves the trial's cluster ready for the server to recover: to the end
	// of the WAL, or to just before a transaction if that is not 0.
	restore(ctx context.Context, t *trial, beforeXID uint32) error
	// method says how it restores, for the notes.
	method(remote bool) string
}

// A feed is a repository in the making.
type feed struct {
	folder         string
	archiveCommand string
	begin          func(context.Context) error // once the server runs
	backup         func(context.Context) (label string, err error)
	finish         func(context.Context) error // once the server has archived all
}

func nothing(context.Context) error { return nil }

var versionNumber = regexp.MustCompile(`\d+\.\d+(\.\d+)?`)

func openTool(ctx context.Context, name Tool, program string) (tool, error) {
	t, ask := tool{name, "pgBackRest", pgBackRest{program}}, "version"
	if name == Barman {
		t, ask = tool{name, "Barman", barman{program}}, "--version"
	}
	out, err := pgserver.Command(ctx, program, ask).CombinedOutput()
	if err != nil {
		return t, bench.Refusef("the server's user cannot run %s: %w; give another path with --%s\n%s", program, err, name, out)
	}
	t.title = strings.TrimSpace(t.title + " " + versionNumber.FindString(string(out)))
	return t, nil
}

type pgBackRest struct{ program string }

func (p pgBackRest) feed(c *pgserver.Cluster, home string, compression Compression) (feed, error) {
	// The wait for WAL is long because one archiver serves every repository.
	s, err := c.NewStanza(p.program, home, stanza, "repo1-bundle=y", "archive-timeout=1800", fmt.Sprint("process-max=", runtime.NumCPU()),
		"compress-type="+map[Compression]string{Zstd: "zst", Gzip: "gz"}[compression])
	if err != nil {
		return feed{}, err
	}
	return feed{
		folder: s.Repo, archiveCommand: s.ArchiveCommand(), finish: nothing,
		begin:  func(ctx context.Context) error { return s.Create(ctx) },
		backup: func(ctx context.Context) (string, error) { return s.Backup(ctx, "full") },
	}, nil
}

// fastest returns the settings with which pgBackRest restores fastest.
func (pgBackRest) fastest(remote bool) []string {
	processes := runtime.NumCPU()
	if remote { // each has one request in flight, and must not leave its core idle
		processes *= 4
	}
	return []string{fmt.Sprint("process-max=", processes), "archive-async=y", "archive-get-queue-max=4GiB"}
}

func (p pgBackRest) method(remote bool) string {
	return "restores from bundles with " + strings.Join(p.fastest(remote), " ") + ", and its spool beside the data directory"
}

func (p pgBackRest) restore(ctx context.Context, t *trial, beforeXID uint32) error {
	settings := append(p.fastest(t.s3 != nil), "repo1-path="+t.repository.folder())
	if t.s3 != nil {
		settings = append(settings, t.s3.PgBackRestSettings(s3Prefix)...)
	}
	// On the file system of pg_wal, a segment leaves the spool by a rename.
	s, err := pgserver.OpenStanza(p.program, t.dir, stanza, settings...)
	if err != nil {
		return err
	}
	var args []string
	if beforeXID != 0 {
		args = []string{"--type=xid", fmt.Sprint("--target=", beforeXID), "--target-exclusive"}
	}
	return s.Restore(ctx, t.cluster.Dir, args...)
}
