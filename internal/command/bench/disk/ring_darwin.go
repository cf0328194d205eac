package disk

import "context"

func (f *File) driveRing(ctx context.Context, t *trial) error { return f.driveEngine(ctx, t) }
