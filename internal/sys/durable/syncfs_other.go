//go:build !linux

package durable

import "context"

// SyncFileSystems makes durable all that anyone has written under the paths,
// file by file. A path that is absent is passed over.
func (d *FS) SyncFileSystems(ctx context.Context, paths ...string) error {
	return d.syncTrees(ctx, paths)
}

type syncedVolume struct{}

func (*FS) syncVolume(context.Context, string) (*syncedVolume, error) { return nil, nil }

func (*syncedVolume) covers(string) (bool, error) { return false, nil }
