package walg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/overlay"
)

const listFile = "files_metadata.json"

// fileList says how a backup stores each path. It leaves out those that have a tar of their own.
type fileList map[string]overlay.Role

// readList returns nil for a backup that has none.
func (r *repository) readList(ctx context.Context, b *stored) (fileList, error) {
	name := b.Label + "/" + listFile
	switch b.list {
	case unlisted:
		return nil, nil
	case embedded:
		name = b.Label + sentinelSuffix
	}
	place := r.backups.Locate(name)
	in, err := r.backups.Open(ctx, name, 0, blob.ToEnd)
	if errors.Is(err, fs.ErrNotExist) && b.list == maybeListed {
		return nil, nil
	} else if err != nil {
		return nil, repo.Blame(place, err)
	}
	defer in.Close()
	list, err := parseList(place, io.LimitReader(in, repo.MaxManifestSize), b.Parent != "")
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return list, repo.Blame(place, err)
}

// parseList reads up to the end of the member Files, an entry at a time.
func parseList(place string, r io.Reader, isDelta bool) (fileList, error) {
	d := json.NewDecoder(r)
	if err := findFiles(d); err != nil {
		return nil, err
	}
	list := fileList{}
	for d.More() {
		// With a key that has been altered, an increment would pass for a whole file.
		var entry struct{ IsIncremented, IsSkipped *bool }
		key, err := d.Token()
		if err == nil {
			err = d.Decode(&entry)
		}
		if err != nil {
			return nil, err
		}
		name, _ := key.(string)
		name = strings.TrimPrefix(name, "/")
		role := overlay.Whole
		switch {
		case entry.IsIncremented == nil || entry.IsSkipped == nil:
			return nil, fmt.Errorf("it does not say how %q is stored", name)
		case *entry.IsIncremented:
			role = overlay.Patched
		case *entry.IsSkipped:
			role = overlay.Inherited
		}
		switch _, again := list[name]; {
		case name == "" || ownTar[name] != "":
			continue
		case again:
			return nil, fmt.Errorf("it lists %q twice", name)
		case role != overlay.Whole && !isDelta:
			return nil, fmt.Errorf("it takes %q from an earlier backup, and this is a full one", name)
		case len(list) == repo.MaxFiles:
			return nil, repo.Damaged(place, "lists more than the limit of %d files", repo.MaxFiles)
		}
		if err := repo.CheckPath(place, name); err != nil {
			return nil, err
		}
		list[name] = role
	}
	if _, err := d.Token(); err != nil {
		return nil, err
	} else if _, ok := list["PG_VERSION"]; !ok {
		return nil, errors.New("it does not list PG_VERSION")
	}
	return list, nil
}

// findFiles leaves the decoder at the first entry.
func findFiles(d *json.Decoder) error {
	errNoList := errors.New("it has no list of files")
	enter := func() error {
		token, err := d.Token()
		if err == nil && token != json.Delim('{') {
			return errNoList
		}
		return err
	}
	err := enter()
	for err == nil {
		var key json.Token
		switch key, err = d.Token(); {
		case err != nil:
		case key == "Files":
			return enter()
		case key == json.Delim('}'):
			return errNoList
		default:
			err = d.Decode(new(json.RawMessage))
		}
	}
	return err
}
