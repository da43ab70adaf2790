package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"github.com/docker/go-connections/nat"

	"github.com/berth/berth/messages"
)

func (p Plan) portBindings() nat.PortMap {
	bindings := nat.PortMap{}
	for _, port := range p.Spec.GetPorts() {
		inside := nat.Port(fmt.Sprintf("%d/%s", port.GetContainerPort(), cmp.Or(port.GetProtocol(), "tcp")))
		outside := nat.PortBinding{HostIP: port.GetHostIp()}
		if port.GetHostPort() != 0 {
			outside.HostPort = fmt.Sprint(port.GetHostPort())
		}
		bindings[inside] = append(bindings[inside], outside)
	}
	return bindings
}

func (p Plan) exposedPorts() nat.PortSet {
	exposed := nat.PortSet{}
	for port := range p.portBindings() {
		exposed[port] = struct{}{}
	}
	return exposed
}

// published lists a port that is open on every address once, with no address.
func published(bindings nat.PortMap) (ports []messages.PublishedPort) {
	for inside, all := range bindings {
		for _, outside := range all {
			number, err := strconv.ParseUint(outside.HostPort, 10, 16)
			if err != nil || outside.HostIP == "::" && slices.Contains(all, nat.PortBinding{HostIP: "0.0.0.0", HostPort: outside.HostPort}) {
				continue
			}
			if outside.HostIP == "0.0.0.0" {
				outside.HostIP = ""
			}
			ports = append(ports, messages.PublishedPort{
				HostIP: outside.HostIP, HostPort: uint32(number), ContainerPort: uint32(inside.Int()), Protocol: inside.Proto(),
			})
		}
	}
	slices.SortFunc(ports, func(a, b messages.PublishedPort) int {
		return cmp.Or(cmp.Compare(a.ContainerPort, b.ContainerPort), cmp.Compare(a.Protocol, b.Protocol),
			cmp.Compare(a.HostIP, b.HostIP), cmp.Compare(a.HostPort, b.HostPort))
	})
	return ports
}

// A HeldPort is a port of the node that a running container has.
type HeldPort struct {
	Container, IP, Protocol string
	Port                    uint32
}

// HeldPorts lists the ports of all containers, whoever made them.
func (c *Client) HeldPorts(ctx context.Context) (held []HeldPort, err error) {
	err = c.call(ctx, func(api *client.Client) error {
		running, err := api.ContainerList(ctx, container.ListOptions{})
		for _, found := range running {
			name := strings.TrimPrefix(cmp.Or(append(found.Names, found.ID)...), "/")
			for _, port := range found.Ports {
				held = append(held, HeldPort{Container: name, IP: port.IP, Protocol: port.Type, Port: uint32(port.PublicPort)})
			}
		}
		return err
	})
	return held, err
}
