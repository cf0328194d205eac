package tune

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/units"
)

// Report returns the result as tables: the advice, then what it rests on.
func (r *Result) Report() *report.Report {
	out := &report.Report{Title: "I/O settings for this volume", Started: r.started, Machine: r.machine}
	t := out.AddTable("Recommended settings",
		report.Column{Key: "name", Title: "Setting"}, report.Column{Key: "value", Title: "Value"}, report.Column{Key: "current", Title: "Now"},
		report.Column{Key: "applies", Title: "Takes effect by"}, report.Column{Key: "needs_restart"}, report.Column{Key: "noisy"}, report.Column{Key: "reason"})
	t.Key = "settings"
	out.Notef("%s", r.Limits.describe())
	for _, a := range r.Advice {
		t.Add(a.Name, a.Value, a.Current, string(a.Applies), a.Applies == Restart, a.Noisy, a.Reason)
		out.Notef("%s = %s. %s", a.Name, a.Value, a.Reason)
	}
	for _, g := range r.measured.groups() {
		t := out.AddTable(g.title,
			report.Column{Key: "experiment"}, report.Column{Key: "load", Title: "Load"},
			report.Column{Key: "read_bytes"}, report.Column{Key: "depth"},
			report.Column{Key: "bytes_per_second", Title: "Throughput", Format: report.Rate},
			report.Column{Key: "reads_per_second", Title: "Reads/s"})
		t.Key, t.Charts = "measurements", []report.Chart{{X: "load", Y: "bytes_per_second"}}
		for _, p := range g.points {
			_, label, _ := strings.Cut(p.label, " ") // without "at" or "with"
			t.Add(g.name, label, p.load.Size, p.load.Depth, p.rate(), p.iops())
		}
	}
	t = out.AddTable("Limits",
		report.Column{Key: "iops", Title: "IOPS"}, report.Column{Key: "iops_capped", Title: "Capped"},
		report.Column{Key: "bytes_per_second", Title: "Bandwidth", Format: report.Rate}, report.Column{Key: "bandwidth_capped", Title: "Capped"})
	t.Key = "limits"
	t.Add(r.Limits.IOPS.PerSecond, r.Limits.IOPS.Capped, r.Limits.Bandwidth.PerSecond, r.Limits.Bandwidth.Capped)

	out.Notes = append(out.Notes, r.Notes...)
	return out
}

func (l Limits) describe() string {
	verdict := map[bool]string{true: "a cap", false: "no cap seen"}
	return fmt.Sprintf("The volume gives %s IOPS (%s) and %s (%s).",
		units.Number(int64(l.IOPS.PerSecond)), verdict[l.IOPS.Capped], report.Rate.Text(l.Bandwidth.PerSecond), verdict[l.Bandwidth.Capped])
}

// WriteText prints the changes with their reasons, and the rest in brief.
func (r *Result) WriteText(w io.Writer) error {
	var b strings.Builder
	var changes []Advice
	var kept, unsure []string
	for _, a := range r.Advice {
		switch setting := a.Name + "=" + a.Current; {
		case a.Changes():
			changes = append(changes, a)
		case a.Noisy:
			unsure = append(unsure, setting)
		case a.Value == a.Current:
			kept = append(kept, setting)
		}
	}
	if len(changes) == 0 {
		b.WriteString("Change nothing: no other value was faster beyond the noise.\n")
	} else {
		fmt.Fprintf(&b, "Change %s:\n", units.Count(len(changes), "setting"))
	}
	for _, a := range changes {
		needs := map[Applies]string{Reload: "needs a reload", Restart: "needs a restart", Kernel: "the kernel's setting"}[a.Applies]
		fmt.Fprintf(&b, "\n  %s = %s   (now %s; %s)\n", a.Name, a.Value, a.Current, needs)
		wrap(&b, "   ", a.Reason)
	}
	b.WriteByte('\n')
	if len(kept) > 0 {
		wrap(&b, "", "Keep: "+strings.Join(kept, ", ")+".")
	}
	if len(unsure) > 0 {
		wrap(&b, "", "Keep, unless a longer --duration shows more than noise: "+strings.Join(unsure, ", ")+".")
	}
	for _, note := range append([]string{r.Limits.describe()}, append(r.Notes, "--json and --html give every reason and measurement.")...) {
		wrap(&b, "", note)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// WriteConf prints lines for postgresql.conf. All else is in comments.
func (r *Result) WriteConf(w io.Writer) error {
	var b strings.Builder
	comment(&b, "From pgahead tune. "+r.Limits.describe())
	for _, note := range r.Notes {
		comment(&b, note)
	}
	for _, a := range r.Advice {
		b.WriteByte('\n')
		if a.Applies == Kernel {
			comment(&b, fmt.Sprintf("Not a server setting: %s should be %s, and is %s. %s", a.Name, a.Value, a.Current, a.Reason))
			continue
		}
		comment(&b, fmt.Sprintf("%s A change needs a %s.", a.Reason, a.Applies))
		fmt.Fprintf(&b, "%s = %s\n", a.Name, a.Value)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func comment(b *strings.Builder, text string) { wrap(b, "#", text) }

// wrap breaks text into lines that start with a margin. A line break in a path cannot end a comment.
func wrap(b *strings.Builder, margin, text string) {
	const width = 78
	line := margin
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		if line != margin && len(line)+1+len(word) > width {
			fmt.Fprintln(b, line)
			line = margin
		}
		if line != "" {
			line += " "
		}
		line += word
	}
	fmt.Fprintln(b, line)
}
