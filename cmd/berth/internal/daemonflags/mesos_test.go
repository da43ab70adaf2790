package daemonflags_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/containerizer"
)

func TestAnAgentsFlagsWorkInEveryPlace(t *testing.T) {
	want := containerizer.DefaultConfig()
	want.DockerHost, want.StopTimeout, want.KeepFor = "unix:///run/d.sock", 10*time.Second, 6*time.Hour
	want.KillOrphans, want.SandboxDirectory = false, "/mnt/box"
	check := func(got containerizer.Config, err error) {
		t.Helper()
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
	check(load(t, "", nil, "--docker_socket=/run/d.sock", "--docker_stop_timeout=10secs", "--docker_remove_delay=6hrs",
		"--no-docker_kill_orphans", "--sandbox_directory=/mnt/box"))
	check(load(t, "docker_socket: /run/d.sock\ndocker_stop_timeout: 10secs\ndocker_remove_delay: 6hrs\n"+
		"docker_kill_orphans: false\nsandbox_directory: /mnt/box", nil))
	check(load(t, "", map[string]string{
		"BERTH_DOCKER_SOCKET": "/run/d.sock", "BERTH_DOCKER_STOP_TIMEOUT": "10secs", "BERTH_DOCKER_REMOVE_DELAY": "6hrs",
		"BERTH_DOCKER_KILL_ORPHANS": "0", "BERTH_SANDBOX_DIRECTORY": "/mnt/box",
	}))
}

func TestTimesTakeMesossUnits(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0ns": 0, "5us": 5 * time.Microsecond, "250ms": 250 * time.Millisecond, "1.5secs": 1500 * time.Millisecond,
		"2mins": 2 * time.Minute, "25hrs": 25 * time.Hour, "2days": 48 * time.Hour, "0.5weeks": 84 * time.Hour,
	} {
		if got, err := load(t, "", nil, "--docker_remove_delay", text); err != nil || got.KeepFor != want {
			t.Errorf("%s: got %s, %v", text, got.KeepFor, err)
		}
	}
}

func TestTwoSpellingsAreOneSetting(t *testing.T) {
	for _, c := range []struct {
		file, variable, flags string
		want                  time.Duration
	}{
		{"keep-for: 1h", "", "--docker_remove_delay=2hrs", 2 * time.Hour},
		{"keep-for: 1h", "3hrs", "", 3 * time.Hour},
		{"", "3hrs", "--keep-for=4h", 4 * time.Hour},
		{"", "", "--keep-for=1d --docker_remove_delay=24hrs", 24 * time.Hour},
	} {
		got, err := load(t, c.file, map[string]string{"BERTH_DOCKER_REMOVE_DELAY": c.variable}, strings.Fields(c.flags)...)
		if err != nil || got.KeepFor != c.want {
			t.Errorf("%+v: got %s, %v", c, got.KeepFor, err)
		}
	}
	for _, c := range []struct{ file, flags, want string }{
		{"", "--docker_socket=/a --docker-host=unix:///b", "the command line gives both unix:///a and unix:///b"},
		{"", "--docker_kill_orphans --no-docker_kill_orphans", "gives both false and true"},
		{"keep-for: 1h\ndocker_remove_delay: 2hrs", "", "the configuration file gives both 2h and 1h"},
		{"docker_socket: tcp://engine", "", "give a path"},
		{"docker_stop_timeout: 1.2.3secs", "", "give a time with its unit"},
	} {
		if _, err := load(t, c.file, nil, strings.Fields(c.flags)...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
