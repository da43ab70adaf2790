package admission

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const maxHostNames, maxDNSNameBytes = 256, 253

// checkNames covers what a task is called, and how it looks others up.
func checkNames(spec *berthv1.TaskSpec) error {
	aliases := spec.GetNetworkAliases()
	count := len(aliases) + len(spec.GetExtraHosts()) + len(spec.GetDns())
	switch network := spec.GetNetwork(); {
	case count > 0 && spec.GetParent() != "":
		return errors.New("a nested task uses its parent's network; give --network-alias, --add-host and --dns to the parent")
	case len(aliases) > 0 && (berthv1.IsCommonNetwork(network) || strings.HasPrefix(network, "container:")):
		return errors.New("--network-alias needs a --network from `berth network create`")
	}
	if at := slices.IndexFunc(aliases, func(alias string) bool { return !messages.IsName(alias, maxDNSNameBytes) }); at >= 0 {
		return fmt.Errorf("--network-alias %.300q is not a host's name; use letters, digits, '_', '.' and '-'", aliases[at])
	}
	for _, entry := range spec.GetExtraHosts() {
		if name, address, _ := strings.Cut(entry, ":"); !messages.IsName(name, maxDNSNameBytes) || address != "host-gateway" && !isAddress(address) {
			return fmt.Errorf("--add-host %.300q is not a name and its address; write it as db:10.0.0.5 or node:host-gateway", entry)
		}
	}
	for _, server := range spec.GetDns() {
		if !isAddress(server) {
			return fmt.Errorf("--dns %.80q is not an IP address; give one such as 10.0.0.53", server)
		}
	}
	return checkCount("aliases, added hosts and DNS servers", count, maxHostNames)
}

func isAddress(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Zone() == ""
}
