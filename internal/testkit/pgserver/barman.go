package pgserver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A Barman is one server's part of a repository that the real Barman keeps. It
// reads no configuration but its own.
type Barman struct {
	Name   string
	Config string // the configuration file
	Home   string // barman_home

	program  string
	cluster  *Cluster
	settings map[string]string
}

// NewBarman writes a configuration into dir, a directory of the server's user. Settings
// are as for [Barman.Configure]. To take backups, call [Barman.Adopt].
func NewBarman(program, dir, name string, settings ...string) (*Barman, error) {
	b := &Barman{Name: name, Config: filepath.Join(dir, "barman.conf"), Home: filepath.Join(dir, "home"), program: program}
	b.settings = map[string]string{"conninfo": "host=" + dir, "archiver": "on", "backup_method": "postgres", "immediate_checkpoint": "true"}
	return b, errors.Join(os.MkdirAll(b.Path("incoming"), 0o755), Give(b.Home), b.Configure(settings...))
}

// Path joins names to the server's folder.
func (b *Barman) Path(names ...string) string {
	return filepath.Join(append([]string{b.Home, b.Name}, names...)...)
}

// Adopt makes c the cluster that is backed up, and has it archive its WAL into Barman's
// incoming folder from its next start on.
func (b *Barman) Adopt(c *Cluster) error {
	b.cluster = c
	conninfo := fmt.Sprintf("conninfo=host=%s port=%s user=%s dbname=postgres", c.Socket, c.port(), Superuser)
	return errors.Join(b.Configure(conninfo, "path_prefix="+c.Install.Bin), c.Configure("archive_mode=on", "archive_command="+ArchiveCommand(b.Path("incoming"))))
}

// Configure changes the server's section. A setting is "name=value", or "name=" to
// take it out.
func (b *Barman) Configure(settings ...string) error {
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if b.settings[name] = value; value == "" {
			delete(b.settings, name)
		}
	}
	uid := os.Getuid()
	if credential, err := serverUser(); err != nil {
		return err
	} else if credential != nil {
		uid = int(credential.Uid)
	}
	owner, err := user.LookupId(fmt.Sprint(uid))
	if err != nil {
		return err
	}
	text := fmt.Sprintf("[barman]\nbarman_user = %s\nbarman_home = %s\nlog_file = %[2]s/log\n\n[%s]\n", owner.Username, b.Home, b.Name)
	for _, name := range slices.Sorted(maps.Keys(b.settings)) {
		text += name + " = " + b.settings[name] + "\n"
	}
	return os.WriteFile(b.Config, []byte(text), 0o644)
}

// Command prepares Barman with this configuration.
func (b *Barman) Command(ctx context.Context, args ...string) *exec.Cmd {
	return Command(ctx, b.program, append([]string{"--config", b.Config}, args...)...)
}

// Run runs [Barman.Command] and returns all that it printed, which an error includes too.
func (b *Barman) Run(ctx context.Context, args ...string) (string, error) {
	cmd := b.Command(ctx, args...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, errors.Join(ctx.Err(), err), out)
	}
	return string(out), err
}

// ArchiveWAL moves the incoming WAL into the archive, as "barman cron" would.
func (b *Barman) ArchiveWAL(ctx context.Context) error {
	_, err := b.Run(ctx, "archive-wal", b.Name)
	return err
}

var backupID = regexp.MustCompile(`\b\d{8}T\d{6}\b`)

// Backup takes a backup, waits until Barman has its WAL, and returns its ID.
func (b *Barman) Backup(ctx context.Context, args ...string) (string, error) {
	// Barman refuses to begin until it has archived some WAL.
	if archived, _ := filepath.Glob(b.Path("wals", "0*")); archived == nil {
		err := errors.Join(b.cluster.Exec(ctx, "select pg_create_restore_point('barman')"), b.cluster.SwitchWAL(ctx))
		if err := errors.Join(err, b.ArchiveWAL(ctx)); err != nil {
			return "", err
		}
	}
	out, err := b.Run(ctx, append([]string{"backup", "--wait", b.Name}, args...)...)
	if err != nil {
		return "", err
	}
	id := backupID.FindString(out)
	if id == "" {
		return "", fmt.Errorf("barman backup names no backup: %.500s", out)
	}
	// An ID is the time in whole seconds, so the next backup must not begin in this one.
	for id == time.Now().Format("20060102T150405") {
		time.Sleep(50 * time.Millisecond)
	}
	return id, nil
}

// Recover runs Barman's own restore of a backup into dir.
func (b *Barman) Recover(ctx context.Context, id, dir string, args ...string) error {
	_, err := b.Run(ctx, slices.Concat([]string{"recover"}, args, []string{b.Name, id, dir})...)
	return err
}

// GetWAL returns a restore_command that asks Barman, for partial segments too.
func (b *Barman) GetWAL() string {
	return fmt.Sprintf("%s --config %s get-wal -P %s %%f > %%p", quotePath(b.program), quotePath(b.Config), quotePath(b.Name))
}
