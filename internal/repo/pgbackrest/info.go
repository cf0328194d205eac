package pgbackrest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

const (
	backupInfoFile  = "backup.info"
	archiveInfoFile = "archive.info"
)

// Labels and versions become parts of objects' names.
var (
	isLabel   = lazyre.New(`^\d{8}-\d{6}F(_\d{8}-\d{6}[DI])?$`).MatchString
	isVersion = lazyre.New(`^\d\d?(\.\d)?$`).MatchString
)

// info is the content of backup.info or archive.info.
type info struct {
	keys     keyring
	clusters []cluster // oldest first
	backups  []listedBackup
}

// A cluster is one of those that a stanza has held: an upgrade starts another.
type cluster struct {
	id       uint32
	systemID uint64
	version  string
}

type listedBackup struct {
	label       string
	Format      int      `json:"backrest-format"`
	Type        string   `json:"backup-type"`
	Prior       string   `json:"backup-prior"`
	References  []string `json:"backup-reference"`
	FirstWAL    string   `json:"backup-archive-start"`
	Start       wal.LSN  `json:"backup-lsn-start"`
	End         wal.LSN  `json:"backup-lsn-stop"`
	Began       int64    `json:"backup-timestamp-start"`
	Ended       int64    `json:"backup-timestamp-stop"`
	Bytes       int64    `json:"backup-info-size"`
	StoredBytes int64    `json:"backup-info-repo-size-delta"`
	Cluster     uint32   `json:"db-id"`
	Online      bool     `json:"option-online"`
}

var backupTypes = map[string]repo.Type{"full": repo.Full, "diff": repo.Differential, "incr": repo.Incremental}

func parseInfo(r io.Reader) (i *info, err error) {
	i = new(info)
	i.keys, err = scanList(r, repo.MaxMetadataSize, func(section string, key, value []byte) error {
		switch section {
		case "db:history":
			return i.addCluster(string(key), value)
		case "backup:current":
			return i.addBackup(string(key), value)
		}
		return nil
	})
	if err != nil {
		return nil, err
	} else if len(i.clusters) == 0 {
		return nil, errors.New("it lists no cluster")
	}
	slices.SortFunc(i.clusters, func(a, b cluster) int { return int(a.id) - int(b.id) })
	slices.SortStableFunc(i.backups, func(a, b listedBackup) int { return strings.Compare(a.label, b.label) })
	return i, nil
}

func (i *info) addCluster(key string, value []byte) error {
	var c struct {
		InBackups uint64 `json:"db-system-id"`
		InArchive uint64 `json:"db-id"`
		Version   string `json:"db-version"`
	}
	id, err := strconv.ParseUint(key, 10, 31)
	if err = errors.Join(err, json.Unmarshal(value, &c)); err != nil {
		return err
	} else if !isVersion(c.Version) {
		return fmt.Errorf("%q is not a version of PostgreSQL", c.Version)
	}
	if c.InBackups == 0 {
		c.InBackups = c.InArchive
	}
	i.clusters = append(i.clusters, cluster{uint32(id), c.InBackups, c.Version})
	return nil
}

func (i *info) addBackup(label string, value []byte) error {
	b := listedBackup{label: label}
	if err := json.Unmarshal(value, &b); err != nil {
		return err
	}
	if b.Prior != "" && !slices.Contains(b.References, b.Prior) {
		b.References = append(b.References, b.Prior)
	}
	i.backups = append(i.backups, b)
	return checkLabels(append([]string{label}, b.References...))
}

func checkLabels(labels []string) error {
	if len(labels) > repo.MaxChain {
		return fmt.Errorf("a backup builds on more than %w of %d others", errPastLimit, repo.MaxChain)
	} else if i := slices.IndexFunc(labels, func(label string) bool { return !isLabel(label) }); i >= 0 {
		return fmt.Errorf("%q is not a backup's label", labels[i])
	}
	return nil
}

func (i *info) cluster(id uint32) (cluster, bool) {
	at, found := slices.BinarySearchFunc(i.clusters, id, func(c cluster, id uint32) int { return int(c.id) - int(id) })
	if !found {
		return cluster{}, false
	}
	return i.clusters[at], true
}

// readInfo goes by the file itself for whether it is encrypted.
func (r *repository) readInfo(ctx context.Context, store blob.Store, name string) (*info, error) {
	return readList(ctx, store, name, r.warn, func(place string, stored io.Reader) (*info, error) {
		in := bufio.NewReader(stored)
		if start, _ := in.Peek(magicSize); !isEncrypted(start) {
			return parseInfo(in)
		}
		pass := r.settings.get("cipher-pass")
		if pass.text == "" {
			return nil, r.settings.noPassphrase(place)
		}
		plain, err := keyring{firstKey: {pass: pass.text}}.decrypt(in, false)
		if err != nil {
			return nil, err
		}
		defer plain.Close()
		i, err := parseInfo(plain)
		if err == errGarbled {
			return nil, failure.Configuration.Errorf("the passphrase in %s does not open %s: set %s to the repository's passphrase",
				pass.origin, place, r.settings.variable("cipher-pass"))
		}
		return i, err
	})
}

func (r *repository) Backups(ctx context.Context) ([]repo.Info, error) {
	if r.backupErr != nil {
		return nil, r.backupErr
	}
	folders, err := r.backups.List(ctx, "")
	if err != nil {
		return nil, err
	}
	present := map[string]bool{}
	for _, o := range folders {
		present[o.Name] = o.Mode.IsDir()
	}
	infos := make([]repo.Info, len(r.backupInfo.backups))
	for i, b := range r.backupInfo.backups {
		infos[i] = r.describe(b)
		infos[i].Problem = r.problem(b, present)
	}
	return infos, nil
}

func (r *repository) describe(b listedBackup) repo.Info {
	c, _ := r.backupInfo.cluster(b.Cluster)
	major, _, _ := strings.Cut(c.version, ".")
	version, _ := strconv.Atoi(major)
	timeline, _ := strconv.ParseUint(b.FirstWAL[:min(8, len(b.FirstWAL))], 16, 32)
	return repo.Info{
		Label: b.label, Type: backupTypes[b.Type], Parent: b.Prior,
		SystemID: c.systemID, Version: wal.Version(version), Timeline: wal.Timeline(timeline),
		Start: b.Start, End: b.End, Began: time.Unix(b.Began, 0), Ended: time.Unix(b.Ended, 0),
		Bytes: b.Bytes, StoredBytes: b.StoredBytes,
		Superseded: c.systemID != r.backupInfo.clusters[len(r.backupInfo.clusters)-1].systemID,
	}
}

func (r *repository) problem(b listedBackup, present map[string]bool) error {
	if !present[b.label] {
		return repo.Damaged(r.backups.Locate(b.label), "is missing")
	}
	for _, label := range b.References {
		if !present[label] {
			return repo.Damaged(r.backups.Locate(label), "is missing, and backup %s builds on it", b.label)
		}
	}
	switch _, known := r.backupInfo.cluster(b.Cluster); {
	case !known:
		return repo.Damaged(r.backups.Locate(backupInfoFile), "does not say which cluster backup %s is of", b.label)
	case checkFormat(b.Format) != nil:
		return explain("backup "+b.label, formatError(b.Format))
	case backupTypes[b.Type] == "":
		return failure.Unsupported.Errorf("backup %s is of the unknown type %q", b.label, b.Type)
	case !b.Online:
		return failure.Unsupported.Errorf("backup %s was taken with --no-online, so it has no backup_label: restore it with pgBackRest, and then run pgahead recover", b.label)
	}
	return nil
}
