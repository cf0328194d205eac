package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Device is the block device under a file system, as Linux shows it in /sys.
// Elsewhere, and for a file system without one, it is the zero value.
type Device struct{ sysfs string }

// DeviceOf returns the device that holds path.
func DeviceOf(path string) Device {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return Device{}
	}
	number := uint64(stat.Dev)
	sysfs, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
	if err != nil {
		return Device{}
	}
	return Device{sysfs}
}

// Name returns the kernel's name for the device, such as "nvme0n1p2", or "".
func (d Device) Name() string { return d.sysfs[strings.LastIndexByte(d.sysfs, '/')+1:] }

// ReadAheadKB returns the device's kernel read-ahead, or -1 if it is unknown.
func (d Device) ReadAheadKB() int {
	for _, queue := range []string{"queue", "../queue"} { // a partition uses its disk's
		if kB, err := strconv.Atoi(d.read(queue + "/read_ahead_kb")); err == nil {
			return kB
		}
	}
	return -1
}

func (d Device) read(name string) string {
	if d.sysfs == "" {
		return ""
	}
	text, _ := os.ReadFile(filepath.Join(d.sysfs, name))
	return strings.TrimSpace(string(text))
}

// Traffic counts a device's requests, whoever made them.
type Traffic struct {
	Reads, Writes           int64
	BytesRead, BytesWritten int64
	Busy                    time.Duration // with a request in flight
}

// Traffic returns the device's totals so far, and whether it keeps any.
func (d Device) Traffic() (Traffic, bool) {
	const sector = 512
	var t Traffic
	var skip, busy int64
	_, err := fmt.Sscan(d.read("stat"), &t.Reads, &skip, &t.BytesRead, &skip, &t.Writes, &skip, &t.BytesWritten, &skip, &skip, &busy)
	t.BytesRead, t.BytesWritten, t.Busy = t.BytesRead*sector, t.BytesWritten*sector, time.Duration(busy)*time.Millisecond
	return t, err == nil
}

// Sub returns the traffic since an earlier reading.
func (t Traffic) Sub(earlier Traffic) Traffic {
	return Traffic{
		Reads: t.Reads - earlier.Reads, Writes: t.Writes - earlier.Writes,
		BytesRead: t.BytesRead - earlier.BytesRead, BytesWritten: t.BytesWritten - earlier.BytesWritten,
		Busy: t.Busy - earlier.Busy,
	}
}
