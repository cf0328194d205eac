package pgserver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A Stanza is a cluster's part of a repository that the real pgBackRest keeps.
// It reads no configuration but its own, and no PGBACKREST_ variable.
type Stanza struct {
	Name   string
	Config string // the configuration file
	Repo   string // repo1-path, unless a setting gives another

	program  string
	cluster  *Cluster
	settings []string
}

// NewStanza writes a configuration into home, a directory of the server's user,
// and has the cluster archive its WAL with program from its next start on. Settings
// are as for [Stanza.Configure]. Once the server runs, call [Stanza.Create].
func (c *Cluster) NewStanza(program, home, name string, settings ...string) (*Stanza, error) {
	s, err := OpenStanza(program, home, name, settings...)
	if err != nil {
		return nil, err
	}
	return s, s.Adopt(c)
}

// OpenStanza is like [Cluster.NewStanza], for a stanza without a cluster. That is enough to restore.
func OpenStanza(program, home, name string, settings ...string) (*Stanza, error) {
	s := &Stanza{Name: name, Config: filepath.Join(home, name+".conf"), Repo: filepath.Join(home, "repo"), program: program}
	s.settings = []string{
		"repo1-path=" + s.Repo, "lock-path=" + home + "/lock", "spool-path=" + home + "/spool", "log-path=" + home,
		"log-level-file=off", "repo1-retention-full=9999", "start-fast=y",
	}
	return s, s.Configure(settings...)
}

// Adopt makes c the stanza's cluster. One with another system identifier needs
// the command "stanza-upgrade".
func (s *Stanza) Adopt(c *Cluster) error {
	s.cluster = c
	return errors.Join(s.Configure(), c.Configure("archive_mode=on", "archive_command="+s.ArchiveCommand()))
}

// ArchiveCommand returns the archive_command that pushes WAL to the stanza.
func (s *Stanza) ArchiveCommand() string {
	return fmt.Sprintf("%s --config=%s --stanza=%s archive-push %%p", quotePath(s.program), quotePath(s.Config), quotePath(s.Name))
}

// Configure changes the section [global]. A setting is "name=value", or "name="
// to take it out.
func (s *Stanza) Configure(settings ...string) error {
	s.merge(settings)
	text := fmt.Sprintf("[global]\n%s\n", strings.Join(s.settings, "\n"))
	if c := s.cluster; c != nil {
		text += fmt.Sprintf("\n[%s]\npg1-path=%s\npg1-socket-path=%s\npg1-port=%s\npg1-user=%s\n", s.Name, c.Dir, c.Socket, c.port(), Superuser)
	}
	// The archiver may be reading it.
	if err := os.WriteFile(s.Config+".new", []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(s.Config+".new", s.Config)
}

func (s *Stanza) merge(settings []string) {
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		s.settings = slices.DeleteFunc(s.settings, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if value != "" {
			s.settings = append(s.settings, setting)
		}
	}
}

// Command prepares pgBackRest for this stanza.
func (s *Stanza) Command(ctx context.Context, args ...string) *exec.Cmd {
	return Command(ctx, s.program, append([]string{"--config=" + s.Config, "--stanza=" + s.Name}, args...)...)
}

// Run runs [Stanza.Command] and returns its standard output. An error includes
// all that it printed.
func (s *Stanza) Run(ctx context.Context, args ...string) (string, error) {
	cmd := s.Command(ctx, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, errors.Join(ctx.Err(), err), out, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

// Create makes the stanza in the repository.
func (s *Stanza) Create(ctx context.Context, args ...string) error {
	_, err := s.Run(ctx, append([]string{"stanza-create"}, args...)...)
	return err
}

// Backup takes a backup of the type "full", "diff" or "incr", and returns its label.
func (s *Stanza) Backup(ctx context.Context, kind string, args ...string) (string, error) {
	if _, err := s.Run(ctx, append([]string{"backup", "--type=" + kind}, args...)...); err != nil {
		return "", err
	}
	out, err := s.Run(ctx, "info", "--output=json")
	if err != nil {
		return "", err
	}
	var stanzas []struct{ Backup []struct{ Label string } }
	if err := json.Unmarshal([]byte(out), &stanzas); err != nil || len(stanzas) != 1 || len(stanzas[0].Backup) == 0 {
		return "", errors.Join(fmt.Errorf("pgbackrest info lists no backup: %.500s", out), err)
	}
	return stanzas[0].Backup[len(stanzas[0].Backup)-1].Label, nil
}

// Restore runs pgBackRest's own restore into dir.
func (s *Stanza) Restore(ctx context.Context, dir string, args ...string) error {
	_, err := s.Run(ctx, append([]string{"restore", "--pg1-path=" + dir}, args...)...)
	return err
}
