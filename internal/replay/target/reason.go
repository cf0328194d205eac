package target

import (
	"fmt"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

// Reason returns what the server writes in a history file when recovery has
// stopped before or after rec, which may be nil for None and Immediate. Two of
// the texts end in a line break, and the file has its own after that.
func (t Target) Reason(rec *wal.Record, before bool, s *conf.Settings) string {
	side := "after"
	if before {
		side = "before"
	}
	switch t.Kind {
	case XID:
		xid := t.XID
		if parent, ok := t.Parent(rec); ok {
			xid = parent
		}
		return fmt.Sprintf("%s transaction %d", side, xid)
	case Time:
		ended, _ := xact.EndTime(rec)
		return fmt.Sprintf("%s %s\n", side, serverTime(ended, s))
	case LSN:
		return fmt.Sprintf("%s LSN %s\n", side, walfmt.SpellLSN(uint8(rec.Version), rec.LSN))
	case Name:
		return `at restore point "` + t.Name + `"`
	case Immediate:
		return "reached consistency"
	}
	return "no recovery target specified"
}

// serverTime spells t in the configured zone, whose offset has minutes and
// seconds only if it needs them.
func serverTime(t time.Time, s *conf.Settings) string {
	if zone, err := configuredZone(s); err == nil {
		t = t.In(zone)
	}
	text := t.Format("2006-01-02 15:04:05.999999-07:00:00")
	return strings.TrimSuffix(strings.TrimSuffix(text, ":00"), ":00")
}
