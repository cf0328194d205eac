package recovery

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/target"
	"github.com/pgahead/pgahead/wal"
)

// settings is the server's configuration, with the options laid over it.
type settings struct {
	hintsLogged  bool
	archiveMode  string // off, on or always
	allowInPlace bool   // allow_in_place_tablespaces

	// The rest applies only with a signal file.
	target         target.Target
	timeline       wal.Timeline // 0 for the current one or the latest
	latest         bool
	delay          time.Duration
	restoreCommand string
	cleanupCommand string
	endCommand     string

	overrides []conf.Setting // what the options add to postgresql.auto.conf
}

func (s *settings) hasTarget() bool { return s.target.Kind != target.None }

var targetKinds = map[TargetKind]target.Kind{
	TargetTime: target.Time, TargetXID: target.XID, TargetLSN: target.LSN, TargetName: target.Name, TargetImmediate: target.Immediate,
}

func (j *job) readSettings() error {
	file, err := conf.Load(j.dir.Path, j.opt.ConfigFile)
	if err != nil {
		return err
	}
	// A crashed server may have had wal_log_hints from its command line.
	logHints, err := file.Bool("wal_log_hints", j.mode == crashed && j.control.Parameters.WALLogHints)
	if err != nil {
		return err
	}
	j.hintsLogged = j.control.Checksums || logHints
	if j.allowInPlace, err = file.Bool("allow_in_place_tablespaces", false); err != nil {
		return err
	}
	j.archiveMode = "off"
	if strings.EqualFold(file.String("archive_mode"), "always") {
		j.archiveMode = "always"
	} else if on, err := file.Bool("archive_mode", false); err != nil {
		return err
	} else if on {
		j.archiveMode = "on"
	}
	if j.mode != signalled {
		file = nil
	}
	j.cleanupCommand, j.endCommand = file.String("archive_cleanup_command"), file.String("recovery_end_command")
	if j.delay, err = file.Duration("recovery_min_apply_delay", time.Millisecond); err != nil {
		return err
	}
	if j.delay > 0 && j.opt.Promote {
		j.warnf("recovery_min_apply_delay does not hold back a promotion")
		j.delay = 0
	}
	return errors.Join(j.readTarget(file), j.readTimeline(file), j.readSource(file))
}

func (j *job) readTarget(file *conf.Settings) (err error) {
	given := j.opt.Target
	inclusive, err := file.Bool("recovery_target_inclusive", true)
	if err != nil {
		return err
	}
	if given.Inclusive != nil {
		inclusive = *given.Inclusive
	}
	if kind, ok := targetKinds[given.Kind]; ok {
		j.target, err = target.Parse(kind, given.Value, inclusive, file)
	} else if given.Kind != ConfiguredTarget {
		err = fmt.Errorf("%d is not a kind of target", given.Kind)
	} else if j.target, err = target.FromSettings(file); given.Inclusive != nil {
		j.target.Inclusive = inclusive
	}
	if err != nil {
		return err
	}
	if j.targetGiven() {
		j.overrides = append(j.overrides, j.target.Settings(file)...)
	}
	if j.hasTarget() && j.mode == signalled {
		j.result.Target = j.target.String()
	} else {
		j.target = target.Target{}
	}
	return nil
}

func (j *job) targetGiven() bool {
	return j.opt.Target.Kind != ConfiguredTarget || j.opt.Target.Inclusive != nil && j.hasTarget()
}

func (j *job) readTimeline(file *conf.Settings) (err error) {
	const name = "recovery_target_timeline"
	if j.opt.Timeline != "" {
		j.overrides = append(j.overrides, conf.Setting{Name: name, Value: j.opt.Timeline})
	}
	j.timeline, j.latest, err = target.Timeline(cmp.Or(j.opt.Timeline, file.String(name)), 0)
	return err
}

func (j *job) readSource(file *conf.Settings) (err error) {
	const name = "restore_command"
	switch {
	case j.opt.Archive != "":
		j.opt.Archive, err = filepath.Abs(j.opt.Archive)
		j.overrides = append(j.overrides, conf.Setting{Name: name, Value: archive.RestoreCommand(j.opt.Archive, false)})
	case j.opt.RestoreCommand != "":
		j.restoreCommand = j.opt.RestoreCommand
		j.overrides = append(j.overrides, conf.Setting{Name: name, Value: j.restoreCommand})
	default:
		j.restoreCommand = file.String(name)
	}
	return err
}

// amendConfiguration makes settings win in postgresql.auto.conf.
func (j *job) amendConfiguration(ctx context.Context, set []conf.Setting) error {
	if len(set) == 0 {
		return nil
	}
	path := j.dir.Join(conf.AutoFile)
	before, err := j.fs.ReadFile(ctx, path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	after := conf.Amend(before, set)
	if bytes.Equal(before, after) {
		return nil
	}
	j.noteChange()
	return j.fs.WriteFile(ctx, path, after)
}

// withdrawTarget takes back a target and a timeline that the options put in the
// configuration, so that they hold for no standby or restore of this cluster.
func (j *job) withdrawTarget(ctx context.Context) error {
	var set []conf.Setting
	if j.targetGiven() {
		for _, name := range target.Names()[:5] {
			set = append(set, conf.Setting{Name: name})
		}
		if j.opt.Target.Inclusive != nil {
			set = append(set, conf.Setting{Name: "recovery_target_inclusive", Value: "on"})
		}
	}
	if j.opt.Timeline != "" {
		set = append(set, conf.Setting{Name: "recovery_target_timeline", Value: "latest"})
	}
	return j.amendConfiguration(ctx, set)
}
