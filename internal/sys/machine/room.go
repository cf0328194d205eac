package machine

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/units"
)

// room is how much more memory the process can reserve, touched or not.
type room struct {
	bytes int64
	limit string // what sets it
}

// CheckMemory returns an error if a job could not reserve so many bytes. A
// quarter of the room stays free for Go's heap and threads, which end the
// process if they cannot grow.
func CheckMemory(bytes int64) error {
	r := findRoom(os.DirFS("/"))
	if most := max(r.bytes/4*3, leastMemory); bytes > most {
		return fmt.Errorf("%s leaves room for about %s; ask for less, or raise the limit", r.limit, units.Size(most))
	}
	return nil
}

// findRoom takes what is in use off each limit. Go itself reserves about a
// gigabyte of addresses before the program starts.
func findRoom(root fs.FS) room {
	least := room{bytes: math.MaxInt64}
	consider := func(name string, limit, used int64) {
		if limit > 0 && limit-used < least.bytes {
			least = room{max(limit-used, 0), name}
		}
	}
	limits, _ := fs.ReadFile(root, "proc/self/limits")
	status, _ := fs.ReadFile(root, "proc/self/status")
	consider("the limit on address space (ulimit -v)", numberAfter(limits, "Max address space"), numberAfter(status, "VmSize:")<<10)
	consider("the limit on data (ulimit -d)", numberAfter(limits, "Max data size"), numberAfter(status, "VmData:")<<10)
	const neverOvercommit = 2
	if mode, _ := fs.ReadFile(root, "proc/sys/vm/overcommit_memory"); numberAfter(mode, "") == neverOvercommit {
		info, _ := fs.ReadFile(root, "proc/meminfo")
		consider("the commit limit (vm.overcommit_memory = 2)", numberAfter(info, "CommitLimit:")<<10, numberAfter(info, "Committed_AS:")<<10)
	}
	return least
}

// numberAfter returns the number that follows a label, or 0 if none does.
func numberAfter(text []byte, label string) int64 {
	_, rest, _ := strings.Cut(string(text), label)
	for word := range strings.FieldsSeq(rest) {
		n, _ := strconv.ParseInt(word, 10, 64)
		return n
	}
	return 0
}
