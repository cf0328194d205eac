// Package metrics serves the state of a long-running command to Prometheus.
package metrics

import (
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/wal"
)

// State is what a command publishes.
type State struct {
	// Position is where the command has read the WAL to, and Replayed where
	// replay has got to: the server's, or the command's own.
	Position, Replayed wal.LSN
	LastCommit         time.Time
	Waiting            bool
	Errors             int64
	IO                 aio.Stats
}

// Server answers GET /metrics. A nil *Server does nothing.
type Server struct {
	state    atomic.Pointer[State]
	listener net.Listener
	http     http.Server
}

// Listen starts serving at an address such as 127.0.0.1:9187.
func Listen(address string) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w; give a free address and port, such as 127.0.0.1:9187", err)
	}
	s := &Server{listener: listener}
	s.state.Store(&State{})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", s.serve)
	s.http.Handler, s.http.ReadHeaderTimeout = mux, 10*time.Second
	metrics.ExposeMetadata(true)
	go s.http.Serve(listener) // it returns only on Close
	return s, nil
}

// Address is where s listens.
func (s *Server) Address() string { return s.listener.Addr().String() }

// Set publishes a new state.
func (s *Server) Set(state State) {
	if s != nil {
		s.state.Store(&state)
	}
}

// Close stops serving.
func (s *Server) Close() {
	if s != nil {
		_ = s.http.Close() // a scrape that is cut short is repeated
	}
}

func (s *Server) serve(w http.ResponseWriter, _ *http.Request) {
	state := s.state.Load()
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	metrics.WriteGaugeUint64(w, "pgahead_position_lsn", uint64(state.Position))
	metrics.WriteGaugeUint64(w, "pgahead_replay_lsn", uint64(state.Replayed))
	metrics.WriteGaugeUint64(w, "pgahead_lead_bytes", uint64(max(state.Position, state.Replayed)-state.Replayed))
	var lag float64
	if !state.LastCommit.IsZero() {
		lag = time.Since(state.LastCommit).Seconds()
	}
	metrics.WriteGaugeFloat64(w, "pgahead_lag_seconds", lag)
	var waiting uint64
	if state.Waiting {
		waiting = 1
	}
	metrics.WriteGaugeUint64(w, "pgahead_waiting", waiting)
	metrics.WriteCounterUint64(w, "pgahead_reads_total", uint64(state.IO.Reads))
	metrics.WriteCounterUint64(w, "pgahead_writes_total", uint64(state.IO.Writes))
	metrics.WriteCounterUint64(w, "pgahead_read_bytes_total", uint64(state.IO.BytesRead))
	metrics.WriteCounterUint64(w, "pgahead_written_bytes_total", uint64(state.IO.BytesWritten))
	metrics.WriteCounterUint64(w, "pgahead_errors_total", uint64(state.Errors))
}
