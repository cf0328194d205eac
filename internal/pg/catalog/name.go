package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// maxNameLength is the length, in bytes, to which SQL cuts a name.
const maxNameLength = 63

var plainName = lazyre.New(`^[a-z_][a-z0-9_$]*$`)

// QuoteName writes a name so that SplitNames reads it back.
func QuoteName(name string) string { return quoteUnless(plainName.MatchString(name), name) }

// SplitNames reads names with a separator between them as SQL does: a name is
// in lower case unless it is between double quotes.
func SplitNames(text string, separator byte) ([]string, error) {
	var names []string
	for rest := text; ; rest = rest[1:] {
		var name string
		if name, rest = cutName(strings.TrimLeft(rest, " \t"), separator); name == "" || rest != "" && rest[0] != separator {
			return nil, fmt.Errorf(`%q is not a name as SQL writes it: put double quotes around a part that needs them, as in "My table"`, text)
		}
		if names = append(names, name); rest == "" {
			return names, nil
		}
	}
}

// cutName returns the name that text starts with, or "" if there is none.
func cutName(text string, separator byte) (name, rest string) {
	if !strings.HasPrefix(text, `"`) {
		end := strings.IndexAny(text+" ", "\" \t"+string(separator))
		folded := []byte(text[:end])
		for i, c := range folded {
			if 'A' <= c && c <= 'Z' {
				folded[i] += 'a' - 'A'
			}
		}
		return string(folded), strings.TrimLeft(text[end:], " \t")
	}
	for rest = text[1:]; ; name, rest = name+`"`, rest[1:] {
		part, after, closed := strings.Cut(rest, `"`)
		if !closed {
			return "", ""
		}
		if name, rest = name+part, after; !strings.HasPrefix(rest, `"`) {
			return name, strings.TrimLeft(rest, " \t")
		}
	}
}

// StoredName turns a name that a user typed into the one in the catalogs.
func (c *Catalog) StoredName(name string) string {
	name = c.Database.Encoding.Encode(name)
	if len(name) <= maxNameLength {
		return name
	}
	if c.Database.Encoding == UTF8 {
		return strings.ToValidUTF8(name[:maxNameLength], "")
	}
	return name[:maxNameLength]
}

// splitName returns a relation's stored name, and the schemas in which to look for it.
func (c *Catalog) splitName(text string) (name string, schemas []string, err error) {
	parts, err := SplitNames(text, '.')
	if err != nil {
		return "", nil, err
	}
	for i, part := range parts {
		parts[i] = c.StoredName(part)
	}
	if len(parts) == 3 && parts[0] == c.Database.Name {
		parts = parts[1:]
	}
	name, schemas = parts[len(parts)-1], parts[:len(parts)-1]
	if len(schemas) > 1 {
		return "", nil, fmt.Errorf("%q has too many parts: write SCHEMA.TABLE", text)
	} else if len(schemas) == 0 {
		schemas = searchPath
	}
	return name, schemas, nil
}

// Lookup finds a relation by its name as SQL writes it. Without a schema it
// looks in pg_catalog and public.
func (c *Catalog) Lookup(text string) (*Relation, error) {
	name, schemas, err := c.splitName(text)
	if err != nil {
		return nil, err
	}
	found := make([]*Relation, len(schemas))
	var similar []string
	for _, rel := range c.Relations {
		if i := slices.Index(schemas, rel.Schema); i >= 0 && rel.Name == name {
			found[i] = rel
		} else if strings.EqualFold(rel.Name, name) {
			similar = append(similar, c.Database.Encoding.Decode(rel.String()))
		}
	}
	for _, rel := range found {
		if rel != nil {
			return rel, nil
		}
	}
	return nil, &NotFoundError{text, c.Database.Name, slices.Sorted(slices.Values(similar))}
}

// NotFoundError is the error of Lookup for a name that nothing has.
type NotFoundError struct {
	Name, Database string
	Similar        []string // names that differ only in schema or letter case
}

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("database %s has no table %s", QuoteName(e.Database), e.Name)
}
