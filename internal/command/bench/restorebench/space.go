package restorebench

import (
	"io/fs"
	"path/filepath"
	"syscall"
	"time"
)

// watchSpace samples the space that a directory takes, until the function that it
// returns is called for the largest sample. It rests a hundred times as long as it looks.
func watchSpace(dir string) (peak func() float64) {
	stop, most := make(chan struct{}), make(chan int64)
	go func() {
		for bytes := int64(0); ; {
			start := time.Now()
			bytes = max(bytes, spaceOf(dir))
			select {
			case <-stop:
				most <- max(bytes, spaceOf(dir))
				return
			case <-time.After(100 * time.Since(start)):
			}
		}
	}()
	return func() float64 {
		close(stop)
		return float64(<-most)
	}
}

// spaceOf counts allocated blocks, of files that come and go meanwhile.
func spaceOf(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := e.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}
