package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/wal"
)

// Label returns the directory's backup_label, or nil if it has none.
func (d *Dir) Label() (*backup.Label, error) {
	path := d.Join(backup.LabelFile)
	data, err := readSmall(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, unreadable(err)
	}
	label, err := backup.ParseLabel(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.Path, err)
	}
	return &label, nil
}

// ReadWAL returns a reader with the options of WALOptions. A nil source is pg_wal.
func (d *Dir) ReadWAL(engine *aio.Engine, source wal.Source) (*wal.Reader, error) {
	options, err := d.WALOptions()
	if err != nil {
		return nil, err
	}
	if source == nil {
		source = wal.Dir(d.Join("pg_wal"), options.SegmentSize)
	}
	return wal.NewReader(engine, source, options)
}

// WALOptions selects the records that a server would replay to make the directory
// consistent: from the start of its backup or else of its last checkpoint, on the
// timeline that it has reached.
func (d *Dir) WALOptions() (wal.Options, error) {
	c := d.Control
	start, tli := c.Copy.Redo, c.Copy.Timeline
	if label, err := d.Label(); err != nil {
		return wal.Options{}, err
	} else if label != nil {
		start, tli = label.Start, label.Timeline
	}
	tli = max(tli, c.MinRecoveryTimeline)
	data, err := os.ReadFile(d.Join("pg_wal", timeline.Name(tli)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return wal.Options{}, err
	}
	history, err := timeline.Parse(tli, data)
	return wal.Options{Start: start, History: history, SegmentSize: c.SegmentSize, SystemID: c.SystemID}, err
}
