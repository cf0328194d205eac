package tablespace

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/failure"
)

// The server knows nothing of a mapping. If it replayed the creation of a mapped
// tablespace it would link the old path. Every supported version refuses to
// start beside a file named recovery.conf, so that file is the guard. It also
// carries the mapping to the next run, one quoted pair a line.
const (
	// GuardFile is the guard's name in the data directory.
	GuardFile = "recovery.conf"

	guardHeader = "# pgahead tablespace guard, format 1\n" +
		"# This file keeps PostgreSQL from starting, because it would write to the old\n" +
		"# paths below. Run pgahead recover again: it removes the file when that is safe.\n"
)

func (s *Set) readGuard(ctx context.Context) error {
	if !s.dir.Has(GuardFile) {
		return nil
	}
	path := s.dir.Join(GuardFile)
	data, err := s.fs.ReadFile(ctx, path)
	if err != nil {
		return err
	}
	if first, _, _ := strings.Cut(guardHeader, "\n"); !strings.HasPrefix(string(data), first+"\n") {
		return failure.Configuration.Errorf("PostgreSQL does not start with %s: move its settings to postgresql.conf, and make recovery.signal or standby.signal", path)
	}
	for line := range strings.Lines(string(data)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		var from, to string
		if _, err := fmt.Sscanf(line, "%q %q\n", &from, &to); err != nil {
			return fmt.Errorf("%s has the damaged line %q", path, line)
		}
		s.mapping[from] = to
	}
	s.guarded = true
	return nil
}

// Guard keeps the server from starting until Unguard.
func (s *Set) Guard(ctx context.Context) error {
	text := guardHeader
	for _, from := range slices.Sorted(maps.Keys(s.mapping)) {
		text += fmt.Sprintf("%q %q\n", from, s.mapping[from])
	}
	s.guarded = true
	return s.fs.WriteFile(ctx, s.dir.Join(GuardFile), []byte(text))
}

// Guarded reports whether the server is being kept from starting.
func (s *Set) Guarded() bool { return s.guarded }

// Unguard lets the server start again.
func (s *Set) Unguard(ctx context.Context) error {
	if !s.guarded {
		return nil
	}
	if err := s.fs.Remove(s.dir.Join(GuardFile)); err != nil {
		return err
	}
	s.guarded = false
	return s.fs.Sync(ctx)
}
