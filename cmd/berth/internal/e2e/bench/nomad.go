package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// nomadMemory is what the agent offers, in MB. A job that asks for most of it
// stands for one that asks for the only GPU.
const nomadMemory = 4096

// nomadConfig keeps the agent to the engine's loopback: it looks for no cloud,
// Consul, Vault or update.
const nomadConfig = `
data_dir             = %q
bind_addr            = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
server {
  enabled          = true
  bootstrap_expect = 1
}
client {
  enabled           = true
  network_interface = "lo"
  memory_total_mb   = %d
  cpu_total_compute = 10000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "docker"
  }
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
plugin "docker" {
  config {
    endpoint = %q
    volumes { enabled = true }
    gc {
      image = false
      dangling_containers { enabled = false }
    }
  }
}
`

// A nomad is an agent that is both server and client, in the engine's namespaces.
type nomad struct {
	agent *server
	http  *http.Client
	jobs  []string
}

// startNomad runs an agent until the row ends. It returns nil if Nomad is not installed.
func (r *rig) startNomad(ctx context.Context) (*nomad, error) {
	program, err := exec.LookPath("nomad")
	if errors.Is(err, exec.ErrNotFound) {
		return nil, nil
	}
	dir, err := r.folder()
	if err != nil {
		return nil, err
	}
	config := filepath.Join(dir, "agent.hcl")
	if err := os.WriteFile(config, fmt.Appendf(nil, nomadConfig, filepath.Join(dir, "data"), nomadMemory, r.engine.Host()), 0o600); err != nil {
		return nil, err
	}
	before := nomadCgroups()
	r.later(func() error {
		for _, path := range nomadCgroups() {
			if !slices.Contains(before, path) {
				_ = syscall.Rmdir(path) // It fails only if another agent has begun to use it.
			}
		}
		return nil
	})

	n := &nomad{}
	n.http = &http.Client{Transport: &http.Transport{DialContext: n.dial}}
	start := func(ready func() error) error {
		cmd := r.engine.Command(program, "agent", "-config", config)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
		_, err := startServer(ctx, cmd, filepath.Join(dir, "agent.log"), 100*time.Millisecond, func(agent *server) error {
			n.agent = agent
			return ready()
		})
		return err
	}
	// A new agent's client often asks to join before its server has a key, and then
	// waits up to 30 s to ask again. A restart is quicker.
	if err := start(func() error { return n.hasKey(ctx) }); err != nil {
		return nil, err
	}
	if n.hasNode(ctx) != nil {
		n.agent.stop()
		if err := start(func() error { return n.hasNode(ctx) }); err != nil {
			return nil, err
		}
	}
	r.later(func() error {
		defer n.agent.stop()
		return n.removeJobs()
	})
	return n, nil
}

func (n *nomad) hasKey(ctx context.Context) error {
	var keys []struct{}
	err := n.call(ctx, http.MethodGet, "operator/keyring/keys", nil, &keys)
	if err == nil && len(keys) == 0 {
		return errors.New("it has no key")
	}
	return err
}

func (n *nomad) hasNode(ctx context.Context) error {
	var nodes []struct {
		Status  string
		Drivers map[string]struct{ Healthy bool }
	}
	err := n.call(ctx, http.MethodGet, "nodes", nil, &nodes)
	if err == nil && (len(nodes) == 0 || nodes[0].Status != "ready" || !nodes[0].Drivers["docker"].Healthy) {
		return errors.New("its node is not ready")
	}
	return err
}

// nomadCgroups lists those that an agent makes and leaves, the deepest first.
func nomadCgroups() (paths []string) {
	for _, pattern := range []string{"*/nomad/*", "*/nomad", "nomad.slice/*", "nomad.slice"} {
		found, _ := filepath.Glob("/sys/fs/cgroup/" + pattern)
		paths = append(paths, found...)
	}
	return paths
}

// dial connects from inside the agent's network namespace.
func (n *nomad) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", n.agent.pid))
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ours, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	there, _ := theirs.Stat()
	if here, _ := ours.Stat(); os.SameFile(here, there) {
		return nil, errors.New("the agent has yet to enter the engine's network")
	}
	if err := unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	conn, err = new(net.Dialer).DialContext(ctx, network, address)
	return conn, errors.Join(err, unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET))
}

func (n *nomad) call(ctx context.Context, method, path string, body, answer any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://127.0.0.1:4646/v1/"+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	response, err := n.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	said, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("Nomad's answer to %s %s: %s", method, path, strings.TrimSpace(string(said)))
	case answer == nil:
		return nil
	}
	return json.Unmarshal(said, answer)
}

// submit registers a batch job that runs a script once. Volumes are as for `docker run -v`.
func (n *nomad) submit(ctx context.Context, memoryMB int, network, script string, volumes ...string) error {
	type object = map[string]any
	id := fmt.Sprint("job", len(n.jobs))
	n.jobs = append(n.jobs, id)
	return n.call(ctx, http.MethodPost, "jobs", object{"Job": object{
		"ID": id, "Type": "batch",
		"TaskGroups": []object{{
			"Name":             "group",
			"RestartPolicy":    object{"Attempts": 0, "Mode": "fail"},
			"ReschedulePolicy": object{"Attempts": 0, "Unlimited": false},
			"EphemeralDisk":    object{"SizeMB": 10},
			"Tasks": []object{{
				"Name": "task", "Driver": "docker",
				"Config":    object{"image": image, "init": true, "network_mode": network, "command": "sh", "args": []string{"-c", script}, "volumes": append([]string{}, volumes...)},
				"Resources": object{"CPU": 10, "MemoryMB": memoryMB},
				"LogConfig": object{"MaxFiles": 1, "MaxFileSizeMB": 1},
			}},
		}},
	}}, nil)
}

// allocations counts those that the client has in any of these states.
func (n *nomad) allocations(ctx context.Context, states ...string) (count int, err error) {
	var all []struct{ ClientStatus string }
	err = n.call(ctx, http.MethodGet, "allocations", nil, &all)
	for _, allocation := range all {
		if slices.Contains(states, allocation.ClientStatus) {
			count++
		}
	}
	return count, err
}

func (n *nomad) removeJobs() error {
	ctx, cancel := cleanUpContext()
	defer cancel()
	for _, id := range slices.Backward(n.jobs) {
		if err := n.call(ctx, http.MethodDelete, "job/"+id, nil, nil); err != nil {
			return err
		}
	}
	return until(ctx, 100*time.Millisecond, func() error {
		left, err := n.allocations(ctx, "pending", "running")
		if err == nil && left > 0 {
			return fmt.Errorf("%d of Nomad's allocations do not stop", left)
		}
		return err
	})
}
