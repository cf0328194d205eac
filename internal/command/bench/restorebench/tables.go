package restorebench

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/units"
)

func (e entry) ready() report.Estimate {
	return report.SummarizeBy(e.trials, func(f figures) float64 { return f.ready })
}

// measured returns a field of a figure that each trial has.
func measured(key, title string, format report.Format, of func(figures) float64) report.Field[entry] {
	return report.Measured(key, title, format, func(e entry) report.Estimate { return report.SummarizeBy(e.trials, of) })
}

func (h *heat) fields(entries []entry) []report.Field[entry] {
	against := func(compare func(base, e entry) any) func(entry) any {
		return func(e entry) any {
			if i := slices.IndexFunc(entries, func(base entry) bool { return base.name == e.against }); i >= 0 {
				return compare(entries[i], e)
			}
			return nil
		}
	}
	r, constant := h.repository, report.Constant[entry]
	var delay any
	if h.S3 {
		delay = h.S3Delay.Seconds()
	}
	space := "Temporary space"
	if h.goal != DroppedTable {
		space = ""
	}
	return []report.Field[entry]{
		report.NewField("name", "Contender", report.Plain, func(e entry) any { return e.name }),
		report.NewField("ready_seconds", "Ready", report.Seconds, func(e entry) any { return e.ready() }),
		report.NewField("speedup", "Speed-up", report.Factor, against(func(base, e entry) any { return report.Ratio(base.ready(), e.ready()) })),
		report.NewField("difference_seconds", "", report.Seconds, against(func(base, e entry) any { return report.Difference(e.ready(), base.ready()) })),
		measured("server_seconds", "Server", report.Seconds, func(f figures) float64 { return f.server }),
		measured("temp_bytes", space, report.Bytes, func(f figures) float64 { return f.space }),
		measured("device_bytes_written", "Written", report.Bytes, func(f figures) float64 { return f.bytesWritten }),
		measured("written_per_database", "Of database", report.Factor, func(f figures) float64 { return f.bytesWritten / float64(r.DatabaseBytes) }),
		measured("pgahead_cpu_seconds", "pgahead's CPU", report.Seconds, func(f figures) float64 { return f.ownCPU }),
		measured("pgahead_peak_memory_bytes", "Its memory", report.Bytes, func(f figures) float64 { return f.ownMemory }),
		report.NewField("same_bytes", "Same bytes", report.Plain, against(h.same)),
		report.NewField("baseline", "", report.Plain, against(func(base, _ entry) any { return base.name })),
		constant("workload", "shop"),
		constant("case", h.goal),
		constant("scale", h.Scale),
		constant("tool", r.tool.name),
		constant("compression", r.compression),
		constant("s3_delay_seconds", delay),
		constant("read_ahead_kb", h.readAheadKB),
		constant("database_bytes", r.DatabaseBytes),
		constant("wal_bytes", r.WALBytes),
		constant("repo_bytes", r.StoredBytes),
	}
}

// same compares two results, if there are two, and puts any difference in the notes.
func (h *heat) same(base, e entry) any {
	if base.result == nil || e.result == nil {
		return nil
	}
	differences := base.digests.Compare(e.digests)
	if len(differences) > 0 {
		h.differ = true
		h.report.Notef("In %s, the results of %s and %s have %s, starting with %s.",
			h.title(), base.name, e.name, units.Count(len(differences), "difference"), differences[0])
	}
	return len(differences) == 0
}

func (h *heat) title() string {
	title := fmt.Sprintf("shop, scale %d, %s, %s", h.Scale, h.repository.tool.name, h.repository.compression)
	if h.goal == DroppedTable {
		title += ", the dropped table"
	}
	if h.S3 {
		title += fmt.Sprintf(", S3 with %v added", h.S3Delay)
	}
	if h.lab.Volume != nil {
		title += fmt.Sprintf(", read_ahead_kb %d", h.readAheadKB)
	}
	return title
}

func (h *heat) addTable(entries []entry) {
	r := h.repository
	title := fmt.Sprintf("%s: %s of data and %s of WAL, stored in %s", h.title(), units.Size(r.DatabaseBytes), units.Size(r.WALBytes), units.Size(r.StoredBytes))
	report.Tabulate(h.report, title, h.fields(entries), entries).Charts = []report.Chart{{X: "name", Y: "ready_seconds"}, {X: "name", Y: "device_bytes_written"}}
	h.report.Notef("%s %s.", r.tool.title, r.tool.method(h.S3))
}

func (e *experiment) addNotes() {
	e.report.Notef("Tuned is %s.", strings.Join(append(bench.Tuned(true), e.Settings...), " "))
	if slices.Contains(e.Cases, WholeCluster) {
		e.report.Notef("For a whole cluster, pgahead's time includes starting that server.")
	}
	if slices.Contains(e.Cases, DroppedTable) {
		e.report.Notef("For the dropped table, pgahead runs scan --lost-by and starts no server. Temporary space is the largest of samples.")
	}
	if e.S3 {
		e.report.Notef("The S3 server and the proxy before it run on the same cores as the contenders. Both contenders use HTTPS.")
	}
	if e.lab.Volume == nil {
		e.report.Notef("Written includes whatever else used the device.")
	} else {
		e.report.Notef("The repository is not on the capped volume.")
	}
}
