// Package verify checks every page of every relation in a PostgreSQL data
// directory: of a stopped, crashed or running cluster, or of a plain base
// backup. It writes nothing.
//
// It reads the files on all cores and checks each page's header and, if the
// cluster has them, its checksum; and it checks the lengths of the files. What
// fails is only a suspect, because two kinds of bad page are normal:
//
//	          running server             crash or backup
//	suspect --read again, and it is--+-- WAL or a reset will --+--> Problems
//	          good or gone: forgotten    replace it: Pending
//
// A page of zeros is valid in itself. Runs of them are listed, and are damage only
// where something else shows that they held data.
//
// Memory does not grow with the size of the relations, only with the number of
// files, of suspects and of such runs.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/owners"
	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// ErrRefused matches an error that came before any page was read, such as for a
// directory that holds no cluster or cannot be listed.
var ErrRefused = errors.New("cannot verify")

// Options say what to check. Only DataDir is required.
type Options struct {
	// DataDir is the data directory.
	DataDir string
	// Engine does the I/O, and Run leaves it open. If it is nil, Run uses one of
	// its own with the default settings.
	Engine *aio.Engine
	// Jobs is the number of CPUs to use; 0 is all.
	Jobs int
	// Memory bounds the read buffers, in bytes; 0 is a quarter of what there is.
	// The engine's concurrency times its combine limit is all that they need.
	Memory int64
	// WAL supplies the log that tells torn pages from damage; nil is DataDir's pg_wal.
	WAL wal.Source
	// Progress, if set, gets the bytes read so far and in all. Several goroutines
	// call it at once, so done may go back a little.
	Progress func(done, total int64)
}

// State is the condition in which a directory was found.
type State string

// The states of a directory.
const (
	Stopped State = "stopped" // shut down cleanly
	Unclean State = "unclean" // crashed, a stopped standby, or recovered and not yet opened
	Running State = "running"
	Backup  State = "backup" // it has a backup_label
)

// Problem is one bad page, one run of zero pages, or one file of the wrong length.
type Problem struct {
	// File is relative to the data directory.
	File string `json:"file"`
	// Block counts from the start of File, as pg_checksums does. For a file of
	// the wrong length it is the first block that is missing or too many.
	Block uint32 `json:"block"`
	// ForkBlock counts across the fork's files, as the server and a ctid do.
	ForkBlock page.Number `json:"fork_block"`
	Reason    string      `json:"reason"`
	// Blocks is the length of a run of zero pages, and otherwise 0.
	Blocks uint32 `json:"blocks,omitempty"`
	// Database and Relation are set for damage, where the catalogs can be read.
	Database string `json:"database,omitempty"`
	Relation string `json:"relation,omitempty"`
}

// String spells p on one line.
func (p Problem) String() string {
	place := fmt.Sprintf("%s, block %d", p.File, p.Block)
	if p.Blocks > 1 {
		place = fmt.Sprintf("%s, blocks %d to %d", p.File, p.Block, p.Block+p.Blocks-1)
	}
	if uint32(p.ForkBlock) != p.Block {
		place += fmt.Sprintf(" (%d of the fork)", p.ForkBlock)
	}
	switch {
	case p.Relation == "":
		return place + ": " + p.Reason
	case p.Database == "":
		return fmt.Sprintf("%s: %s (%s)", place, p.Reason, p.Relation)
	}
	return fmt.Sprintf("%s: %s (%s in database %q)", place, p.Reason, p.Relation, p.Database)
}

// Result is what a run found. Its lists are in order of file and block.
type Result struct {
	State      State `json:"state"`
	Checksums  bool  `json:"checksums"` // the cluster has them
	Files      int   `json:"files"`
	Pages      int64 `json:"pages"`       // all that were read, empty ones included
	EmptyPages int64 `json:"empty_pages"` // all zeros, which is valid
	// Problems are damage.
	Problems []Problem `json:"problems"`
	// Pending are bad now, but recovery will overwrite or remove them unread.
	Pending []Problem `json:"pending"`
	// ZeroRuns are the runs of zero pages that may never have held data, apart
	// from those of free space and visibility maps.
	ZeroRuns []Problem `json:"zero_runs"`
	// Skipped names the stray and temporary files among the relations.
	Skipped []string `json:"skipped"`
	// Warnings say why some problems could not be told from torn pages, or
	// zero pages from damage.
	Warnings []string `json:"warnings"`
}

// Run checks a directory. It goes on after damage, which is no error: look at
// Result.Problems. With an error the check is incomplete and the Result empty.
func Run(ctx context.Context, o Options) (Result, error) {
	c, err := open(o)
	if err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if c.Engine == nil {
		if c.Engine, err = aio.New(aio.Config{}); err != nil {
			return Result{}, err
		}
		defer c.Engine.Close()
	}
	c.names = owners.New(c.dir, scan.Options{Engine: c.Engine, Memory: c.Memory, Jobs: c.Jobs})
	defer c.names.Close()
	suspects, err := c.scan(ctx)
	if err != nil {
		return Result{}, err
	}
	for fork := range forks(c.files) {
		suspects = append(suspects, c.checkLengths(fork)...)
	}
	if suspects, err = c.judge(ctx, suspects); err != nil {
		return Result{}, err
	}
	lost, unused, err := c.judgeZeros(ctx)
	if err != nil {
		return Result{}, err
	}
	suspects = append(suspects, lost...)
	slices.SortFunc(suspects, compareSuspects)
	c.report(ctx, suspects, unused)
	return c.result, nil
}

// checker is one run.
type checker struct {
	Options
	dir       *datadir.Dir
	files     []datadir.File
	databases []datadir.Database
	names     *owners.Finder
	zeros     []suspect                 // the runs of zero pages, in order
	roots     map[effect.ForkID]wal.LSN // of the B-trees that have one
	result    Result
}

func open(o Options) (*checker, error) {
	if o.Jobs < 0 || o.Memory < 0 {
		return nil, errors.New("jobs and memory must not be negative")
	}
	o.Jobs = cmp.Or(o.Jobs, runtime.GOMAXPROCS(0))
	o.Memory = cmp.Or(o.Memory, machine.DefaultMemory())
	dir, err := datadir.Open(o.DataDir)
	if err != nil {
		return nil, err
	}
	state, err := stateOf(dir)
	if err != nil {
		return nil, err
	}
	listing, err := dir.Walk()
	if err != nil {
		return nil, err
	}
	if state == Backup {
		if err := checkBackup(dir, listing); err != nil {
			return nil, err
		}
	}
	return &checker{Options: o, dir: dir, files: listing.Files, databases: listing.Databases, roots: map[effect.ForkID]wal.LSN{}, result: Result{
		State: state, Checksums: dir.Control.Checksums, Files: len(listing.Files),
		Problems: []Problem{}, Pending: []Problem{}, ZeroRuns: []Problem{},
		Skipped: append([]string{}, listing.Skipped...), Warnings: []string{},
	}}, nil
}

func stateOf(dir *datadir.Dir) (State, error) {
	switch err := dir.CheckStopped(); {
	case errors.Is(err, datadir.ErrRunning):
		return Running, nil
	case err != nil:
		return "", err
	case dir.Has(backup.LabelFile):
		return Backup, nil
	case dir.Control.State == control.ShutDown:
		return Stopped, nil
	}
	return Unclean, nil
}

// checkBackup refuses a backup that has pages where the walk does not find them,
// since it would pass without their being read.
func checkBackup(dir *datadir.Dir, listing *datadir.Listing) error {
	label, err := dir.Label()
	if err != nil {
		return err
	} else if label != nil && label.Incremental {
		return fmt.Errorf("%s is an incremental backup; make a full one of it with pg_combinebackup first", dir.Path)
	}
	data, err := os.ReadFile(dir.Join(backup.MapFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	spaces, err := backup.ParseTablespaceMap(data)
	for _, space := range spaces {
		if !slices.Contains(listing.Tablespaces, space.OID) {
			return fmt.Errorf("%s names a tablespace that has no link yet; link %s to the backup's copy of %q",
				backup.MapFile, dir.Join(datadir.TablespaceLink(space.OID)), space.Path)
		}
	}
	return err
}

// judge drops the suspects that were only caught in mid-write, and excuses those
// that recovery will replace.
func (c *checker) judge(ctx context.Context, suspects []suspect) (_ []suspect, err error) {
	if len(suspects) == 0 {
		return nil, nil
	}
	c.noticeStart()
	slices.SortFunc(suspects, compareSuspects)
	switch file := c.dir.Control; c.result.State {
	case Stopped:
		return suspects, nil
	case Running:
		// A server that has finished recovery will not replay its WAL, so the
		// images in it excuse nothing.
		suspects, err = c.reread(ctx, suspects)
		if err != nil || file.State != control.InCrashRecovery && file.BackupStart == 0 {
			return suspects, err
		}
	}
	return suspects, c.findPending(ctx, suspects)
}

// noticeStart allows for a server that has started since the run began.
func (c *checker) noticeStart() {
	if errors.Is(c.dir.CheckStopped(), datadir.ErrRunning) {
		c.result.State = Running
	}
}

func (c *checker) warnf(format string, args ...any) {
	c.result.Warnings = append(c.result.Warnings, fmt.Sprintf(format, args...))
}

func (c *checker) report(ctx context.Context, suspects, unused []suspect) {
	for _, s := range suspects {
		if p := c.describe(s); s.excuse == "" {
			p.Database, p.Relation = c.names.Names(ctx, s.file.Relation)
			c.result.Problems = append(c.result.Problems, p)
		} else {
			p.Reason += "; " + s.excuse
			c.result.Pending = append(c.result.Pending, p)
		}
	}
	for _, s := range unused {
		if s.file.Fork == wal.MainFork || s.file.Fork == wal.InitFork {
			c.result.ZeroRuns = append(c.result.ZeroRuns, c.describe(s))
		}
	}
}

func (c *checker) describe(s suspect) Problem {
	segment := uint32(s.first) / c.dir.Control.SegmentBlocks
	p := Problem{
		File:      c.dir.ForkPath(s.file.Relation, s.file.Fork, segment),
		Block:     uint32(s.first) % c.dir.Control.SegmentBlocks,
		ForkBlock: s.first,
		Reason:    s.reason,
	}
	switch s.kind {
	case excess:
		p.File, p.Block = s.file.Path, c.dir.Control.SegmentBlocks
	case zeroed:
		p.Blocks = s.blocks
	}
	return p
}
