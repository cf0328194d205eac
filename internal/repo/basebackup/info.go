package basebackup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// summarise takes what it can from the manifest, and holds the label to it.
func (d *Dir) summarise(ctx context.Context) error {
	stored, ok := d.object(manifestFile)
	if !ok {
		return nil
	}
	var label listing
	var labelled time.Time
	m, err := d.readManifest(ctx, func(path, modified string, l listing) {
		if path == backup.LabelFile {
			label = l
			labelled, _ = time.Parse(time.DateTime+" GMT", modified)
		}
	})
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, label.verified(backup.LabelFile+" in "+d.store.Locate(""), bytes.NewReader(d.Label)))
	if d.layout.Copied && (err != nil || m.end != 0) { // only the server records the end
		return nil
	}
	d.manifested = true
	d.Info.SystemID, d.Info.End, d.Info.Bytes = m.systemID, m.end, m.bytes
	if d.Info.Began.IsZero() {
		d.Info.Began = labelled
	}
	if d.plain() {
		d.Info.StoredBytes = m.bytes
		// The manifest is written last, but its time counts only if no copy has reset the files'.
		if o, _ := d.object(backup.LabelFile); o.Modified.Sub(labelled).Abs() < 2*time.Second && !stored.Modified.Before(o.Modified) {
			d.Info.Ended = stored.Modified.UTC()
		}
	}
	return err
}

// identify finds the cluster and its version, unless that would take decompressing base.tar.
func (d *Dir) identify(ctx context.Context) error {
	if d.plain() {
		data, err := blob.ReadAll(ctx, d.store, control.Path, repo.MaxMetadataSize)
		if errors.Is(err, fs.ErrNotExist) {
			return repo.Damaged(d.store.Locate(""), "lacks %s: the backup was not finished, or the file was removed", control.Path)
		} else if err != nil {
			return repo.Blame(d.store.Locate(control.Path), err)
		}
		return d.takeControl(d.store.Locate(control.Path), data)
	}
	var err error
	if t, ok := d.tars["pg_wal"]; ok {
		err = t.Files(ctx, 1, func(f fileset.File) error { return d.takeSegment(ctx, f) })
	} else if t := d.tars[""]; t.Seekable() && !d.store.Remote() {
		err = t.Files(ctx, 1, func(f fileset.File) error {
			if f.Path != control.Path || f.Mode.IsDir() {
				return nil
			}
			data, err := head(ctx, f, control.Size)
			if err == nil {
				err = d.takeControl(f.Object, data)
			}
			return err
		})
	}
	// Damage is left for the walk, which can go on from it.
	if _, damaged := errors.AsType[*repo.DamageError](err); damaged || err == errEnough {
		return nil
	}
	return err
}

func (d *Dir) takeControl(object string, data []byte) error {
	c, err := control.Decode(data)
	switch {
	case errors.Is(err, control.ErrUnsupported):
		return failure.Unsupported.Errorf("%s: %w", object, err)
	case err != nil:
		return repo.Blame(object, err)
	case d.Info.SystemID != 0 && d.Info.SystemID != c.SystemID:
		return repo.Damaged(object, "is from another cluster than %s is", manifestFile)
	}
	d.Info.SystemID, d.Info.Version = c.SystemID, c.Version
	return nil
}

// takeSegment reads the header of the first segment that it is given.
func (d *Dir) takeSegment(ctx context.Context, f fileset.File) error {
	if f.Problem != nil || f.Mode.IsDir() || len(path.Base(f.Path)) != 24 {
		return nil
	}
	data, err := head(ctx, f, walfmt.LongHeaderSize)
	if err != nil {
		return err
	}
	if h := walfmt.Header(data); len(h) == walfmt.LongHeaderSize && walfmt.VersionOf(h.Magic()) != 0 {
		if d.Info.Version = wal.Version(walfmt.VersionOf(h.Magic())); d.Info.SystemID == 0 {
			d.Info.SystemID, _, _ = h.Cluster()
		}
	}
	return errEnough
}
