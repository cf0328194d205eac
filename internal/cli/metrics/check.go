package metrics

import (
	"bytes"
	"fmt"
	"path/filepath"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/google/renameio/v2"
)

// Check is the result of restore --check.
type Check struct {
	Passed      bool
	Findings    int
	Recoverable time.Time // zero if no moment is
	Took        time.Duration
	TempBytes   int64
}

// WriteFile replaces a file of Prometheus's textfile collector at once.
func (c Check) WriteFile(path string) error {
	var passed, recoverable float64
	if c.Passed {
		passed = 1
	}
	if !c.Recoverable.IsZero() {
		recoverable = float64(c.Recoverable.Unix())
	}
	var text bytes.Buffer
	metrics.ExposeMetadata(true)
	for _, gauge := range []struct {
		name  string
		value float64
	}{
		{"success", passed}, {"findings", float64(c.Findings)}, {"timestamp_seconds", float64(time.Now().Unix())},
		{"recoverable_timestamp_seconds", recoverable}, {"duration_seconds", c.Took.Seconds()}, {"temp_bytes", float64(c.TempBytes)},
	} {
		metrics.WriteGaugeFloat64(&text, "pgahead_check_"+gauge.name, gauge.value)
	}
	if err := renameio.WriteFile(path, text.Bytes(), 0o644, renameio.IgnoreUmask()); err != nil {
		return unwritable(err)
	}
	return nil
}

// CheckWritable tells ahead of a long check whether WriteFile can make its file. It leaves nothing.
func CheckWritable(path string) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return unwritable(err)
	}
	return file.Cleanup()
}

func unwritable(err error) error {
	return fmt.Errorf("cannot write the metrics: %w; name a file in a directory that this user may write to", err)
}
