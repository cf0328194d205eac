package pgbackrest

import (
	"crypto/sha1"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/wal"
)

const (
	manifestFile = "backup.manifest"

	// A manifest's names begin with one of these.
	dataTarget       = "pg_data"
	tablespaceTarget = "pg_tblspc"

	maxSize = 1 << 50 // of a file or an offset, so that sums cannot overflow
)

// A manifest lists what a restore writes.
type manifest struct {
	label       string
	systemID    uint64
	writer      string // pgBackRest's version
	finished    bool
	compression string
	rawBundles  bool
	keys        keyring
	// references are the backups that hold its bytes. Block maps count on their order.
	references  []string
	tablespaces []backup.Tablespace
	entries     []entry  // by path
	badPages    []string // the files in which pgBackRest saw pages fail their checksums
}

// An entry is a file or a folder. There may be millions.
type entry struct {
	path           string
	size           int64
	offset, stored int64 // within the bundle, if there is one
	sum, storedSum digest
	bundle         uint32
	mapSize        uint32 // 0 unless it is stored in blocks
	blockSize      uint32
	mode           fs.FileMode
	reference      uint16
	blockSumSize   uint8
	inTablespace   bool
}

// name returns the entry's name in the repository.
func (e *entry) name() string {
	if e.inTablespace {
		return e.path
	}
	return dataTarget + "/" + e.path
}

// A digest is a SHA-1, or zeros for none.
type digest [sha1.Size]byte

func (d *digest) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(d)) {
		return errors.New("a checksum is not a SHA-1")
	}
	_, err := hex.Decode(d[:], text)
	return err
}

// permissions are written in octal.
type permissions fs.FileMode

func (p *permissions) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 8, 12)
	*p = permissions(n) & permissions(fs.ModePerm)
	return err
}

// Stand-ins for what only the whole manifest tells.
const (
	defaultMode = fs.ModeIrregular
	thisBackup  = math.MaxUint16
)

type manifestParser struct {
	manifest
	place             string
	referenceIndex    map[string]uint16
	fileMode, dirMode permissions
	dataPath          string
	fields            fileFields
}

type fileFields struct {
	Size         int64       `json:"size"`
	Stored       int64       `json:"repo-size"`
	Sum          digest      `json:"checksum"`
	StoredSum    digest      `json:"rck"`
	Reference    string      `json:"reference"`
	Bundle       uint32      `json:"bni"`
	Offset       int64       `json:"bno"`
	BlockPages   uint16      `json:"bi"`
	BlockSumSize uint8       `json:"bic"`
	MapSize      uint32      `json:"bim"`
	Mode         permissions `json:"mode"`
	PagesGood    bool        `json:"checksum-page"`
}

func parseManifest(place string, r io.Reader) (_ *manifest, err error) {
	p := &manifestParser{place: place, referenceIndex: map[string]uint16{}, fileMode: 0o600, dirMode: 0o700}
	if p.keys, err = scanList(r, repo.MaxManifestSize, p.entry); err != nil {
		return nil, err
	}
	return &p.manifest, p.finish()
}

func (p *manifestParser) entry(section string, key, value []byte) error {
	switch section {
	case "target:file":
		return p.addFile(string(key), value)
	case "target:path":
		return p.addFolder(string(key), value)
	case "backup:target":
		return p.addTarget(string(key), value)
	}
	switch section + " " + string(key) {
	case "backrest backrest-version":
		return json.Unmarshal(value, &p.writer)
	case "backup backup-label":
		return json.Unmarshal(value, &p.label)
	case "backup backup-timestamp-stop":
		p.finished = string(value) != "0"
	case "backup backup-bundle-raw":
		return json.Unmarshal(value, &p.rawBundles)
	case "backup backup-reference":
		return p.addReferences(value)
	case "backup:db db-system-id":
		return json.Unmarshal(value, &p.systemID)
	case "backup:option option-compress": // the next one follows it, and overrules it
		p.compression = map[bool]string{true: "gz", false: "none"}[string(value) == "true"]
	case "backup:option option-compress-type":
		return json.Unmarshal(value, &p.compression)
	case "target:file:default mode":
		return json.Unmarshal(value, &p.fileMode)
	case "target:path:default mode":
		return json.Unmarshal(value, &p.dirMode)
	}
	return nil
}

func (p *manifestParser) addReferences(value []byte) error {
	var labels string
	if err := json.Unmarshal(value, &labels); err != nil {
		return err
	}
	for label := range strings.SplitSeq(labels, ",") {
		if _, err := p.refer(label); err != nil {
			return err
		}
	}
	return nil
}

// refer returns a backup's place among the references. Older manifests do not list them.
func (p *manifestParser) refer(label string) (uint16, error) {
	i, known := p.referenceIndex[label]
	if known {
		return i, nil
	}
	i = uint16(len(p.references))
	p.referenceIndex[label], p.references = i, append(p.references, label)
	if len(p.references) > repo.MaxChain {
		return 0, checkLabels(p.references)
	}
	return i, checkLabels(p.references[i:])
}

func (p *manifestParser) addTarget(name string, value []byte) error {
	var target struct{ Path string }
	if err := json.Unmarshal(value, &target); err != nil {
		return err
	}
	if oid, ok := strings.CutPrefix(name, tablespaceTarget+"/"); ok {
		n, err := strconv.ParseUint(oid, 10, 32)
		if err != nil || n == 0 || oid[0] == '0' || target.Path == "" {
			return fmt.Errorf("%q is not a tablespace", name)
		}
		p.tablespaces = append(p.tablespaces, backup.Tablespace{OID: wal.OID(n), Path: target.Path})
	} else if name == dataTarget {
		p.dataPath = target.Path
	}
	return nil // other links are restored as what they lead to
}

func (p *manifestParser) addFolder(name string, value []byte) error {
	// A tablespace's own folder is restored as a link.
	if name == dataTarget || name == tablespaceTarget || path.Dir(name) == tablespaceTarget && fs.ValidPath(name) {
		return nil
	}
	folder := struct{ Mode permissions }{permissions(defaultMode)}
	if err := json.Unmarshal(value, &folder); err != nil {
		return err
	}
	return p.add(name, entry{mode: fs.FileMode(folder.Mode) | fs.ModeDir})
}

func (p *manifestParser) addFile(name string, value []byte) (err error) {
	// The manifest is the authority on tablespaces, and pgBackRest leaves this out too.
	if name == dataTarget+"/"+backup.MapFile {
		return nil
	}
	f := &p.fields
	*f = fileFields{Size: -1, Stored: -1, BlockSumSize: defaultBlockSumSize, Mode: permissions(defaultMode), PagesGood: true}
	if err := json.Unmarshal(value, f); err != nil {
		return err
	}
	if f.Stored == -1 {
		f.Stored = f.Size
	}
	e := entry{
		size: f.Size, offset: f.Offset, stored: f.Stored, sum: f.Sum, storedSum: f.StoredSum, bundle: f.Bundle, mode: fs.FileMode(f.Mode),
		mapSize: f.MapSize, blockSize: uint32(f.BlockPages) * blockSizeUnit, blockSumSize: f.BlockSumSize, reference: thisBackup,
	}
	if err := e.check(); err != nil {
		return fmt.Errorf("%q %w", name, err)
	}
	if f.Reference != "" {
		if e.reference, err = p.refer(f.Reference); err != nil {
			return err
		}
	}
	if !f.PagesGood {
		p.badPages = append(p.badPages, strings.TrimPrefix(name, dataTarget+"/"))
	}
	return p.add(name, e)
}

func (e *entry) check() error {
	switch {
	case min(e.size, e.stored, e.offset) < 0 || max(e.size, e.stored, e.offset) > maxSize || e.bundle == 0 && e.offset != 0:
		return errors.New("has an impossible size or offset")
	case e.size > 0 && e.sum == digest{}:
		return errors.New("has no checksum")
	case e.size == 0 || e.mapSize == 0:
	case e.blockSize == 0 || int64(e.mapSize) > e.stored || e.blockSumSize == 0 || e.blockSumSize > maxBlockSumSize:
		return errors.New("has impossible blocks")
	case e.blockSize > maxSuperBlockSize || e.mapSize > repo.MaxMetadataSize:
		return fmt.Errorf("has blocks or a block map larger than %w", errPastLimit)
	}
	return nil
}

func (p *manifestParser) add(name string, e entry) error {
	var inData bool
	e.path, inData = strings.CutPrefix(name, dataTarget+"/")
	e.inTablespace = strings.HasPrefix(name, tablespaceTarget+"/")
	if !inData && !e.inTablespace {
		return fmt.Errorf("%q is in neither the data directory nor a tablespace", name)
	} else if len(p.entries) == repo.MaxFiles {
		return fmt.Errorf("it lists more than %w of %d files", errPastLimit, repo.MaxFiles)
	}
	p.entries = append(p.entries, e)
	return repo.CheckPath(p.place, e.path)
}

func (p *manifestParser) finish() error {
	own, err := p.refer(p.label)
	if err != nil {
		return err
	} else if !p.finished {
		return errors.New("it was written before the backup ended")
	}
	linked, err := p.resolveTablespaces()
	if err != nil {
		return err
	}
	slices.SortFunc(p.entries, func(a, b entry) int { return strings.Compare(a.path, b.path) })
	for i := range p.entries {
		e := &p.entries[i]
		rest, below := strings.CutPrefix(e.path, tablespaceTarget+"/")
		oid, _, within := strings.Cut(rest, "/")
		if e.inTablespace != (below && linked[oid]) || e.inTablespace && !within {
			return fmt.Errorf("%q does not fit its list of tablespaces", e.name())
		} else if i > 0 && e.path == p.entries[i-1].path {
			return fmt.Errorf("it lists %q twice", e.name())
		}
		if e.reference == thisBackup {
			e.reference = own
		}
		switch e.mode {
		case defaultMode:
			e.mode = fs.FileMode(p.fileMode)
		case defaultMode | fs.ModeDir:
			e.mode = fs.FileMode(p.dirMode) | fs.ModeDir
		}
	}
	return nil
}

// resolveTablespaces makes their paths absolute, and returns the set of their OIDs.
func (p *manifestParser) resolveTablespaces() (map[string]bool, error) {
	oids := map[string]bool{}
	for i, space := range p.tablespaces {
		oid := fmt.Sprint(uint32(space.OID))
		if oids[oid] {
			return nil, fmt.Errorf("it lists tablespace %s twice", oid)
		}
		oids[oid] = true
		if !path.IsAbs(space.Path) {
			p.tablespaces[i].Path = path.Join(p.dataPath, tablespaceTarget, space.Path)
		}
	}
	return oids, nil
}
