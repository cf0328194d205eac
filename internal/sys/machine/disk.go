package machine

import "golang.org/x/sys/unix"

// FreeSpace is how many bytes an ordinary user may still write to the file
// system that holds path.
func FreeSpace(path string) (int64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(path, &fs)
	return int64(fs.Bavail) * int64(fs.Bsize), err
}
