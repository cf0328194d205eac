package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func openDirect(path string) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(f.Fd(), unix.F_NOCACHE, 1); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func plainRead(f *os.File, buffer []byte, offset int64) error {
	_, err := f.ReadAt(buffer, offset)
	return err
}

func memoryFile(int64) (*os.File, error) { return nil, errors.ErrUnsupported }
