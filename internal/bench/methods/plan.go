package methods

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/bench/disk"
	"github.com/pgahead/pgahead/internal/bench/report"
	"github.com/pgahead/pgahead/internal/checksum"
	"github.com/pgahead/pgahead/internal/pgserver"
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

// serverWorkers is PostgreSQL's default for io_workers.
const serverWorkers = 3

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

func (r *runner) tabulate(e Experiment, p plan, cache disk.Cache, readAheadKB int, samples [][]sample) {
	setting := func(key, title string) report.Column {
		if key != p.varied {
			title = ""
		}
		return report.Column{Key: key, Title: title}
	}
	t := r.report.AddTable(p.title,
		report.Column{Key: "name", Title: "Contender"},
		report.Column{Key: "experiment"}, report.Column{Key: "cache"}, report.Column{Key: "read_ahead_kb"},
		report.Column{Key: "program"}, report.Column{Key: "method"}, report.Column{Key: "verify_in"},
		setting("scans", "Scans"), setting("workers", "Workers"), setting("queue_size", "Queue"), setting("checksum", "Checksum"),
		report.Column{Key: "bytes_per_second", Title: "Throughput", Format: report.Rate},
		report.Column{Key: "scan_cpu_seconds_per_gb", Title: "Scan CPU", Format: report.Seconds, Brief: true},
		report.Column{Key: "worker_cpu_seconds_per_gb", Title: "Worker CPU", Format: report.Seconds, Brief: true},
		report.Column{Key: "scan_wakeups_per_gb", Title: "Scan wake-ups", Brief: true},
		report.Column{Key: "worker_wakeups_per_gb", Title: "Worker wake-ups", Brief: true})
	t.Charts = []report.Chart{{X: p.varied, Y: "bytes_per_second", Series: "name", Lines: e == Scans || e == Workers}}
	var rates []report.Estimate
	for i, c := range p.contenders {
		perGB := func(figure func(usage) float64) any {
			if !samples[i][0].known {
				return nil
			}
			return summarize(samples[i], func(s sample) float64 { return figure(s.usage) / float64(s.bytes) * (1 << 30) })
		}
		rates = append(rates, summarize(samples[i], func(s sample) float64 { return float64(s.bytes) / s.elapsed.Seconds() }))
		t.Add(c.series, string(e), string(cache), readAheadKB, r.name(c.server), c.method.String(), c.verifier(),
			c.scans, orNil(c.workers), orNil(c.queueSize), c.kernel(), rates[i],
			perGB(func(u usage) float64 { return u.scans.cpu.Seconds() }), perGB(func(u usage) float64 { return u.workers.cpu.Seconds() }),
			perGB(func(u usage) float64 { return float64(u.scans.wakeups) }), perGB(func(u usage) float64 { return float64(u.workers.wakeups) }))
	}
	if e == Queue {
		r.concludeQueue(p.title, rates[:len(r.QueueSizes)], rates[len(rates)-1])
	}
}

func (r *runner) concludeQueue(title string, bySize []report.Estimate, sync report.Estimate) {
	byMean := func(a, b report.Estimate) int { return cmp.Compare(a.Mean, b.Mean) }
	slowest, fastest := slices.MinFunc(bySize, byMean), slices.MaxFunc(bySize, byMean)
	r.report.Notef("%s: with default workers the best queue size is %s of the worst, and the worst is %s of sync.",
		title, report.Factor.Text(report.Ratio(fastest, slowest)), report.Factor.Text(report.Ratio(slowest, sync)))
}

func summarize(samples []sample, figure func(sample) float64) report.Estimate {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = figure(s)
	}
	return report.Summarize(values)
}

func orNil(n int) any {
	if n == 0 {
		return nil
	}
	return n
}
