package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/replay/autoconf"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Overrides are what the operator asks for besides the configuration.
type Overrides struct {
	ConfigFile string

	Archive, RestoreCommand string
	// Repository is a backup repository's WAL. RepositoryCommand is its tool's own
	// restore_command, or "": the server is given it, and pgahead never runs it.
	Repository        repo.Archive
	RepositoryCommand string
	// Backups says that a repository is named, which a crashed primary may take pages from.
	Backups bool
	// HasTarget says that TargetKind and TargetValue count. target.None then
	// takes any target away.
	HasTarget   bool
	TargetKind  target.Kind
	TargetValue string
	Inclusive   *bool
	Timeline    string

	ArchiveOff bool
	// ForGood are settings that stay in postgresql.auto.conf after recovery.
	ForGood []conf.Setting
	// Restoring says that the flags alone steer the run. The configuration is that of
	// another time and perhaps another machine, and may be missing or unreadable.
	Restoring bool
	// Unconfigured leaves the files unread, for a look at the WAL of a directory
	// that has no signal file.
	Unconfigured bool
}

// namesSource reports whether a flag says where WAL comes from.
func (o *Overrides) namesSource() bool {
	return o.Archive != "" || o.RestoreCommand != "" || o.Repository != nil
}

// Settings is the server's configuration, with the overrides laid over it.
type Settings struct {
	HintsLogged  bool
	AllowInPlace bool // allow_in_place_tablespaces
	HotStandby   bool
	// Archived says whether the configuration, before any override, archives WAL.
	Archived bool
	// Unsure lists what is not known about the configuration.
	Unsure []error

	// The rest applies only with a signal file.
	Target target.Target
	// TargetPlace is where Target is set, or "" if a flag sets it.
	TargetPlace    string
	Timeline       wal.Timeline // 0 for the current one or the latest
	Latest         bool
	Delay          time.Duration
	Archive        string // a folder to read in place
	Repository     repo.Archive
	RestoreCommand string
	// OwnCommands says that the configuration has commands that a run executes.
	OwnCommands bool

	flags      Overrides
	flagTarget target.Target
	server     *conf.Settings // without pgahead's lines that have served
	auto       *autoconf.File
	stored     []conf.Setting // what the flags add to postgresql.auto.conf
	saved      bool
	unreadable error // why a restored configuration was left unread
	report     func(change string)

	archiveMode                string // off, on or always
	cleanupCommand, endCommand string
	summarizes                 bool
	keepBytes, slotKeepBytes   int64 // wal_keep_size, and max_slot_wal_keep_size or -1
}

const (
	restoreCommand = "restore_command"
	targetTimeline = "recovery_target_timeline"
	targetAction   = "recovery_target_action"
)

// ReadSettings reads a directory's configuration. It writes nothing. Later
// changes to postgresql.auto.conf are told to report.
func ReadSettings(ctx context.Context, d *Dir, flags Overrides, report func(string)) (*Settings, error) {
	s := &Settings{flags: flags, report: report}
	now := autoconf.Recovery{Timeline: d.Control.Copy.Timeline, Signalled: d.Mode == Signalled, Primary: !d.Control.InRecovery()}
	if d.Label != nil {
		now.BackupStart = d.Label.Start
	}
	if flags.Unconfigured && d.Mode != Signalled {
		s.auto = new(autoconf.File)
		return s, s.readCommon(d)
	}
	var err error
	if s.server, err = conf.Load(d.Data.Path, flags.ConfigFile); err != nil && flags.Restoring {
		s.unreadable = err
	} else if err != nil {
		return nil, failure.Configuration.Mark(err)
	}
	generated := func(command string) bool { _, ok := walsource.FolderOf(command); return ok }
	if s.auto, err = autoconf.Open(ctx, d.FS, d.Data, now, generated); err != nil {
		return nil, err
	}
	if s.server, err = s.server.WithAuto(s.auto.Content()); err == nil {
		err = s.readCommon(d)
	}
	if err == nil {
		err = s.readRecovery(d)
	}
	switch {
	case err != nil || d.Mode != Signalled:
	case !flags.Restoring:
		err = s.judge()
	case d.Standby:
		s.auto.Set(s.stored...)
	}
	return s, failure.Configuration.Mark(err)
}

func (s *Settings) readCommon(d *Dir) error {
	var errs []error
	flag := func(name string, def bool) bool {
		on, err := s.server.Bool(name, def)
		errs = append(errs, err)
		return on
	}
	megabytes := func(name string, def int64) int64 {
		n, err := s.server.Size(name, 1<<20, def)
		errs = append(errs, err)
		return n
	}
	// A crashed server may have had wal_log_hints from a command line that is lost.
	s.HintsLogged = flag("wal_log_hints", (d.Mode == Crashed || s.flags.Restoring && !s.Found()) && d.Control.Parameters.WALLogHints) || d.Control.Checksums
	s.AllowInPlace, s.HotStandby, s.summarizes = flag("allow_in_place_tablespaces", false), flag("hot_standby", true), flag("summarize_wal", false)
	s.keepBytes, s.slotKeepBytes = megabytes("wal_keep_size", 0), megabytes("max_slot_wal_keep_size", -1)
	switch {
	case strings.EqualFold(s.server.String("archive_mode"), "always"):
		s.archiveMode = "always"
	case flag("archive_mode", false):
		s.archiveMode = "on"
	default:
		s.archiveMode = "off"
	}
	if s.Archived = s.archiveMode != "off"; s.flags.ArchiveOff {
		s.archiveMode = "off"
	}
	return errors.Join(errs...)
}

func (s *Settings) readRecovery(d *Dir) (err error) {
	file := s.server
	if d.Mode != Signalled || s.flags.Restoring {
		file = nil
	}
	s.cleanupCommand, s.endCommand = file.String("archive_cleanup_command"), file.String("recovery_end_command")
	if s.Delay, err = file.Duration("recovery_min_apply_delay", time.Millisecond); err != nil {
		return err
	}
	if s.flags.Timeline != "" || s.flags.Restoring && s.server.String(targetTimeline) != "" {
		s.stored = append(s.stored, conf.Setting{Name: targetTimeline, Value: cmp.Or(s.flags.Timeline, "latest")})
	}
	if s.Timeline, s.Latest, err = target.Timeline(cmp.Or(s.flags.Timeline, file.String(targetTimeline)), 0); err != nil && s.flags.Timeline != "" {
		return failure.Usage.Mark(err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", file.Place(targetTimeline), err)
	}
	if err := errors.Join(s.readTarget(file), s.readSource(file, d.Standby)); err != nil {
		return err
	}
	if d.Mode != Signalled {
		s.Target = target.Target{}
	}
	return nil
}

func (s *Settings) readTarget(file *conf.Settings) error {
	configured, err := target.FromSettings(file)
	if err != nil && !s.flags.HasTarget {
		return err
	}
	inclusive, err := file.Bool("recovery_target_inclusive", true)
	if err != nil {
		return err
	}
	if s.flags.Inclusive != nil {
		inclusive = *s.flags.Inclusive
	}
	if s.Target = configured; s.flags.HasTarget {
		if s.Target, err = target.Parse(s.flags.TargetKind, s.flags.TargetValue, inclusive, s.server); err != nil {
			return failure.Usage.Mark(err)
		}
		s.flagTarget = s.Target
	} else {
		s.Target.Inclusive, s.TargetPlace = inclusive, configured.Place(file)
	}
	if s.flags.HasTarget || s.flags.Inclusive != nil && s.Target.Kind != target.None {
		s.auto.Withdraw(target.Names()...)
		users, err := s.server.WithAuto(s.auto.Content())
		if err != nil {
			return err
		}
		s.stored = append(s.stored, s.Target.Settings(users)...)
		// An action that an earlier recovery has left would promote the new standby.
		if s.flags.Restoring && s.Target.Kind != target.None && users.String(targetAction) != "" {
			s.stored = append(s.stored, conf.Setting{Name: targetAction, Value: "pause"})
		}
	}
	return nil
}

func (s *Settings) readSource(file *conf.Settings, standby bool) (err error) {
	configured := file.String(restoreCommand)
	folder, generated := walsource.FolderOf(configured)
	switch {
	case s.flags.Archive != "":
		s.Archive, err = filepath.Abs(s.flags.Archive)
	case s.flags.RestoreCommand != "":
		s.RestoreCommand = s.flags.RestoreCommand
		s.stored = append(s.stored, conf.Setting{Name: restoreCommand, Value: s.RestoreCommand})
	case s.flags.Repository != nil:
		if s.Repository = s.flags.Repository; s.flags.RepositoryCommand != "" || !standby {
			s.stored = append(s.stored, conf.Setting{Name: restoreCommand, Value: cmp.Or(s.flags.RepositoryCommand, stopsServer)})
		}
	case generated && s.auto.Owns(restoreCommand):
		s.Archive = folder
	default:
		s.RestoreCommand, s.OwnCommands = configured, configured != ""
	}
	if s.Archive != "" {
		s.stored = append(s.stored, conf.Setting{Name: restoreCommand, Value: s.folderCommand(false)})
	}
	s.OwnCommands = s.OwnCommands || s.cleanupCommand != "" || s.endCommand != ""
	return err
}

// The restore_commands for a repository that the server has no way to read. It
// needs one with recovery.signal, and a status above 125 keeps it from promoting short.
const (
	stopsServer  = `[ -f standby.signal ]&&exit 1;echo "pgahead has not finished reading the repository: run it again with --repo">&2;exit 126`
	findsNothing = `exit 1 # pgahead has put the WAL of the repository in pg_wal`
)

// ReadsInPlace reports whether pgahead reads the archive itself, and so needs memory for it.
func (s *Settings) ReadsInPlace() bool { return s.Archive != "" || s.Repository != nil }

// ownsCommand reports whether the server's restore_command, if any, is of pgahead's making.
func (s *Settings) ownsCommand() bool {
	return s.Archive != "" || s.Repository != nil && s.flags.RepositoryCommand == ""
}

func (s *Settings) folderCommand(handedOver bool, withheld ...string) string {
	return walsource.Uncut(walsource.RestoreCommand(s.Archive, handedOver, withheld...), wal.Version(s.server.Major()))
}

// judge refuses a configuration that was meant to steer recovery and does not,
// and notes what else is not understood.
func (s *Settings) judge() error {
	if s.server.File() == "" {
		s.Unsure = append(s.Unsure, fmt.Errorf("no %s was found for this directory, so its restore_command and target are unknown. Name it with --config-file", conf.MainFile))
	}
	s.auto.Set(s.stored...)
	final, err := s.server.WithAuto(s.auto.Content())
	if err != nil {
		return err
	}
	var errs []error
	for _, p := range final.Problems() {
		if p.Recovery {
			errs = append(errs, p.Err)
		} else if !p.Understood {
			s.Unsure = append(s.Unsure, p.Err)
		}
	}
	return errors.Join(errs...)
}

// save writes the changes to postgresql.auto.conf, and tells of each.
func (s *Settings) save(ctx context.Context, d *Dir) error {
	s.auto.SetForGood(s.flags.ForGood...)
	if s.flags.ArchiveOff {
		s.auto.SetForGood(conf.Setting{Name: "archive_mode", Value: "off"})
	}
	if s.auto.Changed() {
		if err := d.beginChange(); err != nil {
			return err
		}
		changes, err := s.auto.Save(ctx)
		for _, change := range changes {
			s.report(change)
		}
		if err != nil {
			return err
		}
	}
	s.saved = true
	return nil
}

// releaseFolder is for a hand-over after which pg_wal has all the WAL that was
// read. The server can then do without the archive: a standby that has another
// source is not told of it, and no other server stops if it is gone.
func (s *Settings) releaseFolder(standby bool, withheld []string) error {
	if !s.ownsCommand() {
		return nil
	}
	s.auto.Withdraw(restoreCommand)
	if s.Repository != nil {
		if !standby {
			s.auto.Set(conf.Setting{Name: restoreCommand, Value: findsNothing})
		}
		return nil
	}
	users, err := s.server.WithAuto(s.auto.Content())
	if err == nil && (!standby || users.String("primary_conninfo") == "" && users.String(restoreCommand) == "") {
		s.auto.Set(conf.Setting{Name: restoreCommand, Value: s.folderCommand(true, withheld...)})
	}
	return err
}

// Overruled returns the settings that flags ask for and that the server's last
// command line would override.
func (s *Settings) Overruled() (names []string) {
	if s.flags.HasTarget {
		names = target.Names()
	}
	if s.flags.Timeline != "" {
		names = append(names, targetTimeline)
	}
	if s.flags.namesSource() {
		names = append(names, restoreCommand)
	}
	if s.flags.ArchiveOff && s.Archived {
		names = append(names, "archive_mode")
	}
	var found []string
	for _, name := range names {
		if s.server.OnCommandLine(name) {
			found = append(found, name)
		}
	}
	return found
}

// HasSource reports whether the configuration gives a standby further WAL.
func (s *Settings) HasSource() bool {
	final, err := s.server.WithAuto(s.auto.Content())
	return err == nil && final.String("primary_conninfo")+final.String(restoreCommand) != ""
}

// Found reports whether the server's main configuration file is known.
func (s *Settings) Found() bool { return s.server.File() != "" }

// Stored reports whether the configuration on disk has what the flags ask for.
func (s *Settings) Stored() bool {
	return s.saved || !s.auto.Changed() && (!s.flags.ArchiveOff || !s.Archived)
}
