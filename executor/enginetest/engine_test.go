package enginetest

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAnEngineOutlivesAKillAndLeavesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("needs root and Docker")
	}
	e := Start(t)
	reference, err := e.Publish("pulled")
	if err != nil {
		t.Fatal(err)
	}
	id := e.MustDocker(t, "run", "--detach", reference, "sleep", "600")
	for _, step := range []func() error{e.Kill, e.Resume, e.Restart} {
		if err := step(); err != nil {
			t.Fatal(err)
		}
	}
	if state := e.MustDocker(t, "inspect", "--format", "{{.State.Status}}", id); state != "running" {
		t.Errorf("the container is %s after a live restore", state)
	}

	if err := e.Freeze(); err != nil {
		t.Fatal(err)
	}
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(e.dir); err == nil {
		t.Errorf("%s is left", e.dir)
	}
	if left, _ := filepath.Glob("/sys/fs/cgroup/*/" + e.cgroup()); len(left) > 0 {
		t.Errorf("cgroups are left: %v", left)
	}
}
