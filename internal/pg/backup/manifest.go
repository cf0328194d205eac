package backup

import (
	"io"
	"os"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
	"github.com/pgahead/pgahead/wal"
)

// ManifestFile is pg_basebackup's list of a backup's files. The server ignores it.
const ManifestFile = "backup_manifest"

// A manifest ends with a range for each timeline, the latest first.
var walRange = lazyre.New(`"Start-LSN": "([0-9A-F/]+)", "End-LSN": "([0-9A-F/]+)"`)

// ManifestWAL returns the WAL that a manifest says its backup needs, or zeros. It
// reads only the end of the file, which may list millions of others.
func ManifestWAL(path string) (start, end wal.LSN) {
	f, err := os.Open(path)
	if err != nil {
		return 0, 0
	}
	defer f.Close()
	const tailSize = 4096
	_, _ = f.Seek(-tailSize, io.SeekEnd) // a shorter file is read whole
	tail, _ := io.ReadAll(f)
	ranges := walRange.FindAllSubmatch(tail, -1)
	if len(ranges) == 0 || start.UnmarshalText(ranges[len(ranges)-1][1]) != nil || end.UnmarshalText(ranges[0][2]) != nil {
		return 0, 0
	}
	return start, end
}
