package messages

import (
	"slices"
	"strconv"
)

// Group finds one of the user's own groups by its name or number.
func (i Identity) Group(name string) (gid uint32, member bool) {
	if number, err := strconv.ParseUint(name, 10, 32); err == nil {
		return uint32(number), uint32(number) == i.GID || slices.Contains(i.Groups, uint32(number))
	}
	if at := slices.Index(i.GroupNames, name); at >= 0 && at < len(i.Groups) {
		return i.Groups[at], true
	}
	return 0, false
}
