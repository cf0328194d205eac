package bench

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Cold makes files, and those below directories, durable and drops them from
// the page cache. Nothing else on the machine loses its cache.
func Cold(paths ...string) error {
	// A sync of each of a cluster's thousand files would take seconds.
	for _, path := range paths {
		if err := withFile(path, syncAll); err != nil {
			return err
		}
	}
	return eachFile(paths, evict)
}

// Warm makes files, and those below directories, durable and reads them into
// the page cache.
func Warm(paths ...string) error {
	for _, path := range paths {
		if err := withFile(path, syncAll); err != nil {
			return err
		}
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
