// Package volume makes a block device with limits like a cloud disk's.
//
// The device is a loop device with direct I/O over a preallocated file, with
// XFS on it and caps in the cgroup I/O controller. Unlike a cloud disk it
// budgets reads and writes apart. It needs Linux and root. No other device's
// settings are touched, and Close undoes everything.
package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Limits are a volume's caps, each for reads and for writes. The zero value
// stands for no volume.
type Limits struct {
	IOPS           int
	BytesPerSecond int64
}

// GP3 is the base level of Amazon's general-purpose disk.
var GP3 = Limits{IOPS: 3000, BytesPerSecond: 125 << 20}

// String gives both limits.
func (l Limits) String() string {
	return fmt.Sprintf("%d IOPS and %.4g MB/s", l.IOPS, float64(l.BytesPerSecond)/(1<<20))
}

// DefaultReadAheadKB is a new volume's kernel read-ahead.
const DefaultReadAheadKB = 128

const (
	largestRequestKB = 256
	smallestBytes    = 320 << 20 // mkfs.xfs refuses much less
)

// A Volume is a mounted, capped file system.
type Volume struct {
	Dir    string // the mount point
	Device string // such as "loop3"
	Limits Limits

	throttle throttle
	undo     []func() error // in the order of doing
}

// Check reports why [Make] cannot work here.
func Check() error {
	if runtime.GOOS != "linux" {
		return errors.New("a capped volume needs Linux")
	}
	if os.Geteuid() != 0 {
		return errors.New("making a capped volume needs root; run the command with sudo")
	}
	for _, program := range []string{"fallocate", "losetup", "mkfs.xfs", "mount", "umount"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("a capped volume needs %s; install xfsprogs and util-linux", program)
		}
	}
	_, err := findController()
	return err
}

// Footprint returns the space that [Make] takes to hold so many bytes.
func Footprint(bytes int64) int64 { return max(smallestBytes, (bytes+bytes/10+128<<20)&^(1<<20-1)) }

// Make makes a volume with room for so many bytes, backed by and mounted in the
// private directory dir. The caps are on.
func Make(ctx context.Context, dir string, bytes int64, limits Limits) (*Volume, error) {
	v := &Volume{Dir: filepath.Join(dir, "volume"), Limits: limits}
	if err := v.make(ctx, filepath.Join(dir, "volume.img"), Footprint(bytes)); err != nil {
		return nil, errors.Join(fmt.Errorf("making a capped volume in %s: %w", dir, err), v.Close())
	}
	return v, nil
}

func (v *Volume) make(ctx context.Context, image string, size int64) error {
	if err := Check(); err != nil {
		return err
	}
	if err := os.WriteFile(image, nil, 0o600); err != nil {
		return err
	}
	defer os.Remove(image) // the device keeps it open
	if _, err := run("fallocate", "--length", strconv.FormatInt(size, 10), image); err != nil {
		return err
	}
	device, err := run("losetup", "--find", "--show", "--direct-io=on", image)
	if err != nil {
		return err
	}
	v.Device = filepath.Base(device)
	v.undoWith("losetup", "--detach", device)
	// Discarding would punch the preallocation out of the file.
	if _, err := run("mkfs.xfs", "-q", "-K", device); err != nil {
		return err
	}
	if err := errors.Join(ctx.Err(), os.Mkdir(v.Dir, 0o755)); err != nil {
		return err
	}
	v.undo = append(v.undo, func() error { return os.Remove(v.Dir) })
	if _, err := run("mount", "-o", "noatime", device, v.Dir); err != nil {
		return err
	}
	v.undoWith("umount", "--lazy", v.Dir)
	if err := errors.Join(v.tune("max_sectors_kb", largestRequestKB), v.tune("read_ahead_kb", DefaultReadAheadKB)); err != nil {
		return err
	}
	if err := v.openThrottle(); err != nil {
		return err
	}
	v.undo = append(v.undo, func() error { return v.throttle(Limits{}) })
	return v.throttle(v.Limits)
}

func (v *Volume) undoWith(program string, args ...string) {
	v.undo = append(v.undo, func() error {
		_, err := run(program, args...)
		return err
	})
}

func (v *Volume) sysfs(name string) string { return filepath.Join("/sys/block", v.Device, name) }

// tune changes a setting of the device's queue until Close: loop devices keep
// their settings for the next user.
func (v *Volume) tune(name string, value int) error {
	path := v.sysfs("queue/" + name)
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	v.undo = append(v.undo, func() error { return set(path, string(old)) })
	return set(path, strconv.Itoa(value))
}

// SetReadAhead sets the kernel's read-ahead for files opened from now on.
func (v *Volume) SetReadAhead(kB int) error {
	return set(v.sysfs("queue/read_ahead_kb"), strconv.Itoa(kB))
}

// Uncapped runs f with the caps lifted, for preparing files. f should sync what
// it writes. On a nil Volume it just runs f.
func (v *Volume) Uncapped(f func() error) error {
	if v == nil {
		return f()
	}
	if err := v.throttle(Limits{}); err != nil {
		return err
	}
	return errors.Join(f(), v.throttle(v.Limits))
}

// Close lifts the caps and removes the volume with all that is on it.
func (v *Volume) Close() error {
	var err error
	for _, undo := range slices.Backward(v.undo) {
		err = errors.Join(err, undo())
	}
	v.undo = nil
	return err
}

// run runs a program to its end, out of reach of an interrupt at the terminal,
// so that whatever it makes is known and can be undone.
func run(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), nil
}

// set writes to a kernel file, which it never creates.
func set(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
