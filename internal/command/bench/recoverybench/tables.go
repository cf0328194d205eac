package recoverybench

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/units"
)

func (e entry) ready() report.Estimate {
	return report.SummarizeBy(e.trials, func(t trial) float64 { return t.ready })
}

type field = report.Field[entry]

// measured returns a field of a figure that each trial has.
func measured(key, title string, format report.Format, of func(trial) float64) field {
	return report.Measured(key, title, format, func(e entry) report.Estimate { return report.SummarizeBy(e.trials, of) })
}

var constant = report.Constant[entry]

var nameField = report.NewField("name", "Contender", report.Plain, func(e entry) any { return e.name })

var costFields = []field{
	measured("device_reads", "Device reads", report.Plain, func(t trial) float64 { return t.reads }),
	measured("device_bytes_read", "Read", report.Bytes, func(t trial) float64 { return t.bytesRead }),
	measured("device_writes", "Device writes", report.Plain, func(t trial) float64 { return t.writes }),
	measured("device_bytes_written", "Written", report.Bytes, func(t trial) float64 { return t.bytesWritten }),
	measured("mean_iops", "IOPS", report.Plain, func(t trial) float64 { return (t.reads + t.writes) / t.ready }),
	measured("read_calls", "Read calls", report.Plain, func(t trial) float64 { return t.readCalls }),
	measured("pgahead_bytes_written", "pgahead wrote", report.Bytes, func(t trial) float64 { return t.ownBytesWritten }),
	measured("pgahead_peak_memory_bytes", "Its memory", report.Bytes, func(t trial) float64 { return t.ownMemory }),
}

// baseline returns the entry that the others are compared with: the strongest
// form of the first server.
func baseline(entries []entry) entry {
	for _, kind := range []Kind{Tuned, Default} {
		if i := slices.IndexFunc(entries, func(e entry) bool { return e.kind == kind }); i >= 0 {
			return entries[i]
		}
	}
	return entries[0]
}

func (h heat) timeFields(base entry) []field {
	against := func(compare func(entry) any) func(entry) any {
		return func(e entry) any {
			if e.name == base.name {
				return nil
			}
			return compare(e)
		}
	}
	oneBudget := "" // no column
	if h.lab.Volume != nil {
		oneBudget = "One budget"
	}
	return []field{
		report.NewField("ready_seconds", "Ready", report.Seconds, func(e entry) any { return e.ready() }),
		report.NewField("limit_seconds", "Limit", report.Seconds, func(entry) any { return h.limit() }),
		measured("one_budget_seconds", oneBudget, report.Seconds, h.oneBudget),
		report.NewField("speedup", "Speed-up", report.Factor,
			against(func(e entry) any { return report.Ratio(base.ready(), e.ready()) })),
		report.NewField("difference_seconds", "Difference", report.Seconds,
			against(func(e entry) any { return report.Difference(e.ready(), base.ready()) })),
		measured("redo_seconds", "Redo", report.Seconds, func(t trial) float64 { return t.redo }),
		measured("cpu_seconds", "CPU", report.Seconds, func(t trial) float64 { return t.cpu }),
		report.NewField("bound_by", "Bound by", report.Plain, func(e entry) any { return h.bound(e) }),
		report.NewField("same_bytes", "Same bytes", report.Plain, against(func(e entry) any { return h.same(base, e) })),
		measured("pgahead_seconds", "", report.Seconds, func(t trial) float64 { return t.ownSeconds }),
		constant("baseline", base.name),
		constant("workload", h.recipe.workload),
		constant("scale", h.recipe.scale),
		constant("variant", append([]string{}, h.Variant.traits()...)),
		constant("cache", h.cache),
		constant("read_ahead_kb", h.readAheadKB),
		constant("restore_delay_seconds", h.RestoreDelay.Seconds()),
		constant("wal_bytes", h.pristine.WALBytes),
		constant("records", h.pristine.Records),
		constant("pages", h.pristine.Pages),
	}
}

// same compares two results, and puts any difference in the notes.
func (h heat) same(base, e entry) bool {
	differences := base.digests.Compare(e.digests)
	if len(differences) > 0 {
		h.differ = true
		h.report.Notef("In %s, the results of %s and %s have %s, starting with %s.",
			h.title(), base.name, e.name, units.Count(len(differences), "difference"), differences[0])
	}
	return len(differences) == 0
}

func (h heat) title() string {
	traits := append(h.recipe.traits(), string(h.cache))
	if h.archive != "" && h.RestoreDelay > 0 {
		traits = append(traits, fmt.Sprintf("%v a fetch", h.RestoreDelay))
	}
	if h.lab.Volume != nil {
		traits = append(traits, fmt.Sprintf("read_ahead_kb %d", h.readAheadKB))
	}
	return strings.Join(traits, ", ")
}

// addTables shows times and costs apart, to fit a screen. JSON has one entry
// with both.
func (h heat) addTables(entries []entry) {
	base := baseline(entries)
	fields := append([]field{nameField}, h.timeFields(base)...)
	if h.primary != nil {
		cores := float64(runtime.NumCPU())
		fields = append(fields,
			measured("primary_cpu_seconds", "Primary's CPU", report.Seconds, func(t trial) float64 { return t.primaryCPU }),
			measured("primary_percent_of_cores", "Its % of cores", report.Plain, func(t trial) float64 { return 100 * t.primaryCPU / t.ready / cores }))
		h.report.Notef("A standby has caught up when its server reports to the primary that it has replayed all. It streams through a slot and a Unix socket, and the primary shares this machine's %s. The WAL ends with a checkpoint.", units.Count(runtime.NumCPU(), "core"))
	}
	for _, f := range costFields {
		f.Title = ""
		fields = append(fields, f)
	}
	c := h.pristine.census
	title := fmt.Sprintf("%s: %s of WAL, %s, %s", h.title(), units.Size(c.WALBytes), units.Count(c.Records, "record"), units.Count(c.Pages, "page"))
	report.Tabulate(h.report, title, fields, entries).Charts = []report.Chart{{X: "name", Y: "ready_seconds"}, {X: "name", Y: "cpu_seconds"}}

	costs := report.Tabulate(h.report, h.title()+": I/O", append([]field{nameField}, costFields...), entries)
	costs.Key, costs.Charts = report.NotInJSON, []report.Chart{{X: "name", Y: "device_reads"}, {X: "name", Y: "device_bytes_written"}}
	if len(entries) > 1 {
		h.report.Notef("Speed-up, difference and same bytes are against %s.", base.name)
	}
}

func (e *experiment) addNotes() {
	e.report.Notef("Tuned is %s. pgahead's time includes starting that server.", strings.Join(e.tuned(), " "))
	if fixed := e.fixedSettings(); len(fixed) > 0 {
		e.report.Notef("Every server had %s.", strings.Join(fixed, " "))
	}
	e.report.Notef("Limit is the time to read the WAL, unless cached, at %s and then write each page once at %s.",
		report.Rate.Text(e.speed.read), report.Rate.Text(e.speed.write))
	if e.lab.Volume == nil {
		e.report.Notef("Device figures include whatever else used the device.")
	}
}
