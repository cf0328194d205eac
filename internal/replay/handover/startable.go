package handover

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/repo/walsource"
)

// BeforeStart lists what the operator has to do before the server will start
// and do as asked. primary has the limits of the server that wrote the WAL which
// is left to replay; it is nil if recovery is over.
func (h *Handover) BeforeStart(primary *control.Parameters) (steps []string) {
	s := h.Settings
	add := func(err error) {
		if err != nil {
			steps = append(steps, err.Error())
		}
	}
	add(h.Dir.Data.CheckMode())
	if s.unreadable != nil {
		return append(steps, s.unreadable.Error())
	}
	if s.server.File() == "" {
		// The values below would be guesses.
		return append(steps, fmt.Sprintf("no %s was found for this directory: give the server its configuration", conf.MainFile))
	}
	final, err := s.server.WithAuto(s.auto.Content())
	if err != nil {
		return append(steps, err.Error())
	}
	for _, p := range final.Problems() {
		add(p.Err)
	}
	for _, name := range s.Overruled() {
		if primary != nil || name == "archive_mode" {
			add(fmt.Errorf("the server's last command line (postmaster.opts) sets %s, which overrides what was asked here: start it without", name))
		}
	}
	if primary != nil && h.Dir.Mode == Signalled {
		if s.Archive != "" && s.auto.Owns(restoreCommand) {
			add(walsource.CheckRestoreCommand(s.Archive, h.Dir.Control.Version))
		}
		add(h.checkRepositoryCommand(final.String(restoreCommand)))
		if s.HotStandby {
			add(checkLimits(final, primary))
		}
	}
	add(h.checkPrepared(final))
	return steps
}

// checkRepositoryCommand says why the restore_command for a repository would stop the server.
func (h *Handover) checkRepositoryCommand(command string) error {
	s := h.Settings
	switch {
	case s.Repository == nil || command == "":
	case command == stopsServer && !h.Dir.Standby:
		return fmt.Errorf("the server cannot read %s, and will stop: run pgahead again until it reaches the end or the target", s.Repository)
	case command == s.flags.RepositoryCommand:
		program := walsource.Program(command)
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("the server's restore_command needs the program %s, and it is not on PATH: install it", program)
		}
	}
	return nil
}

// checkLimits compares a hot standby's limits with its primary's. With a lower one
// the server does not start, or stops replaying.
func checkLimits(s *conf.Settings, primary *control.Parameters) error {
	var low []string
	locks := 64
	if s.Major() >= 19 {
		locks = 128
	}
	for _, limit := range []struct {
		name    string
		def     int
		primary int32
	}{
		{"max_connections", 100, primary.MaxConnections},
		{"max_worker_processes", 8, primary.MaxWorkerProcesses},
		{"max_wal_senders", 10, primary.MaxWALSenders},
		{"max_prepared_transactions", 0, primary.MaxPreparedTransactions},
		{"max_locks_per_transaction", locks, primary.MaxLocksPerTransaction},
	} {
		if ours, err := s.Int(limit.name, limit.def); err != nil {
			return err
		} else if ours < int(limit.primary) {
			low = append(low, fmt.Sprintf("%s from %d to %d", limit.name, ours, limit.primary))
		}
	}
	if len(low) == 0 {
		return nil
	}
	return fmt.Errorf("raise %s, as on the primary: a hot standby with less stops with an error", strings.Join(low, ", "))
}

func (h *Handover) checkPrepared(s *conf.Settings) error {
	files, _ := os.ReadDir(h.Dir.Data.Join("pg_twophase"))
	open := 0
	for _, f := range files {
		if !strings.Contains(f.Name(), ".") {
			open++
		}
	}
	most, err := s.Int("max_prepared_transactions", 0)
	if err == nil && open > most {
		err = fmt.Errorf("raise max_prepared_transactions from %d to at least %d, the number of prepared transactions", most, open)
	}
	return err
}

// describeArchiver names the setting that says where WAL is archived.
func (s *Settings) describeArchiver() string {
	for _, name := range []string{"archive_library", "archive_command"} {
		if s.server.String(name) != "" {
			return fmt.Sprintf("%s = %s (%s)", name, conf.Mask(s.server.String(name)), s.server.Place(name))
		}
	}
	return "archive_command"
}
