package berthv1

import "testing"

func TestPortsClashOnlyOnOneAddressAndProtocol(t *testing.T) {
	held := &Port{HostIp: "127.0.0.1", HostPort: 80}
	for port, want := range map[*Port]bool{
		{HostPort: 80, Protocol: "tcp"}: true, {HostPort: 80, HostIp: "0.0.0.0"}: true,
		{HostPort: 80, HostIp: "127.0.0.2"}: false, {HostPort: 80, Protocol: "udp"}: false, {HostPort: 81}: false,
	} {
		if port.Clashes(held) != want {
			t.Errorf("%v clashes: %t", port, !want)
		}
	}
}
