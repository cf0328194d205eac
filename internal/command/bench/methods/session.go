package methods

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// A session is a contender that is ready to scan.
type session interface {
	// scan reads and verifies one table and returns its pages. Calls with different scan numbers may overlap.
	scan(ctx context.Context, scan, table int) (pages int64, err error)
	usage() usage
	close(context.Context) error
}

// usage is what each side has spent so far.
type usage struct {
	known          bool
	scans, workers side
}

type side struct {
	cpu     time.Duration
	wakeups int64
}

func (u usage) since(earlier usage) usage {
	sub := func(a, b side) side { return side{a.cpu - b.cpu, a.wakeups - b.wakeups} }
	return usage{u.known && earlier.known, sub(u.scans, earlier.scans), sub(u.workers, earlier.workers)}
}

func (c contender) start(ctx context.Context, d *dataset, cache disk.Cache) (session, error) {
	if c.server != nil {
		return startServer(ctx, c, d, cache)
	}
	config := aio.Config{Method: c.method, Direct: aio.DirectOff, Workers: c.workers, QueueSize: c.queueSize, FinishInWorker: c.inWorker, TimeWorkers: true}
	if cache == disk.Direct {
		config.Direct = aio.DirectOn
	}
	engine, err := aio.New(config)
	if err != nil {
		return nil, err
	}
	pool, err := bufpool.New(engine, bufpool.Config{Size: int(d.bufferBytes())})
	if err != nil {
		return nil, errors.Join(err, engine.Close())
	}
	s := &ours{data: d, pool: pool, sum: checksum.Page}
	if c.scalar {
		s.sum = checksum.Reference
	}
	return s, nil
}

// ours scans with read streams on one engine and one pool.
type ours struct {
	data *dataset
	pool *bufpool.Pool
	sum  func(*[page.Size]byte, uint32) uint16
}

func (s *ours) verify(block bufpool.Block, p []byte) error {
	const checksumOffset = 8
	if s.sum((*[page.Size]byte)(p), uint32(block)) != binary.LittleEndian.Uint16(p[checksumOffset:]) {
		return errors.New("wrong checksum")
	}
	return nil
}

func (s *ours) scan(ctx context.Context, _, table int) (pages int64, err error) {
	file, err := s.pool.Open(s.data.paths[table], bufpool.FileOptions{Verify: s.verify})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	stream := readstream.New(ctx, file, readstream.Range(0, bufpool.Block(s.data.pages)), readstream.Options{Expect: readstream.Everything})
	defer stream.Close()
	for _, err := range stream.All() {
		if err != nil {
			return 0, err
		}
		pages++
	}
	return pages, nil
}

func (s *ours) usage() usage {
	stats := s.pool.Engine().Stats()
	return usage{true, side{bench.OwnCPU() - stats.WorkerCPU, stats.Waits}, side{stats.WorkerCPU, stats.Wakeups}}
}

func (s *ours) close(context.Context) error {
	return errors.Join(s.pool.Close(), s.pool.Engine().Close())
}
