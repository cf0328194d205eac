package basebackup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/repo/tarfile"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// Dir is the output of one run of pg_basebackup.
type Dir struct {
	// Info lacks Label and Parent, which only a repository can give.
	Info  repo.Info
	Label []byte // backup_label

	store        blob.Store
	objects      []blob.Object
	tars         map[string]tarfile.Tar // by Prefix; none in a plain backup
	layout       Layout
	manifested   bool // its files are held to a manifest
	tablespaces  []backup.Tablespace
	localTime    time.Time // the label's START TIME, as if it were in UTC
	from         wal.LSN   // where the parent starts
	fromTimeline wal.Timeline
}

// Layout says how a tool that keeps plain backups departs from pg_basebackup.
type Layout struct {
	// Tablespaces are read from here, and not by their links.
	Tablespaces map[wal.OID]blob.Store
	// Copied says that the files were copied from a running server's directory. A
	// tablespace_map there is left from an earlier backup. So is a manifest with another
	// label in it, and one with this label may leave the tablespaces out.
	Copied bool
}

var tarName = lazyre.New(`^(base|pg_wal|[1-9]\d*)\.tar(\.[a-z0-9]+)?$`)

// looksLikeBackup is true of an unfinished or damaged one too.
func looksLikeBackup(objects []blob.Object) bool {
	return slices.ContainsFunc(objects, func(o blob.Object) bool {
		return !o.Mode.IsDir() && (o.Name == backup.LabelFile || strings.HasPrefix(o.Name, manifestFile) ||
			strings.HasPrefix(o.Name, "base.tar") || strings.HasPrefix(o.Name, "pg_wal.tar"))
	})
}

// Describe reads what it cheaply can about the backup at a store's root. What keeps the
// backup from being used is its Info.Problem; the error is a failure to reach it.
func Describe(ctx context.Context, store blob.Store, layout Layout) (*Dir, error) {
	objects, err := store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	return describe(ctx, store, objects, layout)
}

func describe(ctx context.Context, store blob.Store, objects []blob.Object, layout Layout) (*Dir, error) {
	d := &Dir{store: store, objects: objects, layout: layout}
	d.Info.Type = repo.Full
	for _, step := range []func(context.Context) error{d.findTars, d.readHead, d.parseLabel, d.checkFinished, d.summarise, d.identify} {
		err := step(ctx)
		if _, unreachable := errors.AsType[*blob.AccessError](err); unreachable {
			return nil, err
		} else if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			d.Info.Problem = err
			break
		}
	}
	return d, nil
}

func (d *Dir) object(name string) (blob.Object, bool) {
	i := slices.IndexFunc(d.objects, func(o blob.Object) bool { return o.Name == name })
	if i < 0 {
		return blob.Object{}, false
	}
	return d.objects[i], true
}

func (d *Dir) has(name string) bool {
	_, ok := d.object(name)
	return ok
}

func (d *Dir) plain() bool { return d.tars == nil }

func (d *Dir) findTars(context.Context) error {
	if d.has("global") || d.has("PG_VERSION") {
		return nil
	}
	for _, o := range d.objects {
		m := tarName.FindStringSubmatch(o.Name)
		if m == nil {
			continue
		}
		t := tarfile.Tar{Store: d.store, Name: o.Name, Size: o.Size, Codec: codec.BySuffix(m[2])}
		if t.Codec == nil && m[2] != "" {
			continue // such as base.tar.sha256
		}
		if m[1] == "pg_wal" {
			t.Prefix = m[1]
		} else if m[1] != "base" {
			t.Prefix = "pg_tblspc/" + m[1]
		}
		if other, twice := d.tars[t.Prefix]; twice {
			return fmt.Errorf("%s holds both %s and %s: move one away", d.store.Locate(""), other.Name, t.Name)
		} else if d.tars == nil {
			d.tars = map[string]tarfile.Tar{}
		}
		d.tars[t.Prefix] = t
		d.Info.StoredBytes += o.Size
	}
	if _, ok := d.tars[""]; ok || d.has(backup.LabelFile) {
		return nil
	}
	for _, o := range d.objects {
		if strings.HasPrefix(o.Name, "base.tar.") && strings.HasSuffix(o.Name, ".gpg") {
			return failure.Unsupported.Errorf("%s is encrypted with GPG, which pgahead does not read: decrypt the tars with gpg first", d.store.Locate(o.Name))
		}
	}
	return repo.Damaged(d.store.Locate(""), "has neither base.tar nor %s: the backup was not finished, or they were removed", backup.LabelFile)
}

// checkFinished looks for what pg_basebackup writes last. A compressed tar with no
// manifest shows that it is unfinished only when it is read.
func (d *Dir) checkFinished(ctx context.Context) error {
	if d.has(manifestFile) {
		return nil
	} else if d.has(manifestFile + ".tmp") {
		return repo.Damaged(d.store.Locate(""), "is unfinished: pg_basebackup has not given %s.tmp its final name", manifestFile)
	}
	for _, t := range d.tars {
		if !t.Seekable() {
			continue
		}
		r, err := d.store.Open(ctx, t.Name, max(t.Size-tarfile.TrailerSize, 0), blob.ToEnd)
		if err != nil {
			return repo.Blame(d.store.Locate(t.Name), err)
		}
		trailer, err := io.ReadAll(io.LimitReader(r, tarfile.TrailerSize))
		if r.Close(); err != nil {
			return repo.Blame(d.store.Locate(t.Name), err)
		}
		if t.Size%512 != 0 || !bytes.Equal(trailer, make([]byte, tarfile.TrailerSize)) {
			return repo.Damaged(d.store.Locate(t.Name), "is unfinished or cut short")
		}
	}
	return nil
}
