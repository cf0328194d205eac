package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	blkioRoot  = cgroupRoot + "/blkio"
)

// A throttle applies limits to one device. The zero Limits lifts them.
type throttle func(Limits) error

// findController returns the version of cgroups that controls I/O.
func findController() (version int, err error) {
	if _, err := os.Stat(blkioRoot + "/blkio.throttle.read_iops_device"); err == nil {
		return 1, nil
	}
	enabled, _ := os.ReadFile(cgroupRoot + "/cgroup.subtree_control")
	if fields := strings.Fields(string(enabled)); slices.Contains(fields, "io") && slices.Contains(fields, "memory") {
		return 2, nil
	}
	return 0, fmt.Errorf(`a capped volume needs the cgroup I/O controller; enable it with "echo +io +memory > %s/cgroup.subtree_control"`, cgroupRoot)
}

func (v *Volume) openThrottle() error {
	number, err := os.ReadFile(v.sysfs("dev"))
	if err != nil {
		return err
	}
	device := strings.TrimSpace(string(number))
	version, err := findController()
	if err != nil {
		return err
	}
	if version == 1 {
		v.throttle = throttleV1(device)
		return nil
	}
	group, err := v.enterGroup()
	v.throttle = throttleV2(group, device)
	return err
}

// throttleV1 uses the root group, to which write-back is charged.
func throttleV1(device string) throttle {
	return func(l Limits) (err error) {
		for name, value := range map[string]int64{
			"read_iops": int64(l.IOPS), "write_iops": int64(l.IOPS),
			"read_bps": l.BytesPerSecond, "write_bps": l.BytesPerSecond,
		} {
			err = errors.Join(err, set(blkioRoot+"/blkio.throttle."+name+"_device", fmt.Sprintf("%s %d", device, value)))
		}
		return err
	}
}

func throttleV2(group, device string) throttle {
	return func(l Limits) error {
		iops, bytes := "max", "max"
		if l != (Limits{}) {
			iops, bytes = strconv.Itoa(l.IOPS), strconv.FormatInt(l.BytesPerSecond, 10)
		}
		return set(group+"/io.max", fmt.Sprintf("%s riops=%[2]s wiops=%[2]s rbps=%[3]s wbps=%[3]s", device, iops, bytes))
	}
}

// enterGroup moves this process, and so its future children, into a new group
// until Close: version 2 has no limits in its root.
func (v *Volume) enterGroup() (string, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, home, _ := strings.Cut(strings.TrimSpace(string(membership)), "0::")
	pid := strconv.Itoa(os.Getpid())
	group := filepath.Join(cgroupRoot, "pgahead-"+v.Device+"-"+pid)
	if err := os.Mkdir(group, 0o755); err != nil {
		return "", err
	}
	v.undo = append(v.undo, func() error {
		return errors.Join(set(filepath.Join(cgroupRoot, home, "cgroup.procs"), pid), os.Remove(group))
	})
	return group, set(group+"/cgroup.procs", pid)
}
