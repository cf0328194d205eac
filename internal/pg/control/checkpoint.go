package control

import (
	"fmt"

	"github.com/pgahead/pgahead/wal"
)

// CheckpointSize is the length of an encoded Checkpoint.
func CheckpointSize(version wal.Version) int {
	if version >= 19 {
		return 96
	}
	return 88
}

// Checkpoint is the main data of a checkpoint record, which pg_control keeps a
// copy of.
//
//	0     8         12             16   20         24        32        36
//	| redo | timeline | prev timeline | fpw | WAL level | next xid | next oid |
//	36           40            44           48   52             56   64
//	| next multi | next offset | oldest xid | db | oldest multi | db |
//	64     72                 76                 80                  88
//	| time | oldest commit ts | newest commit ts | oldest active xid |
//
// PostgreSQL 19 has the state of logical decoding at 24, and a next offset of
// eight bytes. The next xid is then at 32, the oldest at 56, and the time at 72.
type Checkpoint struct {
	Redo                wal.LSN // where replay starts
	Timeline            wal.Timeline
	PrevTimeline        wal.Timeline // differs from Timeline only at the start of a new one
	FullPageWrites      bool
	WALLevel            WALLevel // stored from PostgreSQL 17 on; zero before
	LogicalDecoding     bool     // stored from PostgreSQL 19 on
	NextXID             uint64   // with the epoch in the high half
	NextOID             wal.OID
	NextMulti           uint32
	NextMultiOffset     uint64 // wraps at 32 bits before PostgreSQL 19
	OldestXID           wal.XID
	OldestXIDDatabase   wal.OID
	OldestMulti         uint32
	OldestMultiDatabase wal.OID
	Time                int64 // seconds since 1970
	OldestCommitTsXID   wal.XID
	NewestCommitTsXID   wal.XID
	OldestActiveXID     wal.XID // 0 in a shutdown checkpoint
}

func (c *Checkpoint) fields(version wal.Version) []field {
	fields := []field{{0, &c.Redo}, {8, &c.Timeline}, {12, &c.PrevTimeline}, {16, &c.FullPageWrites}}
	if version >= 17 {
		fields = append(fields, field{20, &c.WALLevel})
	}
	if version >= 19 {
		return append(fields, []field{
			{24, &c.LogicalDecoding}, {32, &c.NextXID}, {40, &c.NextOID}, {44, &c.NextMulti}, {48, &c.NextMultiOffset},
			{56, &c.OldestXID}, {60, &c.OldestXIDDatabase}, {64, &c.OldestMulti}, {68, &c.OldestMultiDatabase},
			{72, &c.Time}, {80, &c.OldestCommitTsXID}, {84, &c.NewestCommitTsXID}, {88, &c.OldestActiveXID},
		}...)
	}
	return append(fields, []field{
		{24, &c.NextXID}, {32, &c.NextOID}, {36, &c.NextMulti}, {40, narrow{&c.NextMultiOffset}},
		{44, &c.OldestXID}, {48, &c.OldestXIDDatabase}, {52, &c.OldestMulti}, {56, &c.OldestMultiDatabase},
		{64, &c.Time}, {72, &c.OldestCommitTsXID}, {76, &c.NewestCommitTsXID}, {80, &c.OldestActiveXID},
	}...)
}

// DecodeCheckpoint reads the main data of a checkpoint record.
func DecodeCheckpoint(version wal.Version, data []byte) (Checkpoint, error) {
	var c Checkpoint
	if len(data) != CheckpointSize(version) {
		return c, fmt.Errorf("a checkpoint has %d bytes, not %d", CheckpointSize(version), len(data))
	}
	load(data, c.fields(version))
	return c, nil
}

// Encode returns the main data of a checkpoint record.
func (c Checkpoint) Encode(version wal.Version) []byte {
	data := make([]byte, CheckpointSize(version))
	store(data, c.fields(version))
	return data
}

// WALLevel is the setting wal_level.
type WALLevel int32

// The values of wal_level.
const (
	Minimal WALLevel = iota
	Replica
	Logical
)

// String spells l as postgresql.conf does.
func (l WALLevel) String() string {
	if l < Minimal || l > Logical {
		return fmt.Sprintf("level %d", int32(l))
	}
	return [...]string{"minimal", "replica", "logical"}[l]
}

// Parameters are the settings of the server that wrote the WAL, which a server
// that replays it has to know.
type Parameters struct {
	WALLevel                WALLevel
	WALLogHints             bool
	MaxConnections          int32
	MaxWorkerProcesses      int32
	MaxWALSenders           int32
	MaxPreparedTransactions int32
	MaxLocksPerTransaction  int32
	TrackCommitTimestamp    bool
}

// DecodeParameters reads the main data of a PARAMETER_CHANGE record.
func DecodeParameters(data []byte) (Parameters, error) {
	const size = 26
	var p Parameters
	if len(data) < size {
		return p, fmt.Errorf("a parameter change has at least %d bytes, not %d", size, len(data))
	}
	load(data, []field{
		{0, &p.MaxConnections}, {4, &p.MaxWorkerProcesses}, {8, &p.MaxWALSenders},
		{12, &p.MaxPreparedTransactions}, {16, &p.MaxLocksPerTransaction},
		{20, &p.WALLevel}, {24, &p.WALLogHints}, {25, &p.TrackCommitTimestamp},
	})
	return p, nil
}
