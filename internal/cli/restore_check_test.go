package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/command/restore"
)

func TestSafeSpanNeverRunsBackward(t *testing.T) {
	end := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	var out strings.Builder
	(&checkSummary{Safe: []restore.Span{{From: end, To: end.Add(-time.Hour)}}}).print(&out)
	if !strings.Contains(out.String(), "12:00:00+00) to 2026-03-01 12:00:00.000000+00") {
		t.Error(out.String())
	}
}
