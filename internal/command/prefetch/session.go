package prefetch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgahead/pgahead/wal"
)

const (
	sessionTimeout = 2 * time.Second
	reconnectAfter = time.Second
)

var errOtherServer = errors.New("the connection leads to the server of another cluster")

// session is a connection to the server, made whenever it takes one. A nil
// session never has an answer.
type session struct {
	config   *pgx.ConnConfig
	systemID uint64
	warn     func(string)

	conn    *pgx.Conn
	retryAt time.Time
	refusal string
}

func newSession(dsn string, systemID uint64, warn func(string)) (*session, error) {
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "pgahead prefetch"
	}
	return &session{config: config, systemID: systemID, warn: warn}, nil
}

func (s *session) close() {
	if s != nil && s.conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), sessionTimeout)
		defer cancel()
		_ = s.conn.Close(ctx) // it has only read
		s.conn = nil
	}
}

// ask returns the end of the last record replayed, if the server answers. up says that it runs.
func (s *session) ask(ctx context.Context, up bool) (lsn wal.LSN, recovering, answered bool, err error) {
	if s == nil || s.conn == nil && time.Now().Before(s.retryAt) {
		return 0, false, false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	var (
		position string
		systemID int64
	)
	if s.conn == nil {
		s.conn, err = pgx.ConnectConfig(ctx, s.config)
	}
	if err == nil {
		const query = `select coalesce(pg_catalog.pg_last_wal_replay_lsn(), '0/0')::text, pg_catalog.pg_is_in_recovery(),
			system_identifier from pg_catalog.pg_control_system()`
		err = s.conn.QueryRow(ctx, query).Scan(&position, &recovering, &systemID)
	}
	if err != nil {
		s.lost(err, up)
		return 0, false, false, nil
	}
	if uint64(systemID) != s.systemID {
		return 0, false, false, fmt.Errorf("%w: its system identifier is %d, not %d", errOtherServer, uint64(systemID), s.systemID)
	}
	err = lsn.UnmarshalText([]byte(position))
	return lsn, recovering, true, err
}

// lost drops the connection. A server that says that it is starting or stopping is no
// news. Any other failure is reported once, and once more if the server has come up since.
func (s *session) lost(err error, up bool) {
	established := s.conn != nil
	s.close()
	s.retryAt = time.Now().Add(reconnectAfter)
	const operatorIntervention = "57"
	refusal, answered := errors.AsType[*pgconn.PgError](err)
	var problem string
	switch {
	case answered && strings.HasPrefix(refusal.Code, operatorIntervention), !answered && established, errors.Is(err, context.Canceled):
		return
	case answered:
		problem = "the server says: " + refusal.Message
	case up:
		problem = "--dsn cannot connect, though the server is running"
	default:
		problem = "--dsn cannot connect, and the server is not running"
	}
	if problem == s.refusal {
		return
	}
	if s.refusal = problem; !answered {
		problem += ": " + strings.Join(strings.Fields(err.Error()), " ")
	}
	s.warn("watching the startup process, since " + problem)
}
