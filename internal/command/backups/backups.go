// Package backups lists what a repository can give back. It goes by the listings and
// the last segments, and so cannot see damage: restore.Check does.
package backups

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// Backup is one backup. What its format does not record is left out.
type Backup struct {
	Label       string       `json:"label"`
	Type        repo.Type    `json:"type"`
	Parent      string       `json:"parent,omitempty"`
	Version     wal.Version  `json:"version,omitempty"`
	SystemID    uint64       `json:"system_identifier,omitempty,string"`
	Timeline    wal.Timeline `json:"timeline"`
	Start       wal.LSN      `json:"start_lsn"`
	End         wal.LSN      `json:"end_lsn"`
	Began       time.Time    `json:"start_time,omitzero"`
	Ended       time.Time    `json:"end_time,omitzero"`
	Bytes       int64        `json:"bytes"`
	StoredBytes int64        `json:"stored_bytes,omitempty"`
	Problem     string       `json:"problem,omitempty"`
}

// Timeline is one that the archive has WAL or a history file of.
type Timeline struct {
	Timeline wal.Timeline `json:"timeline"`
	Parent   wal.Timeline `json:"parent,omitempty"`
	Start    wal.LSN      `json:"start_lsn"`
}

// Span is a stretch of moments that can be recovered to on a timeline: from the end of
// a backup, for as long as no segment is missing.
type Span struct {
	Timeline wal.Timeline `json:"timeline"`
	Backup   string       `json:"backup"`
	Start    wal.LSN      `json:"start_lsn"`
	End      wal.LSN      `json:"end_lsn"`
	From     time.Time    `json:"from,omitzero"`
	// To is the last commit. It is zero if the last segments have none.
	To time.Time `json:"to,omitzero"`
}

// Listing is a repository's content, oldest first.
type Listing struct {
	Backups   []Backup   `json:"backups"`
	Timelines []Timeline `json:"timelines"`
	Spans     []Span     `json:"spans"`
	// WALProblem says why the archive's WAL cannot be read, so that spans are unknown.
	WALProblem string `json:"wal_problem,omitempty"`
}

// List describes a repository. folder, if set, has the WAL in place of its own archive.
func List(ctx context.Context, e *aio.Engine, r repo.Repository, folder string) (Listing, error) {
	l := Listing{Backups: []Backup{}, Timelines: []Timeline{}, Spans: []Span{}}
	all, err := r.Backups(ctx)
	if err != nil {
		return l, err
	}
	var clusters []uint64
	for _, b := range all {
		entry := Backup{b.Label, b.Type, b.Parent, b.Version, b.SystemID, b.Timeline, b.Start, b.End, b.Began.UTC(), b.Ended.UTC(), b.Bytes, b.StoredBytes, ""}
		if b.Problem != nil {
			entry.Problem = b.Problem.Error()
		} else if folder == "" && !slices.Contains(clusters, b.SystemID) {
			clusters = append(clusters, b.SystemID)
		}
		l.Backups = append(l.Backups, entry)
	}
	if folder != "" {
		return l, l.addArchive(ctx, e, folder, nil, all)
	}
	for _, id := range clusters {
		archive, err := r.Archive(ctx, id)
		if err == nil {
			err = l.addArchive(ctx, e, "", archive, all)
		}
		if err != nil {
			return l, err
		}
	}
	return l, nil
}

func (l *Listing) addArchive(ctx context.Context, e *aio.Engine, folder string, archive repo.Archive, all []repo.Info) (err error) {
	inv, err := walsource.TakeInventory(ctx, e, folder, archive)
	if _, unreachable := errors.AsType[*blob.AccessError](inv.Unread); unreachable {
		return inv.Unread
	} else if inv.Unread != nil {
		l.WALProblem = inv.Unread.Error()
	}
	if err != nil || inv.SegmentSize == 0 {
		return err
	}
	var source walsource.Source
	if folder == "" {
		source = walsource.OpenRepository(archive, inv.SegmentSize, 0, walsource.Options{})
	} else if source, err = walsource.OpenDir(e, folder, inv.SegmentSize, walsource.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	var previous wal.Timeline
	for _, name := range inv.Names {
		number, _ := strconv.ParseUint(name[:8], 16, 32)
		if wal.Timeline(number) == previous {
			continue
		}
		previous = wal.Timeline(number)
		h, err := walsource.History(ctx, source, previous)
		if err != nil {
			return err
		}
		t := Timeline{Timeline: previous, Start: h[len(h)-1].Start}
		if len(h) > 1 {
			t.Parent = h[len(h)-2].Timeline
		}
		if !slices.Contains(l.Timelines, t) {
			l.Timelines = append(l.Timelines, t)
		}
		l.addSpans(ctx, walcursor.Log{Engine: e, Source: source, History: h, Control: &control.File{SegmentSize: inv.SegmentSize, SystemID: inv.SystemID}}, inv, all)
	}
	return context.Cause(ctx)
}

// addSpans follows a timeline's history from each backup that lies on it.
func (l *Listing) addSpans(ctx context.Context, log walcursor.Log, inv walsource.Inventory, all []repo.Info) {
	h, size := log.History, wal.LSN(inv.SegmentSize)
	var reached wal.LSN
	for _, b := range all {
		whole := cmp.Or(b.End, b.Start+1)
		if b.Problem != nil || b.SystemID != 0 && b.SystemID != inv.SystemID || h.At(b.Start) != b.Timeline || h.At(whole-1) != b.Timeline || whole <= reached {
			continue
		}
		end := inv.SegmentSize.Start(b.Start)
		for more := true; more; {
			var found bool
			if found, more = inv.Has(h, end); found {
				end += size
			}
		}
		if end < whole || end <= h[len(h)-1].Start {
			continue
		}
		s := Span{Timeline: log.LastTimeline(), Backup: b.Label, Start: whole, End: end, From: cmp.Or(b.Ended, b.Began).UTC()}
		const mostSegments = 64 // an idle server may archive any number without a commit
		for at := end; at > whole && end-at < mostSegments*size && s.To.IsZero(); at -= size {
			s.To = log.LastCommitIn(ctx, max(at-size, b.Start), min(at+size, end)).UTC()
		}
		// A format that keeps one archive is asked for it once for each cluster.
		if reached = end; !slices.Contains(l.Spans, s) {
			l.Spans = append(l.Spans, s)
		}
	}
}
