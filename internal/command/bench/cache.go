package bench

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/machine"
)

// Cold makes files, and those below directories, durable and drops them from
// the page cache. Nothing else on the machine loses its cache.
func Cold(paths ...string) error {
	if err := Sync(paths...); err != nil {
		return err
	}
	return eachFile(paths, evict)
}

// Evict drops the clean pages of one open file from the page cache. Unlike
// [Cold] it syncs nothing, and works on a file that has no name.
func Evict(f *os.File) error { return evict(f) }

// Sync makes the file systems that hold the paths durable. A sync of each of a
// cluster's thousand files would take seconds.
func Sync(paths ...string) error {
	for _, path := range paths {
		if err := withFile(path, syncAll); err != nil {
			return err
		}
	}
	return nil
}

// CheckCacheable refuses to measure so many bytes cached if the machine would
// not keep them so. sizeFlag names the flag that sets them.
func CheckCacheable(bytes int64, sizeFlag string) error {
	if bytes > machine.Memory()/4*3 {
		return Refusef("%s would not stay cached; lower %s, or leave cached out of --cache", report.Bytes.Text(bytes), sizeFlag)
	}
	return nil
}

// Warm makes files, and those below directories, durable and reads them into
// the page cache.
func Warm(paths ...string) error {
	if err := Sync(paths...); err != nil {
		return err
	}
	return eachFile(paths, func(f *os.File) error {
		_, err := io.Copy(io.Discard, f)
		return err
	})
}

// Size returns the bytes in files, and in those below directories.
func Size(paths ...string) (bytes int64, err error) {
	err = eachFile(paths, func(f *os.File) error {
		info, err := f.Stat()
		if err == nil {
			bytes += info.Size()
		}
		return err
	})
	return bytes, err
}

func eachFile(paths []string, f func(*os.File) error) error {
	for _, root := range paths {
		err := filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
			if err != nil || !e.Type().IsRegular() {
				return err
			}
			return withFile(path, f)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func withFile(path string, f func(*os.File) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f(file), file.Close())
}
