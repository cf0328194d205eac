package walg

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

const sentinelSuffix = "_backup_stop_sentinel.json"

var backupName = regexp.MustCompile(`^base_([0-9A-F]{8})[0-9A-F]{16}(_D_[0-9A-F]{24})?$`)

// listing says where a backup's list of files is.
type listing uint8

const (
	unlisted    listing = iota
	listed              // in files_metadata.json
	maybeListed         // there, if that exists: an old sentinel does not say
	embedded            // in the sentinel
)

// sentinel is what a backup says of itself.
type sentinel struct {
	repo.Info
	parentStart wal.LSN
	depth       int // how many backups it builds on
	tablespaces []backup.Tablespace
	list        listing
	// The sizes of the tars, and of the files in them. Either may be 0.
	uploaded, packed int64
}

// stored is a backup with its tars.
type stored struct {
	sentinel
	store   blob.Store // its folder
	written time.Time  // of the sentinel
	parts   []part
}

func parseSentinel(label string, data []byte) (s sentinel, err error) {
	var j struct {
		Version, PgVersion, DeltaCount                    int
		LSN, FinishLSN, DeltaLSN, DeltaFromLSN            uint64
		SystemIdentifier                                  uint64
		DeltaFrom                                         string
		StartTime, FinishTime                             time.Time
		UncompressedSize, CompressedSize, DataCatalogSize int64
		Spec                                              map[string]json.RawMessage
		FilesMetadataDisabled                             bool
		Files                                             *struct{}
		DeltaChkpNum                                      *uint32
	}
	name := backupName.FindStringSubmatch(label)
	if name == nil {
		return s, failure.Unsupported.Errorf("backup %q is not named as WAL-G names those of PostgreSQL, and may be WAL-E's: %s", label, useTheTool)
	} else if err := json.Unmarshal(data, &j); err != nil {
		return s, err
	}
	timeline, _ := strconv.ParseUint(name[1], 16, 32)
	s = sentinel{
		Info: repo.Info{
			Label: label, Type: repo.Full, Parent: j.DeltaFrom, SystemID: j.SystemIdentifier, Version: wal.Version(j.PgVersion / 10000),
			Timeline: wal.Timeline(timeline), Start: wal.LSN(j.LSN), End: wal.LSN(j.FinishLSN), Began: j.StartTime, Ended: j.FinishTime,
			Bytes: max(j.DataCatalogSize, 0),
		},
		parentStart: wal.LSN(cmp.Or(j.DeltaLSN, j.DeltaFromLSN)), depth: j.DeltaCount, uploaded: j.CompressedSize, packed: j.UncompressedSize,
	}
	isDelta := name[2] != ""
	switch {
	case s.Start == 0 || s.End < s.Start:
		return s, fmt.Errorf("it has the backup go from %s to %s", s.Start, s.End)
	case isDelta != (s.Parent != ""), isDelta != (s.depth > 0), s.depth < 0, isDelta && j.FilesMetadataDisabled:
		return s, errors.New("it does not agree with its name on whether the backup is a delta")
	case j.DeltaChkpNum != nil:
		return s, failure.Unsupported.Errorf("backup %s is a delta of a cluster with OrioleDB: restore it with wal-g backup-fetch", label)
	case j.Files != nil:
		s.list = embedded
	case j.FilesMetadataDisabled:
	case j.Version >= 2 || isDelta:
		s.list = listed
	default:
		s.list = maybeListed
	}
	if isDelta {
		s.Type = repo.Incremental
	} else {
		s.Bytes = cmp.Or(s.Bytes, max(s.packed, 0))
	}
	s.tablespaces, err = parseSpec(j.Spec)
	return s, err
}

// parseSpec reads {"tablespaces": ["OID"], "OID": {"loc": "PATH"}}.
func parseSpec(spec map[string]json.RawMessage) (spaces []backup.Tablespace, err error) {
	var names []string
	if spec != nil && json.Unmarshal(spec["tablespaces"], &names) != nil {
		return nil, errors.New("its Spec has no list of tablespaces")
	}
	for _, name := range names {
		var place struct{ Loc string }
		oid, ok := fileset.TablespaceAt("pg_tblspc/" + name)
		if !ok || json.Unmarshal(spec[name], &place) != nil || place.Loc == "" {
			return nil, fmt.Errorf("its Spec has no place for the tablespace %q", name)
		}
		if path.Clean(place.Loc) != fileset.TablespacePath(oid) { // which is no link
			spaces = append(spaces, backup.Tablespace{OID: oid, Path: place.Loc})
		}
	}
	return spaces, nil
}

// describe returns an error only for a failure to reach the backup.
func (r *repository) describe(ctx context.Context, o blob.Object) (*stored, error) {
	label := strings.TrimSuffix(o.Name, sentinelSuffix)
	b := &stored{sentinel: sentinel{Info: repo.Info{Label: label, Type: repo.Full}}, store: r.backups.Sub(label), written: o.Modified}
	data, err := blob.ReadAll(ctx, r.backups, o.Name, repo.MaxMetadataSize)
	if err == nil {
		var parsed sentinel
		if parsed, err = parseSentinel(label, data); err == nil {
			b.sentinel = parsed
		}
	}
	if failure.KindOf(err) != failure.Unsupported {
		err = repo.Blame(r.backups.Locate(o.Name), err)
	}
	if err == nil && b.Ended.IsZero() {
		err = b.readTimes(ctx)
	}
	if err == nil {
		err = b.findParts(ctx)
	}
	if _, unreachable := errors.AsType[*blob.AccessError](err); unreachable {
		return nil, err
	}
	b.Problem = err
	return b, ctx.Err()
}

// readTimes is for an old sentinel. A still older backup has no times at all.
func (b *stored) readTimes(ctx context.Context) error {
	const name = "metadata.json"
	var times struct {
		Began time.Time `json:"start_time"`
		Ended time.Time `json:"finish_time"`
	}
	data, err := blob.ReadAll(ctx, b.store, name, repo.MaxMetadataSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		err = json.Unmarshal(data, &times)
	}
	b.Began, b.Ended = times.Began, times.Ended
	return repo.Blame(b.store.Locate(name), err)
}
