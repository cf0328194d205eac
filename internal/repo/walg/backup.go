package walg

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/repo/overlay"
	"github.com/pgahead/pgahead/internal/repo/tarfile"
)

const (
	partsFolder = "tar_partitions"
	controlTar  = "pg_control"
	labelTar    = "backup_label"
)

// ownTar names the tar whose copy of a file counts, if the backup has that tar. Another
// may hold one too, such as the label of an earlier restore.
var ownTar = map[string]string{control.Path: controlTar, backup.LabelFile: labelTar, backup.MapFile: labelTar}

var partName = regexp.MustCompile(`^(\w+)\.tar(\.\w*)?$`)

// part is one of a backup's tars.
type part struct {
	object
	stem string
	size int64
}

func (b *stored) has(stem string) bool {
	return slices.ContainsFunc(b.parts, func(p part) bool { return p.stem == stem })
}

func (b *stored) findParts(ctx context.Context) error {
	objects, err := b.store.List(ctx, partsFolder)
	if err != nil {
		return err
	}
	for _, o := range objects {
		m := partName.FindStringSubmatch(o.Name)
		if m == nil {
			continue
		}
		p := part{object{store: b.store, name: partsFolder + "/" + o.Name}, m[1], o.Size}
		if p.codec, err = codecFor(p.place(), m[2], useTheTool); err != nil {
			return err
		}
		b.parts, b.StoredBytes = append(b.parts, p), b.StoredBytes+o.Size
	}
	if !b.has(controlTar) {
		return repo.Damaged(b.store.Locate(partsFolder), "lacks %s.tar", controlTar)
	}
	return nil
}

func (r *repository) combine(ctx context.Context, chain []*stored) (repo.Backup, error) {
	_, err := blob.InParallel(ctx, chain, func(ctx context.Context, b *stored) (struct{}, error) {
		var samples []object
		for _, p := range slices.Backward(b.parts) { // pg_control.tar is small, and comes last
			samples = append(samples, p.object)
		}
		return struct{}{}, r.keys.try(ctx, samples)
	})
	if err != nil {
		return nil, err
	}
	top, full := chain[0], chain[len(chain)-1]
	omit := tarfile.OmitLooseLinks(r.opt.Warn)
	b := &fileset.Backup{Files: r.files(full, omit), Spaces: top.tablespaces}
	b.Streamed = r.keys.inUse() || slices.ContainsFunc(full.parts, func(p part) bool { return p.codec != nil })
	if len(chain) == 1 {
		return b, nil
	}
	layered := &overlay.Chain{Full: b.Files, FullPlace: full.store.Locate(""), TempDir: r.opt.TempDir}
	for _, delta := range chain[:len(chain)-1] {
		layered.Layers = append(layered.Layers, overlay.Layer{Files: r.files(delta, omit), Role: role, ReadPatch: readIncrement})
	}
	b.Files, b.Temp = layered.Files, layered
	return b, nil
}

// A delta's file that is not whole has one of these before its path, so that its role needs
// no list to be kept. No real path has a zero byte.
var roleMarks = map[overlay.Role]string{overlay.Patched: "\x00p", overlay.Inherited: "\x00i"}

func role(f fileset.File) (string, overlay.Role) {
	for role, mark := range roleMarks {
		if path, ok := strings.CutPrefix(f.Path, mark); ok {
			return path, role
		}
	}
	return f.Path, overlay.Whole
}

// files returns what a backup itself stores, held to its list. That is read anew for each
// walk, so that a long chain has only one in memory.
func (r *repository) files(b *stored, omit func(path, target string) bool) fileset.Source {
	return func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
		awaited, err := r.readList(ctx, b)
		if err != nil {
			return err
		} else if awaited == nil {
			return b.members(r.keys, omit, true)(ctx, jobs, yield)
		}
		var mu sync.Mutex
		arrive := func(path string) (overlay.Role, bool) {
			mu.Lock()
			defer mu.Unlock()
			role, listed := awaited[path]
			if role == overlay.Inherited {
				return role, false
			}
			delete(awaited, path)
			return role, listed
		}
		omitListed := func(path, target string) bool {
			arrive(path)
			return omit(path, target)
		}
		err = b.members(r.keys, omitListed, false).Map(func(f fileset.File) (fileset.File, bool) {
			role, listed := arrive(f.Path)
			if f.Mode.IsDir() || ownTar[f.Path] != "" {
				return f, true
			}
			f.Path = roleMarks[role] + f.Path
			return f, listed // as in WAL-G's restore
		})(ctx, jobs, yield)
		for _, path := range slices.Sorted(maps.Keys(awaited)) {
			switch {
			case err != nil:
				return err
			case awaited[path] == overlay.Inherited:
				err = yield(fileset.File{Entry: repo.Entry{Path: roleMarks[overlay.Inherited] + path}, Object: b.store.Locate(listFile)})
			default:
				err = yield(fileset.Damaged(b.store.Locate(partsFolder), "lacks %s, which the backup lists", path))
			}
		}
		return err
	}
}

// members returns the files in a backup's tars. With weigh, the recorded sizes show a lost tar.
func (b *stored) members(k *keys, omit func(path, target string) bool, weigh bool) fileset.Source {
	// A backup through the replication protocol has its label among the other files, and
	// WAL-G does not end its tars.
	remote := !b.has(labelTar)
	all := fileset.Source(func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
		var packed atomic.Int64
		// pg_control goes first, since a restore takes the cluster's permissions from the
		// first file, and WAL-G makes up those of the label.
		var sources [2][]fileset.Source
		for _, p := range b.parts {
			t := tarfile.Tar{Store: p.store, Name: p.name, Size: p.size, Codec: p.codec, Rooted: true, Unended: remote, Omit: omit}
			if k.inUse() {
				t.Decrypt = k.decrypt
			}
			turn := 1
			if p.stem == controlTar {
				turn = 0
			}
			sources[turn] = append(sources[turn], fileset.Source(t.Files).Map(func(f fileset.File) (fileset.File, bool) {
				packed.Add(f.Size)
				own := ownTar[f.Path]
				return b.heldToSentinel(f), own == "" || own == p.stem || !b.has(own)
			}))
		}
		for _, together := range sources {
			if err := fileset.Join(together...)(ctx, jobs, yield); err != nil {
				return err
			}
		}
		// WAL-G counts the files' bytes exactly in a local backup, and the tars' in a remote one.
		found, recorded := packed.Load(), b.packed
		if remote {
			found, recorded = b.StoredBytes, b.uploaded
		}
		if weigh && found < recorded {
			return yield(fileset.Damaged(b.store.Locate(partsFolder), "holds %d bytes, and the sentinel says %d: a tar is missing or cut short", found, recorded))
		}
		// The tars lack pg_wal if it was a link.
		return yield(fileset.File{Entry: repo.Entry{Path: "pg_wal", Mode: fileset.Mode(fs.ModeDir)}})
	})
	return all.Whole(b.store.Locate(partsFolder), backup.LabelFile, control.Path)
}

// heldToSentinel makes reading the label and the map check that they are this backup's.
func (b *stored) heldToSentinel(f fileset.File) fileset.File {
	var agrees func([]byte) bool
	switch f.Path {
	case backup.LabelFile:
		agrees = b.agreesWithLabel
	case backup.MapFile:
		agrees = b.agreesWithMap
	default:
		return f
	}
	return f.Through(func(_ context.Context, r io.Reader) (io.ReadCloser, error) {
		text, err := io.ReadAll(io.LimitReader(r, repo.MaxMetadataSize))
		if err == nil && !agrees(text) {
			err = repo.Damaged(f.Object, "does not agree with %s%s", b.Label, sentinelSuffix)
		}
		return io.NopCloser(bytes.NewReader(text)), err
	})
}

func (b *stored) agreesWithLabel(text []byte) bool {
	label, err := backup.ParseLabel(text)
	return err == nil && label.Start == b.Start
}

// agreesWithMap allows for a tablespace that was made or dropped during the backup.
func (b *stored) agreesWithMap(text []byte) bool {
	mapped, err := backup.ParseTablespaceMap(text)
	for _, m := range mapped {
		if slices.ContainsFunc(b.tablespaces, func(s backup.Tablespace) bool { return s.OID == m.OID && path.Clean(s.Path) != path.Clean(m.Path) }) {
			return false
		}
	}
	return err == nil
}
