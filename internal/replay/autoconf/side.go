package autoconf

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

const (
	// SideFile says which lines are ours. It is absent if none is.
	SideFile = "pgahead.settings"
	// stagedFile is the next postgresql.auto.conf, during a Save.
	stagedFile = SideFile + ".next"

	format = 1
)

// side is the content of SideFile. During a Save it describes both the old file
// and the new one. The rename that replaces the file also takes stagedFile away,
// so its absence says that Next holds, whatever has edited the file since.
type side struct {
	Format int        `json:"format"`
	Own    ownership  `json:"own"`
	Next   *ownership `json:"next,omitempty"`
}

// ownership lists our lines, with the recovery for which they were written.
type ownership struct {
	BackupStart wal.LSN      `json:"backup_start"`
	Timeline    wal.Timeline `json:"timeline"`
	Lines       []claim      `json:"lines"`
}

// A claim identifies a line. It has only a digest of the value, which may hold
// a password or bytes that JSON cannot.
type claim struct {
	Name   string `json:"name"`
	Digest string `json:"sha256"`
	Twins  int    `json:"twins"` // how many lines before it are the same
}

func claimOn(lines []line, i int) claim {
	c := claim{Name: lines[i].Name, Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(lines[i].Value)))}
	for _, l := range lines[:i] {
		if l.Setting == lines[i].Setting {
			c.Twins++
		}
	}
	return c
}

func claimsOn(lines []line) (claims []claim) {
	for i, l := range lines {
		if l.owner == ours {
			claims = append(claims, claimOn(lines, i))
		}
	}
	return claims
}

// readOwnership marks our lines among the saved ones.
func (f *File) readOwnership(ctx context.Context) error {
	s, err := f.readSide(ctx)
	if err != nil {
		return err
	}
	_, err = os.Lstat(f.dir.Join(stagedFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if f.then = s.Own; s.Next != nil && err != nil {
		f.then = *s.Next
	}
	for i, l := range f.saved {
		if l.Name != "" && slices.Contains(f.then.Lines, claimOn(f.saved, i)) {
			f.saved[i].owner = ours
		}
	}
	f.then.Lines = claimsOn(f.saved)
	f.tidy = s.Next == nil && slices.Equal(f.then.Lines, s.Own.Lines) && !slices.ContainsFunc(leftovers, f.dir.Has)
	return nil
}

// leftovers are the files that a killed Save can leave.
var leftovers = []string{stagedFile, stagedFile + durable.TempSuffix, SideFile + durable.TempSuffix}

func (f *File) readSide(ctx context.Context) (s side, err error) {
	path := f.dir.Join(SideFile)
	data, err := f.fs.ReadFile(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	// A field of another type does not keep Unmarshal from reading the format.
	switch err = json.Unmarshal(data, &s); {
	case s.Format > format:
		return s, fmt.Errorf("%s has format %d, and this pgahead knows only format %d: use the newer pgahead that wrote it", path, s.Format, format)
	case err != nil || s.Format != format:
		return s, fmt.Errorf("%s, which lists pgahead's lines in %s, is damaged: remove it, and take out by hand the lines that you do not want", path, conf.AutoFile)
	}
	return s, nil
}

func (f *File) writeSide(ctx context.Context, own ownership, next *ownership) error {
	if len(own.Lines) == 0 && next == nil {
		return f.fs.Remove(f.dir.Join(SideFile))
	}
	data, err := json.MarshalIndent(side{format, own, next}, "", "\t")
	if err != nil {
		return err
	}
	return f.fs.WriteFile(ctx, f.dir.Join(SideFile), append(data, '\n'))
}
