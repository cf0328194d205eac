package methods

import (
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// An Experiment varies one thing.
type Experiment string

// The experiments.
const (
	Scans    Experiment = "scans"    // the number of scans, under each method
	Workers  Experiment = "workers"  // the number of workers
	Queue    Experiment = "queue"    // the size of their queue
	Checksum Experiment = "checksum" // the checksum's code, and who runs it
)

// Experiments lists them all.
var Experiments = []Experiment{Scans, Workers, Queue, Checksum}

// PostgreSQL 18's default for io_workers, and 19's for io_max_workers.
const serverWorkers, serverMaxWorkers = 3, 8

// A contender is one program with one set of settings.
type contender struct {
	series    string            // its line in the chart
	server    *pgserver.Install // nil for pgahead
	method    aio.Method
	scans     int
	workers   int // 0 for the program's default
	queueSize int // likewise
	inWorker  bool
	scalar    bool
}

func (c contender) describe() string {
	text := fmt.Sprintf("scans %d", c.scans)
	if c.workers > 0 {
		text += fmt.Sprintf(", workers %d", c.workers)
	}
	if c.queueSize > 0 {
		text += fmt.Sprintf(", queue %d", c.queueSize)
	}
	if c.scalar {
		text += ", scalar"
	}
	return text
}

func (c contender) verifier() string {
	if c.inWorker || c.server != nil && c.method == aio.Worker {
		return "worker"
	}
	return "waiter"
}

func (c contender) kernel() any {
	switch {
	case c.server != nil:
		return nil
	case c.scalar:
		return "scalar"
	}
	return checksum.Kernel()
}

// A plan is an experiment's table before it is measured.
type plan struct {
	title      string
	varied     string // the key of the column that it varies
	contenders []contender
}

func (r *runner) plan(e Experiment) plan {
	scans := slices.Max(r.Scans)
	switch e {
	case Scans:
		return plan{"Methods by number of scans", "scans", r.byScans()}
	case Workers:
		return plan{fmt.Sprintf("Workers, with %d scans", scans), "workers", r.byWorkers(scans)}
	case Queue:
		return plan{fmt.Sprintf("pgahead's worker queue, with %d scans", scans), "queue_size", r.byQueue(scans)}
	}
	var list []contender
	for _, c := range verifiers(contender{scans: scans, workers: serverWorkers}) {
		for _, c.scalar = range []bool{true, false} {
			list = append(list, c)
		}
	}
	return plan{fmt.Sprintf("pgahead's checksum, with %d scans and %d workers", scans, serverWorkers), "checksum", list}
}

// verifiers returns pgahead's worker method with verification in each place.
func verifiers(c contender) []contender {
	c.method = aio.Worker
	waiter, worker := c, c
	waiter.series, worker.series, worker.inWorker = c.series+"waiter verifies", c.series+"worker verifies", true
	return []contender{waiter, worker}
}

func (r *runner) byScans() (list []contender) {
	for _, server := range r.programs() {
		for _, method := range []aio.Method{aio.Sync, aio.Worker, aio.IOUring} {
			for _, scans := range r.Scans {
				if method != aio.IOUring || !r.noRing[server] {
					list = append(list, contender{series: fmt.Sprint(r.name(server), " ", method), server: server, method: method, scans: scans})
				}
			}
		}
	}
	return list
}

func (r *runner) byWorkers(scans int) (list []contender) {
	series := verifiers(contender{series: "pgahead, ", scans: scans})
	for _, server := range r.programs()[1:] {
		series = append(series, contender{series: r.name(server), server: server, method: aio.Worker, scans: scans})
	}
	for _, c := range series {
		for _, c.workers = range r.Workers {
			list = append(list, c)
		}
	}
	return list
}

// byQueue starts with the defaults at each queue size and ends with the sync method.
func (r *runner) byQueue(scans int) (list []contender) {
	series := []contender{{series: "default workers, waiter verifies", method: aio.Worker, scans: scans}}
	series = append(series, verifiers(contender{series: fmt.Sprintf("%d workers, ", serverWorkers), scans: scans, workers: serverWorkers})...)
	for _, c := range series {
		for _, c.queueSize = range r.QueueSizes {
			list = append(list, c)
		}
	}
	return append(list, contender{series: "sync", method: aio.Sync, scans: scans})
}
