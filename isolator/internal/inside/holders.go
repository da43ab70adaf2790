// Package inside reaches into running containers through /proc, to see which
// devices they have open and to change the nodes that they find.
package inside

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/gpu"
)

// Holder describes a process that has one of the nodes open or mapped.
func Holder(pids []int, nodes []gpu.Node) (description string, found bool) {
	if len(nodes) == 0 {
		return "", false
	}
	for _, pid := range pids {
		process := filepath.Join("/proc", strconv.Itoa(pid))
		if node, holds := held(process, nodes); holds {
			name, _ := os.ReadFile(filepath.Join(process, "comm"))
			return fmt.Sprintf("pid %d (%s) has %s open", pid, strings.TrimSpace(string(name)), node.Path), true
		}
	}
	return "", false
}

// held takes a process that it can't read for one that has exited.
func held(process string, nodes []gpu.Node) (gpu.Node, bool) {
	descriptors, _ := os.ReadDir(filepath.Join(process, "fd"))
	for _, descriptor := range descriptors {
		// By number, since a task can make a node of any name. DONT_SYNC spares a hung mount.
		var file unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, filepath.Join(process, "fd", descriptor.Name()), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &file)
		for _, node := range nodes {
			if err == nil && file.Mode&unix.S_IFMT == unix.S_IFCHR && file.Rdev_major == node.Major && file.Rdev_minor == node.Minor {
				return node, true
			}
		}
	}
	// A mapping outlasts its descriptor.
	mappings, _ := os.ReadFile(filepath.Join(process, "maps"))
	for _, node := range nodes {
		if bytes.Contains(mappings, []byte(" "+node.Path+"\n")) {
			return node, true
		}
	}
	return gpu.Node{}, false
}
