package restore

import (
	"errors"
	"strings"
	"syscall"

	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/internal/sys/units"
)

// volume is a file system.
type volume struct {
	device uint64
	free   int64
}

func volumeOf(place string) (volume, error) {
	var stat syscall.Stat_t
	place = NearestExisting(place)
	free, err := machine.FreeSpace(place)
	err = errors.Join(err, syscall.Stat(place, &stat))
	return volume{uint64(stat.Dev), free}, err
}

// lackOfSpace holds each file system to what its places surely need, and all of them
// together to the total, of which some may go to any.
func lackOfSpace(places []string, needs map[string]int64, total int64, find func(place string) (volume, error)) (obstacles []error) {
	var (
		firsts  []string // a place on each file system
		volumes = map[string]volume{}
		needed  = map[uint64]int64{}
		free    int64
	)
	for _, place := range places {
		v, err := find(place)
		if err != nil {
			return []error{failure.NoSpace.Errorf("cannot tell how much space %s has: %w", place, err)}
		} else if _, seen := needed[v.device]; !seen {
			firsts, volumes[place], free = append(firsts, place), v, free+v.free
		}
		needed[v.device] += needs[place]
	}
	for _, place := range firsts {
		if v := volumes[place]; v.free < needed[v.device] {
			obstacles = append(obstacles, failure.NoSpace.Errorf("%s has only %s free, and its file system needs at least %s", place, units.Size(v.free), units.Size(needed[v.device])))
		}
	}
	if len(obstacles) == 0 && free < total {
		return []error{failure.NoSpace.Errorf("there is only %s free for %s", units.Size(free), strings.Join(firsts, " and "))}
	}
	return obstacles
}
