package machine

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestCgroupLimit(t *testing.T) {
	const physical = 1000
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no cgroups": {nil, physical},
		"v2 without a limit": {map[string]string{
			"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, physical},
		"v2 with a lower limit on an ancestor": {map[string]string{
			"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "700\n", "sys/fs/cgroup/a/memory.max": "500\n"}, 500},
		"v1 in a container": {map[string]string{
			"proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/abc\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "300\n"}, 300},
		"v1 without a limit": {map[string]string{
			"proc/self/cgroup": "4:memory:/\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n"}, physical},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := cgroupLimit(root, physical); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestRoom(t *testing.T) {
	for _, c := range []struct {
		space, data, overcommit string
		want                    int64
	}{
		{"unlimited", "unlimited", "0", math.MaxInt64},
		{"4096000", "unlimited", "0", 3000 << 10},
		{"4096000", "1024000", "1", 900 << 10},
		{"4096000", "unlimited", "2", 500 << 10},
		{"1000", "unlimited", "0", 0},
	} {
		root := fstest.MapFS{
			"proc/self/limits":              {Data: []byte("Max data size  " + c.data + "  unlimited  bytes\nMax address space  " + c.space + "  unlimited  bytes\n")},
			"proc/self/status":              {Data: []byte("VmSize:\t 1000 kB\nVmData:\t 100 kB\n")},
			"proc/meminfo":                  {Data: []byte("CommitLimit: 800 kB\nCommitted_AS: 300 kB\n")},
			"proc/sys/vm/overcommit_memory": {Data: []byte(c.overcommit + "\n")},
		}
		if got := findRoom(root); got.bytes != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
