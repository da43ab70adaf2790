package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/messages/berthv1"
)

// startWithRoles runs a daemon whose roles file has these lines under "roles:".
func startWithRoles(t *testing.T, roles []string, flags ...string) *node {
	t.Helper()
	n := newNode(t, sharedEngine(t), flags...)
	n.useRoles(roles...)
	n.start()
	return n
}

func (n *node) rolesFile() string { return filepath.Join(n.dir, "roles.yaml") }

// useRoles writes the roles file, and has the next daemon read it.
func (n *node) useRoles(roles ...string) {
	n.t.Helper()
	check(n.t, os.WriteFile(n.rolesFile(), []byte("roles:\n  "+strings.Join(roles, "\n  ")+"\n"), 0o600))
	if flag := "--roles=" + n.rolesFile(); !slices.Contains(n.flags, flag) {
		n.flags = append(n.flags, flag)
	}
}

// wantAllocated checks the GPUs of each role that has any, as `berth roles --json` gives them.
func (n *node) wantAllocated(want map[string]float64) {
	n.t.Helper()
	var roles []struct {
		Name      string
		Allocated map[string]float64
	}
	n.decode(&roles, "roles", "--json")
	got := map[string]float64{}
	for _, role := range roles {
		if gpus := role.Allocated["gpus"]; gpus != 0 {
			got[role.Name] = gpus
		}
	}
	wantEqual(n.t, "the GPUs allocated to roles", got, want)
}

// awaitPlace waits until a task has a place in the queue, with a reason that holds each of parts.
func (n *node) awaitPlace(ref string, parts ...string) *berthv1.Task {
	n.t.Helper()
	task := n.awaitTask(ref, "a place in the queue", func(task *berthv1.Task) bool { return task.GetQueuePosition() > 0 })
	wantEqual(n.t, "the state of "+ref, task.GetState(), berthv1.TaskQueued)
	wantContains(n.t, "the reason of "+ref, task.GetReason(), parts...)
	return task
}

// enqueue submits a task that runs until it is stopped, and checks that it has to wait.
func (n *node) enqueue(name string, flags ...string) *berthv1.Task {
	n.t.Helper()
	return n.awaitPlace(n.submit(forever, append(flags, "--name="+name)...))
}

// awaitRunning waits until exactly these tasks run, and every other is queued or has ended.
func (n *node) awaitRunning(names ...string) {
	n.t.Helper()
	eventually(n.t, func() error {
		var got []string
		for _, task := range n.tasks() {
			if task.GetState() == berthv1.TaskRunning {
				got = append(got, task.GetName())
			} else if task.GetState() != berthv1.TaskQueued && !task.Ended() {
				got = append(got, task.GetName()+":"+task.GetState())
			}
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(names))) {
			return fmt.Errorf("running: %v, want %v", got, names)
		}
		return nil
	})
}
