// Package inside reaches into running containers through /proc, to see which
// devices they have open and to change the nodes that they find.
package inside

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/gpu"
)

const (
	// maxRounds bounds the chase after a task that forks without pause.
	maxRounds = 100
	// kcmpFiles has kcmp(2) compare tables of descriptors.
	kcmpFiles = 2
)

// Holder describes a process that has one of the nodes open or mapped, or
// returns "". A child may inherit a node that its parent then closes, so it
// lists the processes again until there is no new one.
func Holder(list func() (pids []int, err error), nodes []gpu.Node) (string, error) {
	if len(nodes) == 0 {
		return "", nil
	}
	seen := map[int]bool{}
	for range maxRounds {
		pids, err := list()
		if err != nil {
			return "", err
		}
		before := len(seen)
		for _, pid := range pids {
			if seen[pid] {
				continue
			}
			seen[pid] = true
			process := filepath.Join("/proc", strconv.Itoa(pid))
			if node, holds := held(process, nodes); holds {
				name, _ := os.ReadFile(filepath.Join(process, "comm"))
				return fmt.Sprintf("pid %d (%s) has %s open", pid, strings.TrimSpace(string(name)), node.Path), nil
			}
		}
		if len(seen) == before {
			return "", nil
		}
	}
	return "", errors.New("the task starts processes too fast to tell which GPUs it has open; try again")
}

// held looks at every thread: the first may have exited, and any may have its
// own descriptors. One that it can't read is taken to have exited.
func held(process string, nodes []gpu.Node) (gpu.Node, bool) {
	threads, _ := os.ReadDir(filepath.Join(process, "task"))
	var mappings []byte
	last := 0
	for _, entry := range threads {
		thread := filepath.Join(process, "task", entry.Name())
		if tid, _ := strconv.Atoi(entry.Name()); last == 0 || !shareDescriptors(last, tid) {
			if node, holds := opened(thread, nodes); holds {
				return node, true
			}
			last = tid
		}
		if len(mappings) == 0 { // All live threads have the same.
			mappings, _ = os.ReadFile(filepath.Join(thread, "maps"))
		}
	}
	// A mapping outlasts its descriptor.
	for _, node := range nodes {
		if bytes.Contains(mappings, []byte(" "+node.Path+"\n")) {
			return node, true
		}
	}
	return gpu.Node{}, false
}

// shareDescriptors is false where the kernel can't say.
func shareDescriptors(a, b int) bool {
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(a), uintptr(b), kcmpFiles, 0, 0, 0)
	return errno == 0 && order == 0
}

func opened(thread string, nodes []gpu.Node) (gpu.Node, bool) {
	descriptors, _ := os.ReadDir(filepath.Join(thread, "fd"))
	for _, descriptor := range descriptors {
		// By number, since a task can make a node of any name. DONT_SYNC spares a hung mount.
		var file unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, filepath.Join(thread, "fd", descriptor.Name()), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &file)
		for _, node := range nodes {
			if err == nil && file.Mode&unix.S_IFMT == unix.S_IFCHR && file.Rdev_major == node.Major && file.Rdev_minor == node.Minor {
				return node, true
			}
		}
	}
	return gpu.Node{}, false
}
