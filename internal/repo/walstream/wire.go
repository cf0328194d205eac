package walstream

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

const (
	statusInterval = 250 * time.Millisecond
	// maxMessage bounds a message that carries no WAL.
	maxMessage = 1 << 20
)

// wire is a connection on which WAL flows. It does its own framing, so that WAL
// is read straight into its place:
//
//	'd' length 'w' | start | end of the server's WAL | time | WAL
//	'd' length 'k' | end of what was sent | time | reply wanted
type wire struct {
	conn    net.Conn
	in      *bufio.Reader
	timeout time.Duration // of silence
	heard   time.Time
	told    time.Time
}

// piece announces the next bytes of the wire. A keep-alive has none.
type piece struct {
	start, serverEnd wal.LSN
	length           int
}

var errTimelineEnded = errors.New("the timeline has ended")

// startStreaming takes a connection over, after which it can only be closed.
func startStreaming(ctx context.Context, conn *pgconn.PgConn, cfg *Config, tli wal.Timeline, from wal.LSN) (*wire, error) {
	if err := conn.SyncConn(ctx); err != nil {
		return nil, err
	}
	w := &wire{conn: conn.Conn(), in: bufio.NewReaderSize(conn.Conn(), 512), timeout: cfg.Timeout, heard: time.Now()}
	slot := ""
	if cfg.Slot != "" {
		slot = `SLOT "` + cfg.Slot + `" `
	}
	if err := w.send(&pgproto3.Query{String: fmt.Sprintf("START_REPLICATION %sPHYSICAL %s TIMELINE %d", slot, from, tli)}); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *wire) send(message pgproto3.FrontendMessage) error {
	data, err := message.Encode(nil)
	if err == nil {
		err = w.conn.SetWriteDeadline(time.Now().Add(w.timeout))
	}
	if err == nil {
		_, err = w.conn.Write(data)
	}
	return err
}

// interrupt ends a read that is under way. Any goroutine may call it.
func (w *wire) interrupt() { _ = w.conn.SetReadDeadline(time.Now()) }

// tell says how much has arrived, without which the server could not shut down.
// The flush and apply positions are always zero: a standby without them is never
// synchronous, and moves no slot.
func (w *wire) tell(arrived wal.LSN, wantsReply bool) error {
	status := make([]byte, 34)
	status[0] = 'r'
	binary.BigEndian.PutUint64(status[1:], uint64(arrived))
	binary.BigEndian.PutUint64(status[25:], uint64(time.Since(xact.Timestamp(0).Time()).Microseconds()))
	if wantsReply {
		status[33] = 1
	}
	w.told = time.Now()
	return w.send(&pgproto3.CopyData{Data: status})
}

// next waits for a piece. The bytes of the one before must have been read.
func (w *wire) next(ctx context.Context, arrived wal.LSN) (piece, error) {
	for {
		kind, length, err := w.header(ctx, arrived)
		if err != nil {
			return piece{}, err
		}
		const walHeader, keepAlive = 25, 18
		size := length
		if kind == 'd' {
			size = min(length, walHeader)
		}
		if size < 0 || size > maxMessage {
			return piece{}, fmt.Errorf("a message of %d bytes is not understood", length)
		}
		body := make([]byte, size)
		if err := w.read(body); err != nil {
			return piece{}, err
		}
		lsn := func(offset int) wal.LSN { return wal.LSN(binary.BigEndian.Uint64(body[offset:])) }
		switch {
		case kind == 'd' && size == walHeader && body[0] == 'w':
			return piece{lsn(1), lsn(9), length - size}, nil
		case kind == 'd' && size == keepAlive && body[0] == 'k':
			if body[keepAlive-1] != 0 {
				err = w.tell(arrived, false)
			}
			return piece{arrived, lsn(1), 0}, err
		case kind == 'W':
			if err := w.tell(arrived, true); err != nil {
				return piece{}, err
			}
		case kind == 'N', kind == 'S':
		case kind == 'c', kind == 'T':
			return piece{}, errTimelineEnded
		case kind == 'C':
			return piece{}, errors.New("it is shutting down")
		case kind == 'E':
			var response pgproto3.ErrorResponse
			if err := response.Decode(body); err != nil {
				return piece{}, err
			}
			return piece{}, pgconn.ErrorResponseToPgError(&response)
		default:
			return piece{}, fmt.Errorf("a message of type %q is not understood", kind)
		}
	}
}

// header waits for a message, and keeps in touch meanwhile.
func (w *wire) header(ctx context.Context, arrived wal.LSN) (kind byte, length int, err error) {
	const size = 5
	for {
		if err := ctx.Err(); err != nil {
			return 0, 0, err
		}
		silent := time.Since(w.heard)
		if silent > w.timeout {
			return 0, 0, fmt.Errorf("it has been silent for %v", w.timeout)
		}
		if !w.told.IsZero() && time.Since(w.told) >= statusInterval {
			_ = w.tell(arrived, silent > w.timeout/2) // what is left to read says why it failed
		}
		if err := w.conn.SetReadDeadline(time.Now().Add(statusInterval)); err != nil {
			return 0, 0, err
		}
		head, err := w.in.Peek(size)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		} else if err != nil {
			return 0, 0, closed(err)
		}
		kind, length, w.heard = head[0], int(binary.BigEndian.Uint32(head[1:]))-4, time.Now()
		_, err = w.in.Discard(size)
		return kind, length, err
	}
}

func (w *wire) read(into []byte) error {
	if err := w.conn.SetReadDeadline(time.Now().Add(w.timeout)); err != nil {
		return err
	}
	_, err := io.ReadFull(w.in, into)
	w.heard = time.Now()
	return closed(err)
}

func closed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the connection was closed")
	}
	return err
}
