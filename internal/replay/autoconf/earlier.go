package autoconf

import "slices"

// earlierOrder is the order in which the release without a side file emptied the targets.
var earlierOrder = []string{"recovery_target_time", "recovery_target_xid", "recovery_target_lsn", "recovery_target_name", "recovery_target"}

// markEarlier marks what that release left: its generated command, and its empty
// targets. It wrote four of those beside a target that it set, and all five only
// after it had promoted. If there are five, markEarlier returns the index of the
// last, up to which its lines have served; otherwise -1.
func (f *File) markEarlier() (promoted int) {
	var empty []int
	var emptied, set []string
	for i, l := range f.saved {
		switch {
		case l.owner == ours:
		case l.Name == "restore_command" && f.generated != nil && f.generated(l.Value):
			f.saved[i].owner = earlier
		case !slices.Contains(earlierOrder, l.Name):
			if l.isEmptyTarget() && len(emptied) == 0 { // it began with the user's other spellings
				empty = append(empty, i)
			}
		case l.Value == "":
			empty, emptied = append(empty, i), append(emptied, l.Name)
		default:
			set = append(set, l.Name)
		}
	}
	allBut := func(name string) bool {
		return slices.Equal(emptied, slices.DeleteFunc(slices.Clone(earlierOrder), func(n string) bool { return n == name }))
	}
	all := slices.Equal(emptied, earlierOrder)
	if all || slices.ContainsFunc(set, allBut) {
		for _, i := range empty {
			f.saved[i].owner = earlier
		}
	}
	if all {
		return empty[len(empty)-1]
	}
	return -1
}
