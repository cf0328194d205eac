package barman

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/basebackup"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// stored is a backup with its folder.
type stored struct {
	info
	store blob.Store
	parts []part // none, unless it has the cloud's layout
}

// describe returns an error only for a failure to reach the backup.
func (s *server) describe(ctx context.Context, id string) (*stored, error) {
	b := &stored{info: info{Info: repo.Info{Label: id, Type: repo.Full}}, store: s.base.Sub(id)}
	err := s.readInfo(ctx, b)
	if err == nil && !b.unfinished() {
		err = b.findFiles(ctx)
	}
	if _, unreachable := errors.AsType[*blob.AccessError](err); unreachable {
		return nil, err
	}
	b.Problem = err
	return b, ctx.Err()
}

func (s *server) readInfo(ctx context.Context, b *stored) error {
	store, name := s.meta, b.Label+"-"+infoFile
	data, err := blob.ReadAll(ctx, store, name, repo.MaxMetadataSize)
	if errors.Is(err, fs.ErrNotExist) {
		store, name = b.store, infoFile
		data, err = blob.ReadAll(ctx, store, name, repo.MaxMetadataSize)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return repo.Damaged(b.store.Locate(""), "has no %s, there or in %s", infoFile, s.meta.Locate(""))
	} else if err == nil {
		var parsed info
		if parsed, err = parseInfo(b.Label, string(data)); err == nil {
			b.info = parsed
		}
	}
	return repo.Blame(store.Locate(name), err)
}

func (b *stored) findFiles(ctx context.Context) error {
	switch {
	case b.snapshot:
		return failure.Unsupported.Errorf("backup %s is a snapshot of disks, which pgahead does not read: attach the disks, restore with Barman, and then run pgahead recover", b.Label)
	case b.encryption != "":
		return errEncrypted("backup "+b.Label, b.encryption)
	}
	objects, err := b.store.List(ctx, "")
	if err != nil {
		return err
	}
	if slices.ContainsFunc(objects, func(o blob.Object) bool { return o.Name == "data" && o.Mode.IsDir() }) {
		if b.Bytes == 0 && !b.compressed {
			b.Bytes = b.size
		}
		return nil
	}
	return b.findParts(objects)
}

func errEncrypted(what, how string) error {
	return failure.Unsupported.Errorf("%s is encrypted with %s, which pgahead does not read: run barman restore --no-get-wal, and then pgahead recover", what, strings.ToUpper(how))
}

func (s *server) combine(ctx context.Context, chain []*stored) (repo.Backup, error) {
	top := chain[0]
	if i := slices.IndexFunc(chain, func(b *stored) bool { return (b.parts == nil) != (top.parts == nil) }); i >= 0 {
		return nil, fmt.Errorf("backups %s and %s of one chain are laid out differently: restore with Barman", top.Label, chain[i].Label)
	}
	open := s.openFolders
	if top.parts != nil {
		open = s.openParts
	}
	b, err := open(ctx, chain)
	if err != nil {
		return nil, err
	}
	b.Spaces = top.tablespaces
	return b, nil
}

func (s *server) openFolders(ctx context.Context, chain []*stored) (*fileset.Backup, error) {
	dirs, err := blob.InParallel(ctx, chain, func(ctx context.Context, b *stored) (*basebackup.Dir, error) { return b.folder(ctx) })
	if err != nil {
		return nil, err
	}
	b, err := basebackup.Combine(dirs, s.opt.TempDir)
	if err != nil {
		return nil, err
	}
	// backup.info has no checksum, so it is held to what the backup says of itself.
	for _, space := range b.Spaces {
		if !chain[0].hasTablespace(space.OID) {
			return nil, repo.Damaged(chain[0].store.Locate(""), "has tablespace %d, which its %s does not list", space.OID, infoFile)
		}
	}
	withLogs := len(chain) > 1 || chain[0].compressed
	b.Files = b.Files.Map(func(f fileset.File) (fileset.File, bool) { return f, isRestored(f.Path, withLogs) })
	if chain[0].copied {
		b.Files = chain[0].weighed(b.Files)
	}
	return b, nil
}

// weighed holds a copy by rsync to its recorded size, since it may have no other check.
func (b *stored) weighed(files fileset.Source) fileset.Source {
	return func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
		if err := files(ctx, jobs, yield); err != nil {
			return err
		}
		var size int64
		all := fileset.Tree{Store: b.store, Skip: func(path string) bool { return path == infoFile }}
		err := all.Files(ctx, 1, func(f fileset.File) error { size += f.Size; return nil })
		// The size may count backup.info, which Barman has rewritten or moved since.
		if allowance := int64(b.length) + 256; err == nil && size+allowance < b.size {
			return yield(fileset.Damaged(b.store.Locate(""), "holds %d bytes, and its %s says %d: a file is missing or cut short", size, infoFile, b.size))
		}
		return err
	}
}

func (b *stored) hasTablespace(oid wal.OID) bool {
	return slices.ContainsFunc(b.tablespaces, func(s backup.Tablespace) bool { return s.OID == oid })
}

func (b *stored) folder(ctx context.Context) (*basebackup.Dir, error) {
	layout := basebackup.Layout{Copied: b.copied, Tablespaces: map[wal.OID]blob.Store{}}
	for _, space := range b.tablespaces {
		layout.Tablespaces[space.OID] = b.store.Sub(fmt.Sprint(space.OID))
	}
	d, err := basebackup.Describe(ctx, b.store.Sub("data"), layout)
	if err != nil || d.Info.Problem != nil {
		return d, err
	}
	return d, b.checkLabel(b.store.Locate("data"), d.Label)
}

// checkLabel makes sure that the files are the backup that backup.info describes.
func (b *stored) checkLabel(place string, text []byte) error {
	label, err := backup.ParseLabel(text)
	switch {
	case err != nil:
		return repo.Blame(place, err)
	case label.Start != b.Start, label.Timeline != b.Timeline, label.Incremental != (b.Parent != ""), b.label != "" && b.label != string(text):
		return repo.Damaged(place, "has a %s that does not agree with its %s", backup.LabelFile, infoFile)
	}
	return nil
}

// isRestored is false of what "barman recover" leaves out. That drops the server's logs only
// where it has nothing to do but copy.
func isRestored(path string, withLogs bool) bool {
	if top, _, nested := strings.Cut(path, "/"); nested {
		return top != "pg_wal" && (withLogs || top != "log" && top != "pg_log")
	}
	return path != "postmaster.pid" && path != "recovery.conf" && path != backup.MapFile
}
