package tablespace

import (
	"time"

	"golang.org/x/sys/unix"
)

// born returns when path was made, or zero if the file system does not say.
func born(path string) time.Time {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return time.Time{}
	}
	return time.Unix(st.Btim.Unix())
}
