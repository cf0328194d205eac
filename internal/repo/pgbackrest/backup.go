package pgbackrest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

// A backupSet is a backup, with what it takes from older ones.
type backupSet struct {
	*manifest
	store    blob.Store // backup/STANZA
	encoding encoding
	ahead    int // see tasksAhead
}

func (r *repository) Open(ctx context.Context, label string) (repo.Backup, error) {
	if r.backupErr != nil {
		return nil, r.backupErr
	}
	i := slices.IndexFunc(r.backupInfo.backups, func(b listedBackup) bool { return b.label == label })
	if i < 0 {
		return nil, failure.NoBackup.Errorf("%s has no backup %q", r, label)
	}
	m, err := r.readManifest(ctx, r.describe(r.backupInfo.backups[i]))
	if err != nil {
		return nil, err
	}
	c, known := codecFor(m.compression)
	if !known {
		return nil, failure.Unsupported.Errorf("backup %s is compressed with %q, which pgahead does not read: restore with pgBackRest, and then run pgahead recover", label, m.compression)
	}
	if m.hasBetaBlocks() {
		return nil, failure.Unsupported.Errorf("backup %s has the beta form of block incrementals, which only pgBackRest %s reads: restore with that, and then run pgahead recover", label, m.writer)
	}
	if n := len(m.badPages); n > 0 {
		r.warn(fmt.Sprintf("pgBackRest found pages with bad checksums while it took backup %s, in %d of its files: %q", label, n, m.badPages[:min(n, 10)]))
	}
	return &backupSet{m, r.backups, encoding{m.keys, c}, tasksAhead(r.backups, r.memory)}, nil
}

func (r *repository) readManifest(ctx context.Context, listed repo.Info) (*manifest, error) {
	return readList(ctx, r.backups, listed.Label+"/"+manifestFile, r.warn, func(place string, stored io.Reader) (*manifest, error) {
		plain, err := r.backupInfo.keys.decrypt(stored, false)
		if err != nil {
			return nil, err
		}
		defer plain.Close()
		m, err := parseManifest(place, plain)
		if err == nil && (m.label != listed.Label || m.systemID != listed.SystemID) {
			err = repo.Damaged(place, "is the manifest of another backup, %s of system %d", m.label, m.systemID)
		}
		return m, err
	})
}

func (m *manifest) hasBetaBlocks() bool {
	var major, minor int
	fmt.Sscanf(m.writer, "%d.%d", &major, &minor)
	return major == 2 && minor < 46 && slices.ContainsFunc(m.entries, func(e entry) bool { return e.blockSize != 0 })
}

func (b *backupSet) Tablespaces() []backup.Tablespace { return slices.Clone(b.tablespaces) }
func (b *backupSet) Seekable() bool                   { return true }
func (b *backupSet) Close() error                     { return nil }

// object names the object in which one of the references has bytes of a file.
func (b *backupSet) object(e *entry, reference uint16, bundle uint32) string {
	switch label := b.references[reference]; {
	case bundle != 0:
		return label + "/bundle/" + strconv.FormatUint(uint64(bundle), 10)
	case e.mapSize != 0:
		return label + "/" + e.name() + ".pgbi"
	default:
		return label + "/" + e.name() + b.encoding.suffix()
	}
}

// extent returns where a file is stored. Of a file in blocks, that is its newest part.
func (b *backupSet) extent(e *entry) extent {
	x := extent{b.object(e, e.reference, e.bundle), e.offset, e.stored}
	if e.bundle == 0 && e.mapSize == 0 {
		x.length = blob.ToEnd
	}
	return x
}

// blame returns an error from reading a file out of an object as the user should see it.
func (b *backupSet) blame(e *entry, object string, err error) error {
	place := b.store.Locate(object)
	err = repo.Blame(place, err)
	if damage, ok := errors.AsType[*repo.DamageError](err); ok {
		return repo.Damaged(damage.Object, "%s; it is needed for %s", damage.Problem, quote.Printable(e.path))
	}
	return err
}

func (b *backupSet) mismatch(object string) error {
	return repo.Damaged(b.store.Locate(object), "does not match its checksum")
}

// openWhole returns the content of a file that is not in blocks, once its first bytes are at hand.
func (b *backupSet) openWhole(ctx context.Context, e *entry, c cache) io.ReadCloser {
	x := b.extent(e)
	if data, ok := c.find(x); ok {
		return b.decodeWhole(e, x.object, bytes.NewReader(data), func(err error) error { return err })
	}
	in := fetch(ctx, b.store, x, min(chunkSize, max(e.stored+1, 4<<10)))
	in.wait()
	content := b.decodeWhole(e, x.object, in, in.cause)
	return readCloser{content, func() { content.Close(); in.Close() }}
}

func (b *backupSet) decodeWhole(e *entry, object string, stored io.Reader, cause func(error) error) io.ReadCloser {
	sum, storedSum := expectOf(e.sum, e.size), expect(e.storedSum)
	stored = io.TeeReader(stored, storedSum)
	// A decoder takes megabytes, so a file that waits for its turn has none yet.
	var plain io.ReadCloser
	decoded := readerFunc(func(p []byte) (n int, err error) {
		if plain == nil {
			if plain, err = b.encoding.decode(stored, b.rawBundles && e.bundle != 0); err != nil {
				plain = failing(err)
			}
		}
		if n, err = sum.read(plain, p); err != nil {
			err = cause(err)
		}
		return n, err
	})
	verified := repo.Verified(b.store.Locate(object), decoded, e.size, func() error {
		if _, err := io.Copy(io.Discard, stored); err != nil {
			return err
		} else if !sum.holds() || !storedSum.holds() {
			return b.mismatch(object)
		}
		return nil
	})
	return readCloser{
		readerFunc(func(p []byte) (int, error) {
			n, err := verified.Read(p)
			if err != nil && err != io.EOF {
				err = b.blame(e, object, err)
			}
			return n, err
		}),
		func() {
			if plain != nil {
				plain.Close()
			}
		},
	}
}
