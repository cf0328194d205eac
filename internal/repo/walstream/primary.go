package walstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// never is a position that no WAL reaches.
const never = wal.LSN(math.MaxUint64)

// The SQLSTATEs that matter here.
const (
	undefinedFile = "58P01"
	slotInUse     = "55006"
)

// primary is what a server has said about itself. It may be a standby in its turn.
type primary struct {
	history wal.History
	end     wal.LSN // of the WAL that it has flushed
	// keepsFrom is the first segment that the slot holds whatever happens, or never.
	keepsFrom wal.LSN
	files     map[wal.Timeline][]byte // the history files from the standby's timeline on
}

func (p *primary) timeline() wal.Timeline { return p.history[len(p.history)-1].Timeline }

// leaves returns where the history leaves a timeline: never for the last, and 0
// for one that is not in it.
func (p *primary) leaves(tli wal.Timeline) wal.LSN {
	for i, b := range p.history[:len(p.history)-1] {
		if b.Timeline == tli {
			return p.history[i+1].Start
		}
	}
	if tli == p.timeline() {
		return never
	}
	return 0
}

// row runs a replication command that returns one row, with at least so many columns.
func row(ctx context.Context, conn *pgconn.PgConn, columns int, command string) ([]string, error) {
	results, err := conn.Exec(ctx, command).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 || len(results[0].Rows[0]) < columns {
		return nil, fmt.Errorf("the answer to %s is not understood", command)
	}
	var values []string
	for _, value := range results[0].Rows[0] {
		values = append(values, string(value))
	}
	return values, nil
}

// identify makes sure that a server is of this cluster, and asks where it stands.
// It does not fetch the history files again that it is given.
func identify(ctx context.Context, conn *pgconn.PgConn, cfg *Config, files map[wal.Timeline][]byte) (p primary, err error) {
	system, err := row(ctx, conn, 3, "IDENTIFY_SYSTEM")
	if err != nil {
		return p, err
	}
	if id := strconv.FormatUint(cfg.SystemID, 10); system[0] != id {
		return p, failure.ForeignWAL.Errorf("it is another cluster, with the system identifier %s in place of %s: correct primary_conninfo", system[0], id)
	}
	number, err := strconv.ParseUint(system[1], 10, 32)
	if err != nil || number == 0 || p.end.UnmarshalText([]byte(system[2])) != nil {
		return p, fmt.Errorf("its timeline %q and position %q are not understood", system[1], system[2])
	}
	last := wal.Timeline(number)
	// A standby that is streamed from may only be behind for the moment.
	if last == cfg.ReplayedOn && p.end < cfg.Replayed && conn.ParameterStatus("in_hot_standby") != "on" {
		return p, failure.Inconsistent.Errorf("its WAL ends at %s, and this standby has already replayed to %s, so it has lost WAL or is an older copy: correct primary_conninfo, or make the standby anew", p.end, cfg.Replayed)
	}
	p.files = map[wal.Timeline][]byte{}
	maps.Copy(p.files, files)
	for tli := last; tli >= max(2, min(cfg.Timeline, last)); tli-- {
		if _, have := p.files[tli]; have && tli != last {
			continue
		}
		file, err := row(ctx, conn, 2, fmt.Sprintf("TIMELINE_HISTORY %d", tli))
		if err == nil {
			p.files[tli] = []byte(file[1])
		} else if sqlState(err) != undefinedFile {
			return p, err
		} else if tli == last {
			return p, failure.Inconsistent.Errorf("it has lost %s: put the file back in its pg_wal", timeline.Name(tli))
		}
	}
	if p.history, err = timeline.Parse(last, p.files[last]); err != nil {
		return p, err
	}
	p.keepsFrom, err = slotKeepsFrom(ctx, conn, cfg)
	return p, err
}

func slotKeepsFrom(ctx context.Context, conn *pgconn.PgConn, cfg *Config) (wal.LSN, error) {
	if cfg.Slot == "" {
		return never, nil
	}
	slot, err := row(ctx, conn, 2, `READ_REPLICATION_SLOT "`+cfg.Slot+`"`)
	if err != nil {
		return never, err
	}
	if slot[0] == "" {
		return never, failure.Configuration.Errorf("it has no replication slot %q: create the slot there, or correct primary_slot_name", cfg.Slot)
	}
	var restart wal.LSN
	if restart.UnmarshalText([]byte(slot[1])) != nil {
		return never, nil // it holds no WAL
	}
	unlimited := map[string]string{"max_slot_wal_keep_size": "-1"}
	if cfg.Version >= 18 {
		unlimited["idle_replication_slot_timeout"] = "0"
	}
	for name, off := range unlimited {
		if limit, err := row(ctx, conn, 1, "SHOW "+name); err != nil || limit[0] != off {
			return never, err
		}
	}
	return cfg.SegmentSize.Start(restart), nil
}

func sqlState(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// lasting reports whether a failure needs somebody to act.
func lasting(err error) bool {
	const unauthorised, badRequest, slotInvalid = "28", "42", "55000"
	state := sqlState(err)
	class := state[:min(2, len(state))]
	kind := failure.KindOf(err)
	return class == unauthorised || class == badRequest || state == slotInvalid || kind != "" && kind != failure.Interrupted
}
