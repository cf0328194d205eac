package barman

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/basebackup"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/repo/tarfile"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// part is one of the tars of the data directory or of a tablespace.
type part struct {
	tarfile.Tar
	series string // "data", or an OID
	number int
}

var partName = lazyre.New(`^(data|[1-9]\d*)(?:_(\d{4,9}))?\.tar(\.\w+)?$`)

// findParts makes sure that no tar is missing, as far as their names can show.
func (b *stored) findParts(objects []blob.Object) error {
	counts := map[string]int{"data": 0}
	for _, space := range b.tablespaces {
		counts[fmt.Sprint(space.OID)] = 0
	}
	b.StoredBytes = 0
	for _, o := range objects {
		m := partName.FindStringSubmatch(o.Name)
		if m == nil {
			continue
		}
		p := part{Tar: tarfile.Tar{Store: b.store, Name: o.Name, Size: o.Size, Codec: codec.BySuffix(m[3])}, series: m[1]}
		if p.number, _ = strconv.Atoi(m[2]); p.series != "data" {
			p.Prefix = "pg_tblspc/" + p.series
		}
		if _, known := counts[p.series]; !known {
			return repo.Damaged(b.store.Locate(o.Name), "is of a tablespace that %s does not list", infoFile)
		} else if p.Codec == nil && m[3] != "" {
			return failure.Unsupported.Errorf("%s is in a form that pgahead does not know: restore with barman-cloud-restore, and then run pgahead recover", b.store.Locate(o.Name))
		}
		b.parts = append(b.parts, p)
		b.StoredBytes += o.Size
	}
	slices.SortFunc(b.parts, func(x, y part) int { return cmp.Or(strings.Compare(x.series, y.series), x.number-y.number) })
	for _, p := range b.parts {
		if p.number != counts[p.series] {
			return repo.Damaged(b.store.Locate(""), "has %s where part %d of %s should be", p.Name, counts[p.series], p.series)
		}
		counts[p.series]++
	}
	for series, count := range counts {
		if count == 0 {
			return repo.Damaged(b.store.Locate(""), "lacks %s, as a folder or a tar", series)
		}
	}
	// Only Barman itself records a size; barman-cloud-backup does not.
	if b.size != 0 && b.StoredBytes != b.size {
		return repo.Damaged(b.store.Locate(""), "has %d bytes of tars, and its %s says %d", b.StoredBytes, infoFile, b.size)
	}
	return nil
}

func (s *server) openParts(_ context.Context, chain []*stored) (*fileset.Backup, error) {
	var layers []fileset.Source
	for _, b := range chain {
		layers = append(layers, b.partFiles(tarfile.OmitLooseLinks(s.opt.Warn)))
	}
	full := chain[len(chain)-1]
	b := &fileset.Backup{Files: layers[0], Streamed: slices.ContainsFunc(full.parts, func(p part) bool { return !p.Seekable() })}
	if len(chain) > 1 {
		layered := basebackup.Overlay(layers, full.store.Locate(""), s.opt.TempDir)
		b.Files, b.Temp = layered.Files, layered
	}
	return b, nil
}

func (b *stored) partFiles(omit func(path, target string) bool) fileset.Source {
	return func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
		var labelled atomic.Bool // the postgres method uploads the label twice
		return b.members(omit).Map(func(f fileset.File) (fileset.File, bool) {
			if f.Path == backup.LabelFile && !f.Mode.IsDir() {
				return f.Through(b.labelFilter(f.Object)), !labelled.Swap(true)
			}
			return f, f.Path != "backup_manifest"
		}).Whole(b.store.Locate(""), backup.LabelFile, control.Path)(ctx, jobs, yield)
	}
}

// members returns the files in the tars. A configuration file from outside the data
// directory is added last, and replaces one of its name that was inside.
func (b *stored) members(omit func(path, target string) bool) fileset.Source {
	return func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
		// The tars lack pg_wal if it was a link.
		sources := []fileset.Source{fileset.Of(fileset.File{Entry: repo.Entry{Path: "pg_wal", Mode: fileset.Mode(fs.ModeDir)}})}
		setAside := make([][]fileset.File, len(b.parts))
		for i, p := range b.parts {
			p.Omit = omit
			sources = append(sources, func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
				return p.Files(ctx, jobs, func(f fileset.File) error {
					if f.Mode.IsDir() || !slices.Contains(b.outside, f.Path) || f.Size > repo.MaxMetadataSize || len(setAside[i]) == 2*len(b.outside) {
						return yield(f)
					}
					f, err := inMemory(ctx, f)
					if err == nil {
						setAside[i] = append(setAside[i], f)
					}
					return err
				})
			})
		}
		if err := fileset.Join(sources...)(ctx, jobs, yield); err != nil {
			return err
		}
		last := map[string]fileset.File{}
		for _, f := range slices.Concat(setAside...) {
			last[f.Path] = f
		}
		return fileset.Of(slices.Collect(maps.Values(last))...)(ctx, jobs, yield)
	}
}

func inMemory(ctx context.Context, f fileset.File) (fileset.File, error) {
	content, err := f.Content(ctx)
	if err != nil {
		return f, err
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	f.Stream, f.Open = nil, func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return f, err
}

func (b *stored) labelFilter(object string) fileset.Filter {
	return func(_ context.Context, r io.Reader) (io.ReadCloser, error) {
		label, err := io.ReadAll(io.LimitReader(r, repo.MaxMetadataSize))
		if err == nil {
			err = b.checkLabel(object, label)
		}
		return io.NopCloser(bytes.NewReader(label)), err
	}
}
