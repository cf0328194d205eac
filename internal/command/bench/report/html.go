package report

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var pageSource string

// A section is a table made ready for the page.
type section struct {
	Title   string
	Heading []cell
	Rows    [][]cell
	Charts  []template.HTML
}

// WriteHTML writes the report as a page that loads nothing and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Parse(pageSource)
	if err != nil {
		return err
	}
	var sections []section
	for _, t := range r.Tables {
		grid := t.cells(false)
		s := section{Title: t.Title, Heading: grid[0], Rows: grid[1:]}
		for _, c := range t.Charts {
			svg, err := t.SVG(c)
			if err != nil {
				return err
			}
			s.Charts = append(s.Charts, template.HTML(svg)) // the SVG writer escapes its text
		}
		sections = append(sections, s)
	}
	return page.Execute(w, map[string]any{"Report": r, "Sections": sections, "Memory": Bytes.Text(r.Machine.MemoryBytes)})
}
