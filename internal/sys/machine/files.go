package machine

import "golang.org/x/sys/unix"

// OpenFiles is how many files the process may have open at once.
func OpenFiles() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return 256 // the lowest usual limit
	}
	return int(min(limit.Cur, 1<<20))
}
