package restore

import (
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo"
)

func TestEarlierClusterIsRestoredOnlyOnRequest(t *testing.T) {
	old, upgraded := repo.Info{Label: "old", SystemID: 1, Superseded: true}, repo.Info{Label: "new", SystemID: 2}
	unmarked, broken := old, upgraded
	unmarked.Superseded, broken.Problem = false, repo.Damaged("it", "is missing")
	for _, c := range []struct {
		backups []repo.Info
		options Options
		want    string // the labels, or the error's end
	}{
		{[]repo.Info{old}, Options{}, "pass --backup old"},
		{[]repo.Info{old}, Options{Backup: "old"}, "old"},
		{[]repo.Info{old, upgraded}, Options{Point: Point{Kind: target.XID, Value: "1000"}}, "new"},
		{[]repo.Info{old, upgraded}, Options{Point: Point{Kind: target.LSN, Value: "1/0"}}, "new old"},
		{[]repo.Info{unmarked, broken}, Options{}, "it is missing"},
	} {
		j := &job{req: &Request{Options: c.options}, to: new(destination), backups: c.backups}
		j.req.setDefaults()
		fit, err := j.candidates()
		var labels []string
		for _, b := range fit {
			labels = append(labels, b.Label)
		}
		if err == nil && strings.Join(labels, " ") != c.want || err != nil && !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("got %q and %v, want %q", labels, err, c.want)
		}
	}
}
