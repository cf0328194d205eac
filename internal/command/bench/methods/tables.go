package methods

import (
	"cmp"
	"slices"

	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
)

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
			return report.SummarizeBy(samples[i], func(s sample) float64 { return figure(s.usage) / float64(s.bytes) * (1 << 30) })
		}
		rates = append(rates, report.SummarizeBy(samples[i], func(s sample) float64 { return float64(s.bytes) / s.elapsed.Seconds() }))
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

func orNil(n int) any {
	if n == 0 {
		return nil
	}
	return n
}
