// Package userns gives a container a user namespace, in which one id is its
// owner on the node and the others are from a range that is the owner's alone.
//
// It imports little, and neither os/exec nor path/filepath, so that Go initializes it early: see init.
package userns

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// A Namespace is what the runtime shim makes for a container. It is stored.
type Namespace struct {
	UIDs Map `json:"uids"`
	GIDs Map `json:"gids"`
	// Groups are the owner's, as the container knows them.
	Groups []uint32 `json:"groups,omitempty"`
	Umask  *uint32  `json:"umask,omitempty"`
	// ReadOnly is for the root. The engine is not told, since it would then copy no file in.
	ReadOnly bool `json:"readOnly,omitempty"`
	// MappedFolder is one of root's alone. Its files hold a container's own ids, as layers do.
	MappedFolder string `json:"mappedFolder,omitempty"`
}

// Root is the container's root, as the node knows it.
func (ns *Namespace) Root() (uid, gid int) { return ns.UIDs.Outside(0), ns.GIDs.Outside(0) }

// A Map takes a container's ids to the node's. It is sorted by the container's.
type Map []specs.LinuxIDMapping

// Outside is the node's id for one of the container's, or -1.
func (m Map) Outside(id int) int {
	for _, run := range m {
		if offset := id - int(run.ContainerID); offset >= 0 && offset < int(run.Size) {
			return int(run.HostID) + offset
		}
	}
	return -1
}

// withRoot is the map for a mount. overlayfs writes as the node's root, and is read-only
// where that has no id. No process may have this map.
func (m Map) withRoot() Map {
	if slices.ContainsFunc(m, func(run specs.LinuxIDMapping) bool { return run.HostID == 0 }) {
		return m
	}
	free := 1 << 16 // Images use no more.
	for m.Outside(free) >= 0 {
		free++
	}
	return append(slices.Clip(m), specs.LinuxIDMapping{ContainerID: uint32(free), Size: 1})
}
