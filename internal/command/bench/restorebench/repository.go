package restorebench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/shop"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// factsVersion rises with any change to the workload or to what is kept.
const factsVersion = 1

// A repository is a generated backup with its WAL. It is only ever read.
type repository struct {
	dir         string // holds the tool's own folder, and the facts
	tool        tool
	compression Compression
	facts
}

// facts are what is known of a repository from its making.
type facts struct {
	Version       int    `json:"version"`
	Backup        string `json:"backup"`
	DatabaseBytes int64  `json:"database_bytes"` // at the end of the WAL
	WALBytes      int64  `json:"wal_bytes"`      // since the backups ended
	StoredBytes   int64  `json:"stored_bytes"`
	DroppedTable  string `json:"dropped_table"`
	DropXID       uint32 `json:"drop_xid"`
}

// folder is what pgahead takes as --repo.
func (r *repository) folder() string    { return filepath.Join(r.dir, "repo") }
func (r *repository) factsFile() string { return filepath.Join(r.dir, "facts.json") }

// load reports whether the repository exists, and reads its facts.
func (r *repository) load() (bool, error) {
	if _, err := os.Stat(r.dir); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	text, err := os.ReadFile(r.factsFile())
	if err == nil {
		err = json.Unmarshal(text, &r.facts)
	}
	if err == nil && r.Version != factsVersion {
		err = fmt.Errorf("it has version %d, and this pgahead makes version %d", r.Version, factsVersion)
	}
	if err != nil {
		return false, bench.Refusef("cannot use %s again: %w; delete it, or name another place with --keep", r.dir, err)
	}
	return true, nil
}

// repositories returns one for each tool and compression, and generates those that are not kept.
func (e *experiment) repositories(ctx context.Context) ([]*repository, error) {
	home := cmp.Or(e.Keep, e.lab.Host)
	var all, missing []*repository
	for _, name := range e.Tools {
		t, err := openTool(ctx, name, *e.program(name))
		if err != nil {
			return nil, err
		}
		for _, c := range e.Compressions {
			r := &repository{tool: t, compression: c}
			r.dir = filepath.Join(home, fmt.Sprintf("shop-%s-scale-%d-%s-%s", e.lab.Installs[0], e.Scale, name, c))
			if kept, err := r.load(); err != nil {
				return nil, err
			} else if !kept {
				missing = append(missing, r)
			}
			all = append(all, r)
		}
	}
	if len(missing) > 0 {
		if err := e.generate(ctx, home, missing); err != nil {
			return nil, fmt.Errorf("generating the shop workload: %w", err)
		}
	}
	if e.Keep != "" {
		for _, r := range all {
			e.lab.Stepf("%s stays for the next run; it is safe to delete", r.dir)
		}
	}
	return all, nil
}

// generate has one cluster feed all the repositories. They are made in a draft and
// moved into place, so that an interrupt leaves no part of one.
func (e *experiment) generate(ctx context.Context, home string, list []*repository) (err error) {
	draft, err := e.makeDraft(home, len(list))
	if err != nil {
		return bench.Refusef("%w; measure at a smaller --scale, or name another place with --keep", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(draft)) }()
	c, err := e.lab.Installs[0].Init(ctx, filepath.Join(draft, "primary"), pgserver.InitOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if err := e.load(ctx, c); err != nil {
		return err
	}
	feeds, err := startFeeds(ctx, c, draft, list)
	if err != nil {
		return err
	}
	for i, r := range list {
		e.lab.Stepf("generating: a backup by %s with %s", r.tool.title, r.compression)
		if r.Backup, err = feeds[i].backup(ctx); err != nil {
			return err
		}
	}
	known, err := e.trade(ctx, c)
	if err != nil {
		return err
	}
	if err := c.Remove(); err != nil {
		return err
	}
	for i, r := range list {
		known.Backup = r.Backup
		if err := r.publish(ctx, feeds[i], known); err != nil {
			return err
		}
	}
	return nil
}

func (e *experiment) makeDraft(home string, repositories int) (string, error) {
	if err := os.MkdirAll(home, 0o755); err != nil {
		return "", err
	}
	// The cluster's own WAL includes that of loading. Barman takes in WAL as it is.
	data, wal := shop.Space(e.Scale, shop.Cycles)
	if err := bench.CheckSpace(home, 2*data+wal+int64(repositories)*(data+wal)); err != nil {
		return "", err
	}
	return pgserver.MkdirTemp(home, "pgahead-draft-")
}

// load fills the tables before any archiving begins, and stops the server.
func (e *experiment) load(ctx context.Context, c *pgserver.Cluster) error {
	e.lab.Stepf("generating: the shop's tables at scale %d", e.Scale)
	if err := c.Configure(bench.Steady()...); err != nil {
		return err
	}
	if err := c.Start(ctx, append(bench.Haste(), "wal_level=minimal", "max_wal_senders=0")...); err != nil {
		return err
	}
	if err := shop.Load(ctx, c, e.Scale); err != nil {
		return err
	}
	return c.Stop(ctx)
}

// startFeeds starts the server, which archives to every repository.
func startFeeds(ctx context.Context, c *pgserver.Cluster, draft string, list []*repository) ([]feed, error) {
	feeds, commands := make([]feed, len(list)), make([]string, len(list))
	for i, r := range list {
		home, err := pgserver.MkdirTemp(draft, "")
		if err != nil {
			return nil, err
		}
		if feeds[i], err = r.tool.feed(c, home, r.compression); err != nil {
			return nil, err
		}
		commands[i] = feeds[i].archiveCommand
	}
	// A restored copy must not archive, so the backup's own configuration does not.
	if err := c.Configure("archive_mode=off", "archive_command="); err != nil {
		return nil, err
	}
	if err := c.Start(ctx, append(bench.Haste(), "archive_mode=on", "archive_command="+strings.Join(commands, " && "))...); err != nil {
		return nil, err
	}
	for _, f := range feeds {
		if err := f.begin(ctx); err != nil {
			return nil, err
		}
	}
	return feeds, nil
}

// trade runs the transactions, and returns when their WAL is archived.
func (e *experiment) trade(ctx context.Context, c *pgserver.Cluster) (f facts, err error) {
	e.lab.Stepf("generating: %d checkpoint cycles", shop.Cycles)
	f = facts{Version: factsVersion, DroppedTable: shop.DroppedTable}
	start, err := walPosition(ctx, c)
	if err != nil {
		return f, err
	}
	if f.DropXID, err = shop.Trade(ctx, c, e.Scale, shop.Cycles); err != nil {
		return f, err
	}
	end, err := walPosition(ctx, c)
	if err != nil {
		return f, err
	}
	f.WALBytes = end - start
	if f.DatabaseBytes, err = bench.Size(c.Path("base"), c.Path("global")); err != nil {
		return f, err
	}
	e.lab.Stepf("generating: the last of the archive")
	return f, c.SwitchWAL(ctx)
}

func walPosition(ctx context.Context, c *pgserver.Cluster) (bytes int64, err error) {
	text, err := c.Value(ctx, "select pg_current_wal_insert_lsn() - '0/0'")
	if err == nil {
		_, err = fmt.Sscan(text, &bytes)
	}
	return bytes, err
}

// publish moves a finished feed's folder into place, with its facts.
func (r *repository) publish(ctx context.Context, f feed, known facts) (err error) {
	if err := f.finish(ctx); err != nil {
		return err
	}
	draft := repository{dir: filepath.Join(filepath.Dir(f.folder), "finished")}
	if err := errors.Join(pgserver.Mkdir(draft.dir), os.Rename(f.folder, draft.folder())); err != nil {
		return err
	}
	if known.StoredBytes, err = bench.Size(draft.folder()); err != nil {
		return err
	}
	r.facts = known
	text, _ := json.MarshalIndent(known, "", "\t")
	if err := errors.Join(os.WriteFile(draft.factsFile(), append(text, '\n'), 0o644), bench.Sync(draft.dir)); err != nil {
		return err
	}
	return os.Rename(draft.dir, r.dir)
}
