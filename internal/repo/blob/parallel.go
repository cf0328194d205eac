package blob

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// InParallel returns the result of do for each item. It hides the wait for a remote store.
func InParallel[In, Out any](ctx context.Context, all []In, do func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(all))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, one := range all {
		group.Go(func() (err error) {
			results[i], err = do(ctx, one)
			return err
		})
	}
	return results, group.Wait()
}
