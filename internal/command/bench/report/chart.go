package report

import (
	"fmt"
	"image/color"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Sizes, in points.
const (
	chartWidth  = 470
	linesHeight = 230
	barPitch    = 21
	legendPitch = 13
)

// palette stays distinct to readers who confuse red and green.
var palette = []color.Color{
	color.RGBA{0x00, 0x72, 0xb2, 0xff}, color.RGBA{0xe6, 0x9f, 0x00, 0xff}, color.RGBA{0x00, 0x9e, 0x73, 0xff},
	color.RGBA{0xd5, 0x5e, 0x00, 0xff}, color.RGBA{0xcc, 0x79, 0xa7, 0xff}, color.RGBA{0x56, 0xb4, 0xe9, 0xff},
	color.RGBA{0x55, 0x55, 0x55, 0xff},
}

var sans = font.Font{Typeface: "Liberation", Variant: "Sans", Size: 10}

// A series is the points of one colour. It has at most one for each label.
type series struct {
	name   string
	labels []int
	values []Estimate
}

// A figure is a chart's data, drawn out of its table.
type figure struct {
	plot   *plot.Plot
	labels []string
	series []series
	axis   string  // the title of the values' axis, with their unit
	unit   float64 // the size of that unit
}

// whiskers is points with their intervals.
type whiskers struct {
	plotter.XYs
	plotter.XErrors
	plotter.YErrors
}

func (w *whiskers) add(x, y, interval float64) {
	if !finite(interval) {
		interval = 0
	}
	w.XYs = append(w.XYs, plotter.XY{X: x, Y: y})
	w.XErrors = append(w.XErrors, struct{ Low, High float64 }{min(interval, max(x, 0)), interval})
	w.YErrors = append(w.YErrors, struct{ Low, High float64 }{min(interval, max(y, 0)), interval})
}

// SVG draws one chart of the table as an svg element.
func (t *Table) SVG(c Chart) (string, error) {
	f, err := t.figure(c)
	if err != nil || len(f.series) == 0 {
		return "", err
	}
	height := vg.Length(linesHeight)
	if c.Lines {
		f.plot.X.Label.Text = t.Columns[t.column(c.X)].Title
		err = f.addLines()
	} else {
		height = vg.Length(50 + barPitch*len(f.labels)*len(f.series))
		err = f.addBars()
	}
	if err != nil {
		return "", fmt.Errorf("chart of %q: %w", t.Title, err)
	}
	legend, legendHeight := f.plot.Legend, vg.Length(0)
	f.plot.Legend = plot.NewLegend() // drawn apart, above the data
	if c.Series != "" {
		legendHeight = vg.Length(legendPitch*len(f.series) + 6)
	}
	canvas := vgsvg.New(chartWidth, height+legendHeight)
	area := draw.New(canvas)
	f.plot.Draw(draw.Crop(area, 2, -10, 2, -legendHeight-4))
	if c.Series != "" {
		legend.Draw(draw.Crop(area, 8, 0, height, -2))
	}
	var out strings.Builder
	if _, err := canvas.WriteTo(&out); err != nil {
		return "", err
	}
	svg := out.String()
	svg = svg[strings.Index(svg, "<svg"):]
	return strings.ReplaceAll(svg, "font-family:Liberation Sans;", "font-family:Liberation Sans,Arial,sans-serif;"), nil
}

func (t *Table) figure(c Chart) (*figure, error) {
	x, y, by := t.column(c.X), t.column(c.Y), t.column(c.Series)
	if x < 0 || y < 0 || by < 0 && c.Series != "" {
		return nil, fmt.Errorf("chart %+v names a column that table %q lacks", c, t.Title)
	}
	f, largest := &figure{plot: newPlot()}, 0.0
	for _, row := range t.Rows {
		value, ok := numeric(row[y])
		if !ok || !finite(value.Mean) {
			continue
		}
		largest = max(largest, value.Mean)
		label, name := t.Columns[x].Format.Text(row[x]), ""
		if by >= 0 {
			name = t.Columns[by].Format.Text(row[by])
			if _, ok := numeric(row[by]); ok {
				name = t.Columns[by].Title + " " + name
			}
		}
		f.add(name, label, value)
	}
	var unit string
	unit, f.unit = t.Columns[y].Format.unit(largest)
	if f.axis = t.Columns[y].Title; unit != "" {
		f.axis += " (" + strings.TrimSpace(unit) + ")"
	}
	return f, nil
}

func (f *figure) add(name, label string, value Estimate) {
	if !slices.Contains(f.labels, label) {
		f.labels = append(f.labels, label)
	}
	i := slices.IndexFunc(f.series, func(s series) bool { return s.name == name })
	if i < 0 {
		i, f.series = len(f.series), append(f.series, series{name: name})
	}
	s := &f.series[i]
	s.labels, s.values = append(s.labels, slices.Index(f.labels, label)), append(s.values, value)
}

func newPlot() *plot.Plot {
	p := plot.New()
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans, font.From(sans, 9)
		axis.Label.Padding = 4
	}
	p.Legend.TextStyle.Font = sans
	p.Legend.Top, p.Legend.Left, p.Legend.Padding = true, true, 1
	return p
}

func (f *figure) addLines() error {
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 0xe0}
	f.plot.Add(grid)
	for i, s := range f.series {
		var w whiskers
		for j, v := range s.values {
			w.add(float64(s.labels[j]), v.Mean/f.unit, v.CI95/f.unit)
		}
		line, points, err := plotter.NewLinePoints(w)
		if err != nil {
			return err
		}
		bars, err := plotter.NewYErrorBars(w)
		if err != nil {
			return err
		}
		c := palette[i%len(palette)]
		line.Color, points.Color, bars.Color = c, c, c
		line.Width, line.Dashes, points.Shape = 1.5, plotutil.Dashes(i/len(palette)), plotutil.Shape(i)
		f.plot.Add(line, points, bars)
		f.plot.Legend.Add(s.name, line, points)
	}
	f.plot.NominalX(f.labels...)
	f.plot.Y.Label.Text, f.plot.Y.Min = f.axis, min(f.plot.Y.Min, 0)
	return nil
}

// addBars draws horizontal bars, which leave room for long labels. Label i is
// centred on -i, so that the first is on top.
func (f *figure) addBars() error {
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = nil, color.Gray{Y: 0xe0}
	f.plot.Add(grid)
	thickness := 0.75 / float64(len(f.series))
	for i, s := range f.series {
		var w whiskers
		var boxes []plotter.XYer
		for j, v := range s.values {
			x, top := v.Mean/f.unit, 0.375-float64(s.labels[j])-float64(i)*thickness
			boxes = append(boxes, plotter.XYs{{Y: top}, {X: x, Y: top}, {X: x, Y: top - thickness}, {Y: top - thickness}})
			w.add(x, top-thickness/2, v.CI95/f.unit)
		}
		bars, err := plotter.NewPolygon(boxes...)
		if err != nil {
			return err
		}
		intervals, err := plotter.NewXErrorBars(w)
		if err != nil {
			return err
		}
		bars.Color, bars.Width = palette[i%len(palette)], 0
		f.plot.Add(bars, intervals)
		f.plot.Legend.Add(s.name, bars)
	}
	var ticks plot.ConstantTicks
	for i, label := range f.labels {
		ticks = append(ticks, plot.Tick{Value: -float64(i), Label: shorten(label)})
	}
	f.plot.Y.Tick.Marker, f.plot.Y.Tick.Length, f.plot.Y.Width = ticks, 0, 0
	f.plot.Y.Min, f.plot.Y.Max = 0.5-float64(len(f.labels)), 0.5
	f.plot.X.Label.Text = f.axis
	return nil
}

// shorten keeps a label from crowding out the bars; the table has it whole.
func shorten(label string) string {
	const keep = 28
	if runes := []rune(label); len(runes) > 2*keep {
		return string(runes[:keep]) + "…" + string(runes[len(runes)-keep:])
	}
	return label
}
