package docker

import "testing"

func TestTheCgroupThatAContainerMustHave(t *testing.T) {
	const (
		v1 = "6:memory:/other\n5:devices:/docker/ID\n0::/system.slice/containerd.service\n"
		v2 = "0::/docker/ID\n"
	)
	for _, c := range []struct{ membership, parent, want string }{
		{v1, "/berth/i/t.1", "/sys/fs/cgroup/devices/berth/i/t.1/ID"},
		{v2, "/berth/i/t.1", "/sys/fs/cgroup/berth/i/t.1/ID"},
		{v1, "berth-i-t.1.slice", "/sys/fs/cgroup/devices/berth.slice/berth-i.slice/berth-i-t.1.slice/docker-ID.scope"},
		{v2, "berth-i-t.1-n.1.slice", "/sys/fs/cgroup/berth.slice/berth-i.slice/berth-i-t.1.slice/berth-i-t.1-n.1.slice/docker-ID.scope"},
	} {
		if actual, expected := cgroupFolder(c.membership, c.parent, "ID"); actual != "/docker/ID" || expected != c.want {
			t.Errorf("under %s, it is in %s and must have %s, want %s", c.parent, actual, expected, c.want)
		}
	}
}

func TestAProcessThatHasExitedIsInNoWrongCgroup(t *testing.T) {
	for membership, want := range map[string]bool{
		"0::/t.slice/docker-ID.scope (deleted)\n": true, "5:devices:/\n0::/t/ID\n": true,
		"0::/system.slice/docker-ID.scope\n": false, "5:devices:/docker/ID\n0::/\n": false,
	} {
		if actual, _ := cgroupFolder(membership, "/t", "ID"); showsExit(actual, "ID") != want {
			t.Errorf("%q: want %v", membership, want)
		}
	}
}
