// Package demo shows a recovery and a restore on a machine without PostgreSQL. It embeds
// a small cluster whose server was killed, its backup and archived WAL, and the digests
// of what PostgreSQL's own recovery made of each.
package demo

//go:generate go run ./generate

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/recovery"
)

var (
	//go:embed cluster.tar.zst
	cluster []byte
	//go:embed digests.json
	recoveredDigests []byte
)

// ErrRefused matches an error that came before anything was written.
var ErrRefused = errors.New("cannot run the demo")

// Result is what the demo saw.
type Result struct {
	Recovery recovery.Result
	Elapsed  time.Duration // in recovery
	// Before and After list how the cluster differs from PostgreSQL's own
	// recovery of it, which is their first directory.
	Before, After []diff.Difference
	Digests       int // files, directories and counters compared

	Restored Restored
	Lost     Lost
}

// Run unpacks the cluster in o.DataDir, which must be new or empty, recovers it and
// checks it. It then restores the backup to just before an accident, and checks that.
// Last it takes just the deleted rows out of the backup and its WAL.
// All but a DataDir is in a temporary directory.
func Run(ctx context.Context, o recovery.Options) (r Result, err error) {
	engine, err := aio.New(o.IO)
	if err != nil {
		return r, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	defer engine.Close()
	scratch, err := os.MkdirTemp("", "pgahead-demo-")
	if err == nil {
		defer os.RemoveAll(scratch)
		o.DataDir = cmp.Or(o.DataDir, filepath.Join(scratch, "recovered"))
		err = prepare(o.DataDir)
	}
	if err != nil {
		return r, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if r, err = recoverCrash(ctx, o); err != nil {
		return r, err
	}
	backup, err := openBackup(ctx, engine, scratch, o)
	if err != nil {
		return r, err
	}
	if r.Restored, err = undoAccident(ctx, backup, filepath.Join(scratch, "restored")); err != nil {
		return r, err
	}
	r.Lost, err = bringBack(ctx, backup, r.Restored.Accident)
	return r, err
}

func recoverCrash(ctx context.Context, o recovery.Options) (r Result, err error) {
	if err := unpack(ctx, "cluster", o.DataDir); err != nil {
		return r, err
	}
	if r.Before, _, err = compare(ctx, recoveredDigests, o.DataDir); err != nil {
		return r, err
	}
	start := time.Now()
	if r.Recovery, err = recovery.Run(ctx, o); err != nil {
		return r, err
	}
	r.Elapsed = time.Since(start)
	r.After, r.Digests, err = compare(ctx, recoveredDigests, o.DataDir)
	return r, err
}

func prepare(dir string) error {
	entries, err := os.ReadDir(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return os.MkdirAll(dir, 0o700)
	case err != nil:
		return err
	case len(entries) > 0:
		return fmt.Errorf("%s is not empty; name a new or empty directory", dir)
	}
	return os.Chmod(dir, 0o700) // as the server insists
}

// unpack writes one embedded folder, "cluster" or "repository", into dir.
func unpack(ctx context.Context, folder, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	decompressor, err := zstd.NewReader(bytes.NewReader(cluster))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	archive := tar.NewReader(decompressor)
	for ctx.Err() == nil {
		header, err := archive.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		var wanted bool
		if header.Name, wanted = strings.CutPrefix(header.Name, folder+"/"); !wanted {
			continue
		}
		if err := extract(root, header, archive); err != nil {
			return fmt.Errorf("unpacking into %s: %w", dir, err)
		}
	}
	return ctx.Err()
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeDir {
		return root.Mkdir(header.Name, 0o700)
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// compare lists how dir differs from what PostgreSQL's own recovery gave.
func compare(ctx context.Context, digests []byte, dir string) (differences []diff.Difference, compared int, err error) {
	var want diff.Digests
	if err := json.Unmarshal(digests, &want); err != nil {
		return nil, 0, err
	}
	got, err := diff.Digest(ctx, dir, diff.Options{})
	if err != nil {
		return nil, 0, err
	}
	return want.Compare(got), len(want), nil
}
