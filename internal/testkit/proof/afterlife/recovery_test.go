package afterlife

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

const autoConf = "postgresql.auto.conf"

// A recoverer is what differs between the two lives.
type recoverer interface {
	// recover launches the subject with its recovery done or under way, and
	// returns the state in which it settles.
	recover() string
	// tidy runs while the subject is a stopped primary. It takes out of the
	// configuration what was put there for the recovery.
	tidy()
}

// A request is one wish for the recovery, as a setting and as pgahead's flag.
type request struct{ setting, flag string }

func (s *scene) requests() (list []request) {
	if command := s.restoreCommand(); s.folder() {
		list = append(list, request{"restore_command=" + command, "--archive=" + s.path("source")})
	} else if command != "" {
		list = append(list, request{"restore_command=" + command, "--restore-command=" + command})
	}
	if s.Target == "immediate" {
		list = append(list, request{"recovery_target=immediate", "--target-immediate"})
	} else if s.Target != "" {
		list = append(list, request{"recovery_target_" + s.Target + "=" + s.target, "--target-" + s.Target + "=" + s.target})
	}
	if s.Exclusive {
		list = append(list, request{"recovery_target_inclusive=off", "--target-inclusive=false"})
	}
	if s.Timelines == abandoned && s.Signal != "" {
		list = append(list, request{"recovery_target_timeline=current", "--target-timeline=current"})
	}
	return list
}

func (s *scene) restoreCommand() string {
	file := "'" + s.path("source") + "'/%f"
	switch s.Source {
	case plainFolder:
		return "cp " + file + " %p"
	case gzipFolder:
		return "test -e " + file + ".gz && gzip -dc " + file + ".gz >%p"
	case copyCommand:
		return pgserver.RestoreCommand(s.path("archive"))
	case scriptCommand:
		return "cd . && " + pgserver.RestoreCommand(s.path("archive"))
	case moveCommand: // the server itself fetches a history file more than once
		return "case %f in *.history) cp " + file + " %p;; *) mv " + file + " %p;; esac"
	}
	return ""
}

// prepare puts in the configuration what is not given as flags, and returns the rest.
func (s *scene) prepare() (settings, flags []string) {
	s.subject.amend("recovery_target_action=" + s.Action)
	for _, r := range s.requests() {
		if s.Flags {
			settings, flags = append(settings, r.setting), append(flags, r.flag)
		} else {
			s.subject.amend(r.setting)
		}
	}
	return settings, flags
}

// serverAlone is the reference. It does by hand what pgahead's flags promise.
type serverAlone struct {
	*scene
	original string // postgresql.auto.conf
}

func (r *serverAlone) recover() string {
	n := r.subject
	r.original = read(n.Path(autoConf))
	settings, _ := r.prepare()
	if r.Promote {
		settings = append(settings, "recovery_target_action=promote")
	} else if r.Restore && r.Target != "" { // whatever action the backup has
		settings = append(settings, "recovery_target_action=pause")
	}
	if r.MoreConnections {
		n.amend(moreConnections)
	}
	r.override(settings...)
	n.launch()
	state := n.settle()
	switch {
	case r.Promote:
		if state == waiting || state == closed {
			n.promote()
			state = writable
		}
		r.override()
		if r.Timelines == abandoned && r.Source != noSource {
			r.keepHistory()
		}
	case r.folder() && r.Streams: // a standby that can stream does not keep --archive
		r.override(settings[1:]...)
		if n.open() {
			await("the reload", func() bool { return n.is("current_setting('restore_command') = ''") })
		}
	}
	return state
}

// keepHistory gives the subject the history file of the timeline that its own
// skipped, as pgahead does. Without it no standby can cross the switch.
func (s *scene) keepHistory() {
	status := ".done"
	if s.ArchiveMode == "always" {
		status = ".ready"
	}
	s.giveHistory(s.subject, status)
}

func (r *serverAlone) override(settings ...string) {
	write(r.subject.Path(autoConf), r.original+confLines(settings...))
	if r.subject.PID() != 0 {
		get(r.subject.Run(r.t.Context(), "pg_ctl", "reload"))
	}
}

func (r *serverAlone) tidy() { r.override() }

func (n *node) promote() {
	get(n.Run(context.Background(), "pg_ctl", "promote", "--no-wait"))
	n.awaitPrimary()
}

// withPgahead runs pgahead before the server.
type withPgahead struct {
	*scene
	binary     string
	transcript strings.Builder
}

func (r *withPgahead) recover() string {
	_, flags := r.prepare()
	switch r.Runs {
	case promoteNext:
		must(r.run(flags...))
		flags = nil
		if r.folder() && r.Streams {
			flags = []string{r.requests()[0].flag}
		}
	case wrongTarget:
		if r.run(append(flags, "--promote", "--target-name=nowhere")...) == nil {
			must(fmt.Errorf("pgahead reached a target that does not exist"))
		}
		flags = append(flags, "--target-none")
	}
	switch {
	case r.Restore:
		must(r.command("restore", append(flags, r.makeRepository()...)...))
	case r.Promote:
		must(r.run(append(flags, "--promote")...))
	default:
		must(r.run(flags...))
	}
	// Only a server that is still in recovery needs the setting, and its operator a warning.
	if r.MoreConnections && (r.Promote || strings.Contains(r.transcript.String(), "max_connections")) {
		r.subject.amend(moreConnections)
	}
	r.subject.launch()
	return r.subject.settle()
}

func (r *withPgahead) tidy() { must(r.run()) }

// makeRepository moves the subject's files away, and returns the flags that bring them back.
func (s *scene) makeRepository() []string {
	backup := s.path("repository")
	must(os.Rename(s.subject.Dir, backup))
	flags := []string{"--repo=" + backup, fmt.Sprint("--standby=", !s.Promote)}
	if s.LinkedWAL {
		must(os.Remove(filepath.Join(backup, "pg_wal")))
		must(os.Rename(s.path("wal"), filepath.Join(backup, "pg_wal")))
		flags = append(flags, "--waldir="+s.path("wal"))
	}
	for _, oid := range names(filepath.Join(backup, "pg_tblspc")) {
		link, place := filepath.Join(backup, "pg_tblspc", oid), s.path("subject.space")
		must(errors.Join(os.Rename(place, backup+".space"), os.Remove(link), os.Symlink(backup+".space", link)))
		flags = append(flags, "--tablespace-mapping="+backup+".space="+place)
	}
	return flags
}

func (r *withPgahead) run(flags ...string) error { return r.command("recover", flags...) }

func (r *withPgahead) command(name string, flags ...string) error {
	dir := r.subject.Dir
	if r.ConfigElsewhere {
		dir = filepath.Dir(r.subject.config)
	}
	args := slices.Concat([]string{name, "-D", dir, "--memory=64MB"}, flags)
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	out, err := pgserver.Command(ctx, r.binary, args...).CombinedOutput()
	fmt.Fprintf(&r.transcript, "$ pgahead %q\n%s", args, out)
	if err != nil {
		_, reason, _ := strings.Cut(string(out), "error: ")
		reason, _, _ = strings.Cut(reason, "\n")
		return fmt.Errorf("pgahead: %w: %s", err, reason)
	}
	return nil
}

// unmount takes away the folder of --archive, which has served. A promotion
// still needs it to learn of an abandoned timeline.
func (s *scene) unmount() {
	if s.folder() && s.Timelines != abandoned {
		must(os.RemoveAll(s.path("source")))
	}
}
