package basebackup

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// errEnough ends a walk early.
var errEnough = errors.New("enough")

// head returns at most limit bytes from the start of a file.
func head(ctx context.Context, f fileset.File, limit int64) ([]byte, error) {
	r, err := f.Content(ctx)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, limit))
}

// readHead reads the label and finds the tablespaces.
func (d *Dir) readHead(ctx context.Context) (err error) {
	var spaceMap []byte
	if d.plain() {
		spaceMap, err = d.readPlainHead(ctx)
	} else {
		spaceMap, err = d.readTarHead(ctx)
	}
	if err != nil {
		return err
	}
	mapped, err := backup.ParseTablespaceMap(spaceMap)
	if err != nil {
		return repo.Blame(d.store.Locate(""), err)
	}
	for _, s := range mapped {
		if _, ok := d.tars[fileset.TablespacePath(s.OID)]; !ok && !d.plain() {
			return repo.Damaged(d.store.Locate(""), "lacks %d.tar, which holds the tablespace at %s", s.OID, s.Path)
		}
		d.tablespaces = slices.DeleteFunc(d.tablespaces, func(linked backup.Tablespace) bool { return linked.OID == s.OID })
	}
	d.tablespaces = append(d.tablespaces, mapped...)
	return nil
}

func (d *Dir) readPlainHead(ctx context.Context) (spaceMap []byte, err error) {
	if !d.has(backup.LabelFile) && d.has(backup.LabelFile+".old") {
		return nil, repo.Damaged(d.store.Locate(""), "is no longer a backup, since a server has been started in it")
	}
	if d.Label, err = blob.ReadAll(ctx, d.store, backup.LabelFile, repo.MaxMetadataSize); err != nil {
		return nil, repo.Blame(d.store.Locate(backup.LabelFile), err)
	}
	links, err := d.store.List(ctx, "pg_tblspc")
	if err != nil {
		return nil, err
	}
	for _, o := range links {
		if oid, ok := fileset.TablespaceAt("pg_tblspc/" + o.Name); ok && o.Link != "" {
			if !filepath.IsAbs(o.Link) {
				o.Link = filepath.Join(d.store.Locate("pg_tblspc"), o.Link)
			}
			d.tablespaces = append(d.tablespaces, backup.Tablespace{OID: oid, Path: o.Link})
		}
	}
	if d.has(backup.MapFile) && !d.layout.Copied {
		spaceMap, err = blob.ReadAll(ctx, d.store, backup.MapFile, repo.MaxMetadataSize)
	}
	return spaceMap, repo.Blame(d.store.Locate(backup.MapFile), err)
}

// readTarHead reads little, since the server sends the label first and the map next.
func (d *Dir) readTarHead(ctx context.Context) (spaceMap []byte, err error) {
	base, ok := d.tars[""]
	if !ok {
		return nil, repo.Damaged(d.store.Locate(""), "lacks base.tar")
	}
	err = base.Files(ctx, 1, func(f fileset.File) (err error) {
		switch {
		case f.Problem != nil:
			return f.Problem
		case f.Mode.IsDir():
		case f.Path == backup.LabelFile:
			d.Label, err = head(ctx, f, repo.MaxMetadataSize)
		case f.Path == backup.MapFile:
			spaceMap, err = head(ctx, f, repo.MaxMetadataSize)
		case d.Label != nil && (spaceMap != nil || !d.hasTablespaceTars()):
			return errEnough
		}
		return err
	})
	if err != nil && err != errEnough {
		return nil, err
	} else if d.Label == nil {
		return nil, repo.Damaged(d.store.Locate(base.Name), "lacks %s", backup.LabelFile)
	}
	return spaceMap, nil
}

func (d *Dir) hasTablespaceTars() bool {
	for prefix := range d.tars {
		if _, ok := fileset.TablespaceAt(prefix); ok {
			return true
		}
	}
	return false
}

var (
	parentLines = lazyre.New(`(?m)^INCREMENTAL FROM LSN: (\S+)\nINCREMENTAL FROM TLI: (\d+)\n\z`)
	timeLine    = lazyre.New(`(?m)^START TIME: (\S+ \S+) (\S+)$`)
)

func (d *Dir) parseLabel(context.Context) error {
	label, err := backup.ParseLabel(d.Label)
	if err != nil {
		return repo.Blame(d.store.Locate(""), err)
	}
	d.Info.Start, d.Info.Timeline = label.Start, label.Timeline
	if m := timeLine.FindSubmatch(d.Label); m != nil {
		d.localTime, _ = time.Parse(time.DateTime, string(m[1]))
		d.Info.Began = unambiguousTime(string(m[1]), string(m[2]))
	}
	if !label.Incremental {
		return nil
	}
	d.Info.Type = repo.Incremental
	if m := parentLines.FindSubmatch(d.Label); m != nil && d.from.UnmarshalText(m[1]) == nil {
		if timeline, err := strconv.ParseUint(string(m[2]), 10, 32); err == nil {
			d.fromTimeline = wal.Timeline(timeline)
			return nil
		}
	}
	return repo.Damaged(d.store.Locate(""), "has a %s that does not say which backup it builds on", backup.LabelFile)
}

// unambiguousTime is zero for a zone such as CST, which is a name of several.
func unambiguousTime(clock, zone string) time.Time {
	if zone == "UTC" || zone == "GMT" {
		zone = "+00"
	}
	for _, layout := range []string{" -07", " -0700"} {
		if t, err := time.Parse(time.DateTime+layout, clock+" "+zone); err == nil {
			return t.UTC()
		}
	}
	return time.Time{}
}
