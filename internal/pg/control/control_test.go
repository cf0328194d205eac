package control_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// expectControlData compares f with what pg_controldata reads in c.
func expectControlData(t *testing.T, c *pgtest.Cluster, f *control.File) {
	t.Helper()
	onOff, yesNo := map[bool]string{true: "on", false: "off"}, map[bool]string{true: "yes", false: "no"}
	const latest = "Latest checkpoint's "
	k, p, theirs := f.Copy, f.Parameters, c.ControlData()
	for label, ours := range map[string]any{
		"Catalog version number": f.CatalogVersion, "Database system identifier": f.SystemID,
		"Database cluster state": f.State, "Latest checkpoint location": f.Checkpoint,
		latest + "REDO location": k.Redo, latest + "TimeLineID": k.Timeline, latest + "PrevTimeLineID": k.PrevTimeline,
		latest + "full_page_writes": onOff[k.FullPageWrites], latest + "NextXID": fmt.Sprintf("%d:%d", k.NextXID>>32, uint32(k.NextXID)),
		latest + "NextOID": k.NextOID, latest + "NextMultiXactId": k.NextMulti, latest + "NextMultiOffset": k.NextMultiOffset,
		latest + "oldestXID": k.OldestXID, latest + "oldestXID's DB": k.OldestXIDDatabase, latest + "oldestActiveXID": k.OldestActiveXID,
		latest + "oldestMultiXid": k.OldestMulti, latest + "oldestMulti's DB": k.OldestMultiDatabase,
		latest + "oldestCommitTsXid": k.OldestCommitTsXID, latest + "newestCommitTsXid": k.NewestCommitTsXID,
		"Fake LSN counter for unlogged rels": f.UnloggedLSN,
		"Minimum recovery ending location":   f.MinRecoveryPoint, "Min recovery ending loc's timeline": f.MinRecoveryTimeline,
		"Backup start location": f.BackupStart, "Backup end location": f.BackupEnd, "End-of-backup record required": yesNo[f.BackupEndRequired],
		"wal_level setting": p.WALLevel, "wal_log_hints setting": onOff[p.WALLogHints], "max_connections setting": p.MaxConnections,
		"max_worker_processes setting": p.MaxWorkerProcesses, "max_wal_senders setting": p.MaxWALSenders,
		"max_prepared_xacts setting": p.MaxPreparedTransactions, "max_locks_per_xact setting": p.MaxLocksPerTransaction,
		"track_commit_timestamp setting": onOff[p.TrackCommitTimestamp],
		"Bytes per WAL segment":          f.SegmentSize, "Blocks per segment of large relation": f.SegmentBlocks,
		"Maximum size of a TOAST chunk": f.ToastChunkSize, "Data page checksum version": map[bool]int{true: 1}[f.Checksums],
	} {
		if fmt.Sprint(ours) != theirs[label] {
			t.Errorf("%s: we have %v and pg_controldata %q", label, ours, theirs[label])
		}
	}
}

func TestAgainstControlData(t *testing.T) {
	pgtest.Each(t, pgtest.All(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.New(t, pg, pgtest.Options{})
		f, err := control.Read(c.Dir)
		if err != nil {
			t.Fatal(err)
		}
		expectControlData(t, c, f)
		original := c.ReadFile(control.Path)
		if int(f.Version) != pg.Major || !bytes.Equal(f.Encode(), original) {
			t.Errorf("version %d, or encoding changed the file", f.Version)
		}
		if (f.Copy.WALLevel == control.Replica) != (pg.Major >= 17) {
			t.Errorf("the checkpoint has wal_level %v", f.Copy.WALLevel)
		}
		if k, err := control.DecodeCheckpoint(f.Version, original[40:][:control.CheckpointSize(f.Version)]); err != nil || k != f.Copy || !bytes.Equal(k.Encode(f.Version), original[40:][:control.CheckpointSize(f.Version)]) {
			t.Errorf("the checkpoint decodes as %+v, %v", k, err)
		}

		// A value of its own in each field shows any two that are swapped.
		f.State, f.Checkpoint, f.UnloggedLSN = control.InArchiveRecovery, 1<<32|1, 2<<32|2
		f.MinRecoveryPoint, f.MinRecoveryTimeline, f.BackupStart, f.BackupEnd, f.BackupEndRequired = 3<<32|3, 4, 5<<32|5, 6<<32|6, true
		f.Copy = control.Checkpoint{Redo: 7<<32 | 7, Timeline: 8, PrevTimeline: 9, NextXID: 10<<32 | 11, NextOID: 12, NextMulti: 13,
			NextMultiOffset: 14, OldestXID: 15, OldestXIDDatabase: 16, OldestMulti: 17, OldestMultiDatabase: 18,
			OldestCommitTsXID: 19, NewestCommitTsXID: 20, OldestActiveXID: 21}
		f.Parameters = control.Parameters{WALLevel: control.Logical, WALLogHints: true, MaxConnections: 22, MaxWorkerProcesses: 23,
			MaxWALSenders: 24, MaxPreparedTransactions: 25, MaxLocksPerTransaction: 26}
		c.Patch(control.Path, 0, f.Encode())
		expectControlData(t, c, f)
		if out := c.Run("pg_controldata"); strings.Contains(out, "CRC") {
			t.Error(out)
		}
	})
}

// patched returns a file of PostgreSQL 16 with some words changed and a right CRC.
func patched(words map[int]uint32) []byte {
	data := make([]byte, control.Size)
	for _, set := range []map[int]uint32{{8: 1300, 12: 202307071, 204: 8, 216: 8192, 220: 131072, 224: 8192, 228: 1 << 24}, words} {
		for offset, value := range set {
			binary.LittleEndian.PutUint32(data[offset:], value)
		}
	}
	binary.LittleEndian.PutUint32(data[288:], crc32.Checksum(data[:288], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		data []byte
		kind error
		text string
	}{
		{nil, control.ErrDamaged, "0 bytes"},
		{make([]byte, control.Size), control.ErrDamaged, "unknown format"},
		{patched(map[int]uint32{12: 202107181}), control.ErrUnsupported, "PostgreSQL 14"},
		{patched(map[int]uint32{8: 1201}), control.ErrUnsupported, "PostgreSQL 12"},
		{patched(map[int]uint32{8: 1902}), control.ErrUnsupported, "PostgreSQL 19"},
		{patched(map[int]uint32{12: 202305211}), control.ErrUnsupported, "202305211"},
		{patched(map[int]uint32{8: 0x14050000}), control.ErrUnsupported, "byte order"},
		{patched(map[int]uint32{216: 16384}), control.ErrUnsupported, "block size 16384"},
		{patched(map[int]uint32{224: 4096}), control.ErrUnsupported, "WAL block size 4096"},
		{patched(map[int]uint32{228: 3 << 20}), control.ErrDamaged, "impossible size"},
		{patched(map[int]uint32{220: 0}), control.ErrDamaged, "no blocks"},
		{patched(map[int]uint32{16: 9}), control.ErrDamaged, "state 9"},
	} {
		if _, err := control.Decode(c.data); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.text) {
			t.Errorf("got %v, want %v with %q", err, c.kind, c.text)
		}
	}
}

func TestEveryFlippedBitNamesTheFile(t *testing.T) {
	data := patched(nil)
	for bit := range 292 * 8 {
		data[bit/8] ^= 1 << (bit % 8)
		if _, err := control.Decode(data); err == nil || !strings.Contains(err.Error(), "pg_control is damaged") {
			t.Fatalf("bit %d: %v", bit, err)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(patched(nil)[:300], true)
	f.Add(patched(map[int]uint32{8: 1700, 12: 202406281})[:300], false)
	f.Fuzz(func(t *testing.T, data []byte, mend bool) {
		if mend && len(data) >= 292 { // or hardly any input would get past the CRC
			data = bytes.Clone(data)
			binary.LittleEndian.PutUint32(data[288:], crc32.Checksum(data[:288], crc32.MakeTable(crc32.Castagnoli)))
		}
		control.DecodeCheckpoint(wal.NewestVersion, data)
		control.DecodeParameters(data)
		file, err := control.Decode(data)
		if err != nil {
			return
		}
		again, err := control.Decode(file.Encode())
		if err != nil || again.Copy != file.Copy || again.Parameters != file.Parameters || !bytes.Equal(again.Encode(), file.Encode()) {
			t.Fatalf("encoding changed the file: %v", err)
		}
	})
}
