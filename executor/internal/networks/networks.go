// Package networks gives each user bridges of their own in the engine: one by default, and those
// that they name. The catalog says which exist, and the engine's are made whenever one is missing.
// An owner, here, is nil for an admin, whose networks are the engine's own.
package networks

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/client"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/executor/internal/catalog"
	"github.com/berth/berth/executor/internal/engine"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	maxNetworks = 16
	// maxClashes is how often another program may take a subnet first.
	maxClashes   = 16
	bridgeOption = "com.docker.network.bridge.name"
)

// inherited are the engine's settings that it applies only to its default bridge.
var inherited = []string{"com.docker.network.driver.mtu", "com.docker.network.bridge.host_binding_ipv4", "com.docker.network.bridge.enable_ip_masquerade"}

// A Store is the networks of one work folder and its engine.
type Store struct {
	engine  *engine.Client
	catalog catalog.Catalog
	ranges  []netip.Prefix
	// changing is a lock, which a context can stop the wait for.
	changing chan struct{}
}

// New makes no file. Subnets come from the ranges, in order; with none, from DefaultRanges.
func New(e *engine.Client, folder string, ranges []netip.Prefix) *Store {
	if len(ranges) == 0 {
		ranges, _ = ParseRanges(DefaultRanges)
	}
	return &Store{engine: e, catalog: catalog.Catalog(folder), ranges: ranges, changing: make(chan struct{}, 1)}
}

func engineName(uid uint32, name string) string { return fmt.Sprintf("berth-u%d-%s", uid, name) }

// bridgeName has the 15 bytes that an interface's can.
func bridgeName(engineName string) string {
	return fmt.Sprintf("%s%x", bridgePrefix, sha256.Sum256([]byte(engineName)))[:15]
}

// Check fails unless a user's task can name that network.
func (s *Store) Check(owner messages.Identity, name string) error {
	if berthv1.IsCommonNetwork(name) {
		return nil
	}
	_, err := s.catalog.Get(owner.UID, name)
	if errors.Is(err, fs.ErrNotExist) {
		return catalog.Errorf(err, "you have no network %s; make it with `berth network create %[1]s`", name)
	}
	return err
}

// Prepare returns the engine's name for the network that a container asks for, once that is ready.
func (s *Store) Prepare(ctx context.Context, owner *messages.Identity, name string) (string, error) {
	if owner == nil || name == network.NetworkHost || name == network.NetworkNone {
		return name, nil
	}
	if err := s.Check(*owner, name); err != nil {
		return "", err
	}
	if berthv1.IsCommonNetwork(name) {
		name = network.NetworkDefault
	}
	name = engineName(owner.UID, name)
	err := s.engine.Call(ctx, func(api *client.Client) error {
		_, err := api.NetworkInspect(ctx, name, network.InspectOptions{})
		if errdefs.IsNotFound(err) {
			err = s.change(ctx, func() error { return s.make(ctx, api, name) })
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("make your network: %w", err)
	}
	process, err := s.engine.Process(ctx)
	if err != nil {
		return "", err
	}
	if err := guard(process, bridgeName(name)); err != nil {
		return "", fmt.Errorf("cannot keep your network apart from others: %w; use --network host or none, and tell an admin", err)
	}
	return name, nil
}

func (s *Store) change(ctx context.Context, do func() error) error {
	select {
	case s.changing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-s.changing }()
	return do()
}

// make succeeds if the engine has the network already.
func (s *Store) make(ctx context.Context, api *client.Client, name string) error {
	process, err := s.engine.Process(ctx)
	if err != nil {
		return err
	}
	taken, err := routes(process)
	if err != nil {
		return err
	}
	for clashes := 0; ; clashes++ {
		listed, err := api.NetworkList(ctx, network.ListOptions{})
		if err != nil {
			return err
		}
		options := map[string]string{bridgeOption: bridgeName(name)}
		for _, other := range listed {
			if other.Name == name {
				return nil
			}
			taken = append(taken, subnets(other)...)
			for _, key := range inherited {
				if value, set := other.Options[key]; set && other.Name == network.NetworkBridge {
					options[key] = value
				}
			}
		}
		subnet, err := freeSubnet(s.ranges, taken)
		if err != nil {
			return err
		}
		_, err = api.NetworkCreate(ctx, name, network.CreateOptions{
			Driver: "bridge", Options: options, EnableIPv6: new(false), IPAM: &network.IPAM{Config: []network.IPAMConfig{{Subnet: subnet.String()}}},
		})
		if clashed := errdefs.IsConflict(err) || errdefs.IsPermissionDenied(err); !clashed || clashes == maxClashes {
			return err
		}
		taken = append(taken, subnet)
	}
}

// Create fails with fs.ErrExist if the owner has a network of that name.
func (s *Store) Create(ctx context.Context, owner *messages.Identity, name string, labels map[string]string) error {
	if err := catalog.CheckName(name); err != nil {
		return err
	}
	if berthv1.IsCommonNetwork(name) {
		return catalog.Errorf(fs.ErrExist, "the network %s is built in; choose another name", name)
	}
	if owner == nil {
		return s.engine.Call(ctx, func(api *client.Client) error {
			_, err := api.NetworkCreate(ctx, name, network.CreateOptions{Labels: labels})
			return err
		})
	}
	return s.change(ctx, func() error {
		switch names, err := s.catalog.Names(owner.UID); {
		case err != nil:
			return err
		case slices.Contains(names, name):
			return catalog.Errorf(fs.ErrExist, "you have a network %s already; use it, or choose another name", name)
		case len(names) >= maxNetworks:
			return fmt.Errorf("you have %d networks, which is the limit; remove one with `berth network rm`", maxNetworks)
		}
		if err := s.catalog.Put(owner.UID, name, labels); err != nil {
			return err
		}
		err := s.engine.Call(ctx, func(api *client.Client) error { return s.make(ctx, api, engineName(owner.UID, name)) })
		if errors.As(err, new(engine.RefusedError)) { // After any other error it may have been made.
			err = errors.Join(err, s.catalog.Delete(owner.UID, name))
		}
		return err
	})
}

// List is in the order of their names.
func (s *Store) List(ctx context.Context, owner *messages.Identity) (all []*berthv1.Network, err error) {
	listed, err := engine.Ask(ctx, s.engine, func(api *client.Client) ([]network.Summary, error) {
		return api.NetworkList(ctx, network.ListOptions{})
	})
	if err != nil {
		return nil, err
	}
	subnet := map[string]string{}
	for _, found := range listed {
		if own := subnets(found); len(own) > 0 {
			subnet[found.Name] = own[0].String()
		}
		if owner == nil {
			all = append(all, &berthv1.Network{Name: found.Name, Labels: found.Labels, CreatedAt: timestamppb.New(found.Created), Subnet: subnet[found.Name]})
		}
	}
	if owner == nil {
		slices.SortFunc(all, func(a, b *berthv1.Network) int { return strings.Compare(a.GetName(), b.GetName()) })
		return all, nil
	}
	names, err := s.catalog.Names(owner.UID)
	for _, name := range names {
		if entry, err := s.catalog.Get(owner.UID, name); err == nil { // It may have just been removed.
			all = append(all, &berthv1.Network{Name: name, Labels: entry.Labels, CreatedAt: timestamppb.New(entry.CreatedAt), Subnet: subnet[engineName(owner.UID, name)]})
		}
	}
	return all, err
}

// Remove fails while a container runs on the network.
func (s *Store) Remove(ctx context.Context, owner *messages.Identity, name string) error {
	if err := catalog.CheckName(name); err != nil {
		return err
	}
	if berthv1.IsCommonNetwork(name) {
		return fmt.Errorf("the network %s is built in, and stays", name)
	}
	remove := func(name string) error {
		return s.engine.Call(ctx, func(api *client.Client) error {
			// A task ends before the engine has taken it off its network. An inspection waits for that.
			found, _ := api.NetworkInspect(ctx, name, network.InspectOptions{})
			for id := range found.Containers {
				_, _ = api.ContainerInspect(ctx, id)
			}
			return api.NetworkRemove(ctx, name)
		})
	}
	if owner == nil {
		return remove(name)
	}
	return s.change(ctx, func() error {
		if s.Check(*owner, name) != nil {
			return catalog.Errorf(fs.ErrNotExist, "you have no network %s; see `berth network ls`", name)
		}
		if err := remove(engineName(owner.UID, name)); err != nil && !errdefs.IsNotFound(err) {
			return err
		}
		return s.catalog.Delete(owner.UID, name)
	})
}

func subnets(of network.Summary) (all []netip.Prefix) {
	for _, config := range of.IPAM.Config {
		if subnet, err := netip.ParsePrefix(config.Subnet); err == nil {
			all = append(all, subnet)
		}
	}
	return all
}
