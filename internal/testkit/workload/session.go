package workload

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// patience bounds a step, so that one that waits for a lock fails by name.
const patience = 2 * time.Minute

// sessions holds connections by name. The one without a name outlasts a step;
// the others are its guests.
type sessions map[string]*pgx.Conn

func (s *sessions) closeGuests() {
	for name, conn := range *s {
		if name != "" {
			conn.Close(context.Background())
			delete(*s, name)
		}
	}
}

func (s *sessions) close() {
	s.closeGuests()
	if conn := (*s)[""]; conn != nil {
		conn.Close(context.Background())
	}
	*s = nil
}

func (w *Workload) perform(s step) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), patience)
	defer cancel()
	entered := map[*pgx.Conn]bool{}
	for _, st := range s.statements {
		if how, ok := strings.CutPrefix(st.sql, `\restart `); ok {
			w.restart(how)
			continue
		}
		conn := w.session(ctx, st)
		if !entered[conn] {
			entered[conn] = true
			_, err := conn.Exec(ctx, fmt.Sprintf("set search_path = %s, public; select setseed(%f)", s.schema, w.random.Float64()))
			w.check(err)
		}
		if _, err := conn.Exec(ctx, st.sql); err != nil {
			w.check(fmt.Errorf("%s: %s: %w", s.schema, st.sql, err))
		}
	}
}

func (w *Workload) session(ctx context.Context, st statement) *pgx.Conn {
	w.t.Helper()
	if w.sessions == nil {
		w.sessions = sessions{}
	}
	if w.sessions[st.session] == nil {
		conn, err := w.Cluster.Cluster.Connect(ctx, cmp.Or(st.database, "postgres"))
		w.check(err)
		w.sessions[st.session] = conn
	}
	return w.sessions[st.session]
}

func (w *Workload) restart(how string) {
	w.t.Helper()
	w.sessions.close()
	if how == "crash" {
		w.Crash()
	} else {
		w.Stop()
	}
	w.Start()
}

func (w *Workload) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("workload seed %d: %v", w.seed, err)
	}
}
