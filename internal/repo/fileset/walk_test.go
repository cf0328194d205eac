package fileset

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgahead/pgahead/internal/repo"
)

func text(path, content string, size int64) File {
	return File{Entry: repo.Entry{Path: path, Size: size}, Object: path, StoredSize: int64(len(content)), Stream: strings.NewReader(content)}
}

func wantAll(repo.Entry) (bool, error) { return true, nil }

func TestWalkGoesOnAfterDamage(t *testing.T) {
	cut := func(context.Context, int, func(File) error) error { return repo.Damaged("part", "is cut") }
	source := Join(cut, Of(text("short", "x", 2), Damaged("link", "is one"), text("good", "x", 1), text("good", "y", 1))).Whole("backup", "good", "label")
	var mu sync.Mutex
	var seen []string
	note := func(what string) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, what)
	}
	err := Walk(t.Context(), source, repo.Visitor{
		Jobs: 2, Want: wantAll,
		Read:    func(_ context.Context, e repo.Entry, _ io.Reader) error { note(e.Path); return nil },
		Damaged: func(d *repo.DamageError) { note(d.Error()) },
	})
	slices.Sort(seen)
	want := []string{`backup holds "good" twice`, "backup lacks label", "good", "link is one", "part is cut", "short", "short holds 1 bytes, and should hold 2"}
	if err != nil || !slices.Equal(seen, want) {
		t.Errorf("got %q and %v", seen, err)
	}
}

func TestWalkEndsAtTheVisitorsError(t *testing.T) {
	full := errors.New("the disk is full")
	endless := func(_ context.Context, _ int, yield func(File) error) (err error) {
		for err == nil {
			err = yield(text("a", "x", 1))
		}
		return err
	}
	err := Walk(t.Context(), Join(endless, endless), repo.Visitor{
		Jobs: 3, Want: wantAll,
		Read:    func(context.Context, repo.Entry, io.Reader) error { return full },
		Damaged: func(d *repo.DamageError) { t.Error(d) },
	})
	if err != full {
		t.Errorf("got %v", err)
	}
}

func TestSmallFilesOfAStreamAreReadAtOnce(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	err := Walk(t.Context(), Of(text("a", "a", 1), text("b", "b", 1)), repo.Visitor{
		Jobs: 2, Want: wantAll,
		Read: func(_ context.Context, e repo.Entry, r io.Reader) error {
			both.Done()
			both.Wait()
			data, err := io.ReadAll(r)
			if string(data) != e.Path {
				t.Errorf("%s holds %q", e.Path, data)
			}
			return err
		},
	})
	if err != nil {
		t.Error(err)
	}
}
