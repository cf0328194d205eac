// Package pgbackrest reads pgBackRest's repositories, of formats 5 and 6.
//
//	backup/STANZA/backup.info                the finished backups
//	backup/STANZA/LABEL/backup.manifest      every file of the cluster, and where its bytes are
//	backup/STANZA/LABEL/pg_data/NAME.zst     a file by itself
//	backup/STANZA/LABEL/pg_data/NAME.pgbi    a file's changed blocks, and its block map
//	backup/STANZA/LABEL/bundle/N             small files of both kinds, end to end
//	archive/STANZA/archive.info              the clusters that the stanza has held
//	archive/STANZA/18-1/FIRST16/SEGMENT-SHA1.zst
//
// A backup's manifest is complete by itself, but may refer to the bytes of older
// backups. Each of the three lists has a twin that ends in ".copy". Bytes are
// compressed and then encrypted. The user's passphrase opens the two info files,
// which hold the keys to manifests and to WAL; a manifest holds the key to its files.
package pgbackrest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

// requestsAtOnce is how many small requests hide the latency of a remote store.
const requestsAtOnce = 16

type repository struct {
	place, stanza string
	backups, wal  blob.Store // the stanza's two folders
	warn          func(string)
	settings      settings
	memory        int64

	// Damage to one of the two lists leaves the other half of the stanza usable.
	backupInfo, archiveInfo *info
	backupErr, archiveErr   error
}

// Recognise returns the repository in store, or nil if it is not pgBackRest's.
func Recognise(ctx context.Context, store blob.Store, opt repo.Options) (repo.Repository, error) {
	stanza, err := findStanza(ctx, store, opt.Stanza)
	if stanza == "" {
		return nil, err
	}
	s := settingsFor(store.Locate(""), stanza)
	if err := s.check(); err != nil {
		return nil, err
	}
	return open(ctx, store, stanza, s, opt)
}

func open(ctx context.Context, store blob.Store, stanza string, s settings, opt repo.Options) (repo.Repository, error) {
	r := &repository{
		place: store.Locate(""), stanza: stanza, settings: s, warn: warner(opt), memory: opt.Memory,
		backups: store.Sub("backup/" + stanza), wal: store.Sub("archive/" + stanza),
	}
	r.backupInfo, r.backupErr = r.readInfo(ctx, r.backups, backupInfoFile)
	r.archiveInfo, r.archiveErr = r.readInfo(ctx, r.wal, archiveInfoFile)
	if r.backupErr != nil && (r.archiveErr != nil || !isDamage(r.backupErr)) {
		return nil, r.backupErr
	}
	if s.unread != nil {
		r.warn(fmt.Sprintf("going on without pgBackRest's configuration: %v", s.unread))
	}
	return r, ctx.Err()
}

func warner(opt repo.Options) func(string) {
	if opt.Warn == nil {
		return func(string) {}
	}
	return opt.Warn
}

func isDamage(err error) bool {
	_, is := errors.AsType[*repo.DamageError](err)
	return is
}

func (r *repository) String() string {
	return fmt.Sprintf("pgBackRest stanza %s in %s", quote.Printable(r.stanza), r.place)
}

// findStanza returns the stanza to read, or "" if store has none at all.
func findStanza(ctx context.Context, store blob.Store, wanted string) (string, error) {
	top, err := store.List(ctx, "")
	if err != nil {
		return "", err
	} else if !has(top, "backup") && !has(top, "archive") {
		return "", misplaced(store.Locate(""), top)
	}
	if wanted == "" {
		wanted = variable("stanza")
	}
	// A stanza that is named needs no right to list the others.
	if isStanzaName(wanted) {
		if found, err := isStanza(ctx, store, wanted); err != nil {
			return "", err
		} else if found {
			return wanted, nil
		}
	}
	switch stanzas, err := listStanzas(ctx, store); {
	case err != nil || len(stanzas) == 0:
		return "", err
	case wanted != "":
		return "", failure.Usage.Errorf("%s has no stanza %q: pass --stanza with one of %q", store.Locate(""), wanted, stanzas)
	case len(stanzas) > 1:
		return "", failure.Usage.Errorf("%s has several stanzas: pass --stanza with one of %q", store.Locate(""), stanzas)
	default:
		return stanzas[0], nil
	}
}

func isStanzaName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

func has(objects []blob.Object, name string) bool {
	return slices.ContainsFunc(objects, func(o blob.Object) bool { return o.Name == name })
}

func isStanza(ctx context.Context, store blob.Store, name string) (bool, error) {
	for _, half := range []string{"backup", "archive"} {
		objects, err := store.List(ctx, half+"/"+name)
		if found := has(objects, half+".info") || has(objects, half+".info"+copySuffix); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

func listStanzas(ctx context.Context, store blob.Store) ([]string, error) {
	var names []string
	for _, half := range []string{"backup", "archive"} {
		objects, err := store.List(ctx, half)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			if o.Mode.IsDir() && isStanzaName(o.Name) {
				names = append(names, o.Name)
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	g, ctx := requests(ctx, store)
	for i, name := range names {
		g.Go(func() error {
			found, err := isStanza(ctx, store, name)
			if !found {
				names[i] = ""
			}
			return err
		})
	}
	err := g.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), err
}

// misplaced says what to pass instead of a folder within a repository. It returns
// nil for any other place.
func misplaced(place string, objects []blob.Object) error {
	// Barman has a backup.info too, but no copy of it.
	var depth int
	switch {
	case has(objects, manifestFile) || has(objects, manifestFile+copySuffix):
		depth = 3
	case has(objects, backupInfoFile+copySuffix) || has(objects, "backup.history") || has(objects, archiveInfoFile):
		depth = 2
	default:
		return nil
	}
	parts := strings.Split(strings.TrimSuffix(place, "/"), "/")
	root := len(parts) - depth
	if root < 1 || parts[root] != "backup" && parts[root] != "archive" {
		return failure.Usage.Errorf("%s is only a part of a pgBackRest repository: pass --repo the folder that holds backup/STANZA and archive/STANZA", place)
	}
	flags := "--repo " + quote.Shell(strings.Join(parts[:root], "/")+"/") + " --stanza " + quote.Shell(parts[root+1])
	if depth == 3 && isLabel(parts[root+2]) {
		flags += " --backup " + parts[root+2]
	}
	return failure.Usage.Errorf("%s is a folder within a pgBackRest repository: pass %s", place, flags)
}
