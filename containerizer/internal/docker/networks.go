package docker

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/berth/berth/messages/berthv1"
)

// shortID is how much of an id clients show.
const shortID = 12

// builtIn has the driver of each network that everyone has.
var builtIn = map[string]string{"bridge": "bridge", "host": "host", "none": "null"}

func networkOf(task *berthv1.Task) string {
	if name := task.GetSpec().GetNetwork(); name != "" && name != "default" {
		return name
	}
	return "bridge"
}

// networkID makes one up, since berth knows a network by its name.
func (c *call) networkID(name string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, c.caller.UID, "/", name)))
}

func (c *call) isNetwork(name, reference string) bool {
	return name == reference || len(reference) >= shortID && strings.HasPrefix(c.networkID(name), reference)
}

func (c *call) networks() ([]*berthv1.Network, error) {
	list, err := c.API.ListNetworks(c.ctx, &berthv1.ListNetworksRequest{})
	own := keep(list.GetNetworks(), func(n *berthv1.Network) bool { return !berthv1.IsCommonNetwork(n.GetName()) })
	return append([]*berthv1.Network{{Name: "bridge"}, {Name: "host"}, {Name: "none"}}, own...), err
}

func (c *call) network(reference string) (*berthv1.Network, error) {
	networks, err := c.networks()
	if at := slices.IndexFunc(networks, func(n *berthv1.Network) bool { return c.isNetwork(n.GetName(), reference) }); at >= 0 {
		return networks[at], err
	}
	return nil, cmp.Or(err, fail(http.StatusNotFound, "network %.140s not found", reference))
}

// networkName leaves alone what can't be an id.
func (c *call) networkName(reference string) (string, error) {
	if len(reference) < shortID || strings.Trim(reference, "0123456789abcdef") != "" {
		return reference, nil
	}
	network, err := c.network(reference)
	return network.GetName(), err
}

func (c *call) describeNetwork(network *berthv1.Network) object {
	name, subnets := network.GetName(), []object{}
	if network.GetSubnet() != "" {
		subnets = []object{{"Subnet": network.GetSubnet()}}
	}
	return object{
		"Name": name, "Id": c.networkID(name), "Created": network.GetCreatedAt().AsTime(), "Labels": network.GetLabels(), "Scope": "local",
		"Driver": cmp.Or(builtIn[name], "bridge"), "IPAM": object{"Driver": "default", "Config": subnets}, "Containers": object{}, "Options": object{},
	}
}

func (c *call) filteredNetworks() ([]*berthv1.Network, error) {
	passes, err := filter(c, (*berthv1.Network).GetLabels, map[string]criterion[*berthv1.Network]{
		"name":   matching(func(n *berthv1.Network) []string { return []string{n.GetName()} }),
		"id":     func(n *berthv1.Network, value string) bool { return strings.HasPrefix(c.networkID(n.GetName()), value) },
		"driver": func(n *berthv1.Network, value string) bool { return cmp.Or(builtIn[n.GetName()], "bridge") == value },
		"type": func(n *berthv1.Network, value string) bool {
			return (builtIn[n.GetName()] != "") == (value == "builtin")
		},
		"until": func(n *berthv1.Network, value string) bool { return isBefore(n.GetCreatedAt().AsTime(), value) },
	})
	if err != nil {
		return nil, err
	}
	networks, err := c.networks()
	return keep(networks, passes), err
}

func (c *call) listNetworks() error {
	networks, err := c.filteredNetworks()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, each(networks, c.describeNetwork))
}

func (c *call) inspectNetwork() error {
	network, err := c.network(c.r.PathValue("id"))
	if err != nil {
		return err
	}
	tasks, err := c.containers(true) // A stopped one keeps it too, which Compose must see.
	if err != nil {
		return err
	}
	described, members := c.describeNetwork(network), object{}
	for _, task := range keep(tasks, func(task *berthv1.Task) bool { return networkOf(task) == network.GetName() }) {
		members[task.GetId()] = object{"Name": nameOf(task)}
	}
	described["Containers"] = members
	return c.reply(http.StatusOK, described)
}

func (c *call) createNetwork() error {
	var request struct {
		Name   string
		Labels map[string]string
		// Both are always so.
		CheckDuplicate, Attachable bool
	}
	if err := c.decode(&request); err != nil {
		return err
	}
	if _, err := c.API.CreateNetwork(c.ctx, &berthv1.CreateNetworkRequest{Name: request.Name, Labels: request.Labels}); err != nil {
		return err
	}
	return c.reply(http.StatusCreated, object{"Id": c.networkID(request.Name), "Warning": ""})
}

func (c *call) removeNetwork() error {
	network, err := c.network(c.r.PathValue("id"))
	if err != nil {
		return err
	}
	return c.done(c.API.RemoveNetwork(c.ctx, &berthv1.RemoveNetworkRequest{Name: network.GetName()}))
}

func (c *call) pruneNetworks() error {
	networks, err := c.filteredNetworks()
	tasks, listErr := c.containers(true)
	if err = cmp.Or(err, listErr); err != nil {
		return err
	}
	used := each(tasks, networkOf)
	unused := keep(each(networks, (*berthv1.Network).GetName), func(name string) bool { return builtIn[name] == "" && !slices.Contains(used, name) })
	removed, err := prune(unused, func(name string) (any, error) {
		return c.API.RemoveNetwork(c.ctx, &berthv1.RemoveNetworkRequest{Name: name})
	})
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, object{"NetworksDeleted": removed})
}
