package berthv1

import (
	"cmp"
	"net/netip"
)

// Clashes reports whether two ports can't both be published on one node.
func (x *Port) Clashes(other *Port) bool {
	return x.GetHostPort() != 0 && x.GetHostPort() == other.GetHostPort() &&
		cmp.Or(x.GetProtocol(), "tcp") == cmp.Or(other.GetProtocol(), "tcp") &&
		(x.everywhere() || other.everywhere() || x.GetHostIp() == other.GetHostIp())
}

func (x *Port) everywhere() bool {
	address, err := netip.ParseAddr(x.GetHostIp())
	return err != nil || address.IsUnspecified()
}
