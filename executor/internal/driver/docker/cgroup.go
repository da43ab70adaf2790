package docker

import (
	"context"
	"fmt"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/containerd/cgroups/v3"

	"github.com/berth/berth/executor/internal/driver"
)

// checkCgroup ends a container that the engine has started outside the task's
// cgroup, where no filter applies and no destroy would find it.
func (d *dockerDriver) checkCgroup(ctx context.Context) error {
	parent, state := d.Edits.CgroupParent, d.found.state
	membership, ours := state.Cgroups(state.PID)
	if parent == "" || !ours {
		return nil
	}
	actual, expected := cgroupFolder(membership, parent, state.ID)
	_, missing := os.Stat(expected)
	// The folder also goes when the process exits, which the second reading shows.
	if again, _ := state.Cgroups(state.PID); missing == nil || again != membership || showsExit(actual, state.ID) {
		return nil
	}
	_ = syscall.Kill(state.PID, syscall.SIGKILL) // The removal kills it too, but later.
	if err := d.Remove(ctx); err != nil {
		return err
	}
	return driver.FatalError(fmt.Sprintf("the container was killed, since the Docker engine started it in the cgroup %s, outside the task's %s, "+
		"which limits its GPUs; if the engine's cgroup driver has just changed, run the task again, and otherwise run `berth doctor`", actual, parent))
}

// showsExit reports whether a container's process has exited, though it has yet to be reaped.
// Cgroup v1 then shows it in the root, and v2 marks its cgroup once that has been removed.
func showsExit(cgroup, id string) bool {
	return !strings.Contains(cgroup, id) || strings.HasSuffix(cgroup, " (deleted)")
}

// cgroupFolder takes a /proc/PID/cgroup. It returns the process's cgroup in the hierarchy
// that filters devices, and the folder that the container would have under parent. A
// folder is the proof, since the paths in that file depend on cgroup namespaces.
func cgroupFolder(membership, parent, id string) (actual, expected string) {
	mount := "/sys/fs/cgroup"
	v1, actual, _ := cgroups.ParseCgroupFromReaderUnified(strings.NewReader(membership)) // The kernel wrote it.
	if devices, found := v1["devices"]; found {
		actual, mount = devices, mount+"/devices"
	}
	slice, ofSystemd := strings.CutSuffix(parent, ".slice")
	if !ofSystemd {
		return actual, path.Join(mount, parent, id)
	}
	// A slice's name spells out its ancestors, joined by dashes.
	for i, c := range slice {
		if c == '-' {
			mount = path.Join(mount, slice[:i]+".slice")
		}
	}
	return actual, path.Join(mount, parent, "docker-"+id+".scope")
}
